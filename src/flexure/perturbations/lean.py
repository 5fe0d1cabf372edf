"""Policies that keep an agent's context lean, and the sizes by which their saving is judged."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from flexure.core import Edit, InputError, Json, Message
from flexure.core.edits import REASONING, TURNS, result_site
from flexure.core.messages import system_turns
from flexure.perturbations.requests import Interception

NAME = "lean-context"
MASK = "[This old result was left out.]"
NO_REASONING, FRESH = "no-reasoning", "fresh"


@dataclass(frozen=True, kw_only=True)
class MaskResults(Interception):
    """Keeps at least the last `keep` results whole, and masks the older ones."""

    keep: int

    def edits(self, turns: Sequence[Message], tools: Sequence[Json]) -> Sequence[Edit]:
        results = [turn for turn in turns if turn.role == "tool"]
        # The results of several calls at once are all new to the model.
        latest = takewhile(lambda turn: turn.role != "assistant", reversed(turns))
        unseen = sum(turn.role == "tool" for turn in latest)
        old = results[: min(_in_blocks(len(results), self.keep), len(results) - unseen)]
        sizes = enumerate(len(turn.content) for turn in old)
        return [_mask(number, size) for number, size in sizes if size > len(MASK)]


@dataclass(frozen=True, kw_only=True)
class DropReasoning(Interception):
    """Drops the reasoning of earlier turns. Providers need that of the latest to go on from it."""

    def edits(self, turns: Sequence[Message], tools: Sequence[Json]) -> Sequence[Edit]:
        replies = [at for at, turn in enumerate(turns) if turn.role == "assistant"]
        dropped = _in_blocks(len(replies), keep=1)
        return [Edit(REASONING, 0, replies[dropped], None)] if dropped else ()


@dataclass(frozen=True, kw_only=True)
class StartFresh(Interception):
    """Starts each request of the user's from the system prompt alone."""

    def edits(self, turns: Sequence[Message], tools: Sequence[Json]) -> Sequence[Edit]:
        first = len(system_turns(turns))
        # A user's turn straight after a result belongs to the work in hand.
        requests = [
            at
            for at in range(first + 1, len(turns))
            if turns[at].role == "user" and turns[at - 1].role == "assistant"
        ]
        return [Edit(TURNS, first, requests[-1], ())] if requests else ()


def policy_named(given: str | int) -> Interception:
    """The policy for a number of results to keep, for "no-reasoning" or for "fresh"."""
    word = str(given).strip().lower()
    if word.isdecimal() and int(word) > 0:
        return MaskResults(name=f"{NAME}:{int(word)}", keep=int(word))
    if word in (NO_REASONING, FRESH):
        return (StartFresh if word == FRESH else DropReasoning)(name=f"{NAME}:{word}")
    raise InputError(
        f"a lean context is a number of results to keep, {NO_REASONING} or {FRESH}, not {given!r}"
    )


def _in_blocks(count: int, keep: int) -> int:
    """How many of `count` to leave out, so that at least `keep` stay.

    Each change of an early turn ends the prefix that a provider has cached. So the number grows
    only in blocks, between which a request is the last one with more at its end.
    """
    block = max(2, keep)
    return max(0, count - keep) // block * block


@lru_cache(maxsize=4096)
def _mask(number: int, size: int) -> Edit:
    return Edit(result_site(number), 0, size, MASK)


def size_of(turns: Sequence[Message], tools: Sequence[Json] = ()) -> int:
    """The characters that a model reads in these turns and tools."""
    return (len(json.dumps(tools)) if tools else 0) + sum(map(_size, turns))


def _size(turn: Message) -> int:
    # A role's marks and a call's take a few tokens each.
    calls = sum(16 + len(call.name) + len(call.arguments) for call in turn.tool_calls)
    return 16 + len(turn.content) + calls + _size_of_thoughts(turn)


def _size_of_thoughts(turn: Message) -> int:
    if (bare := turn.without_reasoning()) is turn:
        return 0
    return len(json.dumps(turn.to_json())) - len(json.dumps(bare.to_json()))


def shared_turns(earlier: Sequence[Message], turns: Sequence[Message]) -> Sequence[Message]:
    """The turns that open both requests. With no earlier one, those that open every episode."""
    if not earlier:
        return system_turns(turns)
    pairs = zip(earlier, turns, strict=False)
    return turns[
        : len(list(takewhile(lambda pair: pair[0] is pair[1] or pair[0] == pair[1], pairs)))
    ]

"""Solves tasks one after another in one context, to see what earlier work does to later tasks.

The model writes until it stops or runs out of tokens: that is its scratch work. A cue then asks
for the answer, on one line. So where scratch work ends is known exactly, for any model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from flexure.core import Reply, Task
from flexure.lab.chat import Chat
from flexure.lab.context import Context, padded
from flexure.lab.csattention import CSAttention
from flexure.lab.options import CacheCondition, IndexOptions
from flexure.prompts import Template

ANSWER_TOKENS = 24


class Solution(NamedTuple):
    scratch: str
    scratch_tokens: int
    reply: Reply


@dataclass(frozen=True, kw_only=True)
class Solver:
    model: Any
    chat: Chat
    template: Template
    cue: str
    max_tokens: int
    index: IndexOptions
    sparsity: float

    def turns(self, tasks: Sequence[Task]) -> list[list[int]]:
        """The tokens that ask each task. The system prompt and examples come only once."""
        first, *later = (self.template.render([task]) for task in tasks)
        return [self.chat.opening(first), *(self.chat.next_turn(each[-1]) for each in later)]

    def check(self, tasks: Sequence[Task]) -> None:
        written = self.max_tokens + len(self._cue()) + ANSWER_TOKENS
        needed = sum(len(turn) + written for turn in self.turns(tasks))
        self.chat.require_room(needed, "a context of --size tasks, with --max-tokens for each,")

    @torch.no_grad()
    def solve(
        self,
        sequences: Sequence[Sequence[Task]],
        condition: CacheCondition,
        lengths: Mapping[str, int] | None = None,
    ) -> Iterator[list[Solution]]:
        """Greedy solutions for all the sequences, a position at a time.

        `lengths` fixes the tokens of scratch work for each task, by its id.
        """
        sparse = CSAttention(self.index, self.sparsity) if condition == "csattention" else None
        context = Context(self.model, len(sequences), sparse)
        cue, mask = padded([self._cue()] * len(sequences), self.model.device, left=False)
        answer_stops = self.chat.stops | self.chat.line_ends
        for slot, questions in enumerate(zip(*map(self.turns, sequences), strict=True)):
            context.read(questions)
            start = context.columns
            if lengths:
                fixed = [lengths[tasks[slot].id] for tasks in sequences]
                scratch = context.write_exactly(fixed, self.chat.stops)
            else:
                scratch = context.write(self.max_tokens, self.chat.stops)
            end = context.columns
            # A token at a time: as a prefill it would be dense, and so would the answer's start.
            for column in range(cue.shape[1]):
                context.feed(cue[:, column, None], mask[:, column, None])
            answers = context.write(ANSWER_TOKENS, answer_stops)
            if condition == "evict":
                context.evict(start, end)
            yield [
                Solution(
                    self.chat.decode(work),
                    sum(token not in self.chat.stops for token in work),
                    Reply(
                        text=self.cue + self.chat.decode(answer),
                        stop="stop" if answer[-1] in answer_stops else "length",
                    ),
                )
                for work, answer in zip(scratch, answers, strict=True)
            ]

    def _cue(self) -> list[int]:
        return self.chat.encode(f"\n{self.cue}")

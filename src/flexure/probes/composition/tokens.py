"""How many tokens each task took, alone and in company."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from flexure.probes.composition.design import composed, sizes_of
from flexure.probes.composition.traces import Shares, raw_trace, share_out
from flexure.probes.evidence import SCREEN, Evidence, pass_of
from flexure.runner import Trial

Basis = Literal["reasoning", "output"]


class Spent(NamedTuple):
    """One composed reply."""

    trial: Trial
    total: int
    has_trace: bool
    shares: Shares | None

    def by_slot(self) -> list[tuple[str, int, float]]:
        """The task, position and tokens of each scored slot whose share is known."""
        return [
            (outcome.task_id, outcome.position, share * self.total)
            for outcome in self.trial.outcomes
            if self.shares and (share := self.shares.slots[outcome.position - 1]) is not None
        ]


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """`alone` is from the whole baseline, and `passes` from each half of it."""

    basis: Basis
    alone: dict[str, float]
    passes: tuple[dict[str, float], dict[str, float]]
    screen: dict[str, float]
    composed: dict[int, list[Spent]]


def count_tokens(evidence: Evidence) -> Tokens:
    basis, baseline = basis_of(evidence), evidence.trials["baseline"]
    first, second = (
        mean_lengths((trial for trial in baseline if pass_of(trial) == half), basis)
        for half in (0, 1)
    )
    return Tokens(
        basis=basis,
        alone=mean_lengths(baseline, basis),
        passes=(first, second),
        screen=mean_lengths(evidence.trials.get(SCREEN, ()), basis),
        composed={
            size: spent
            for size in sizes_of(evidence)
            if size > 1 and (spent := _spent(evidence, size, basis))
        },
    )


def basis_of(evidence: Evidence) -> Basis:
    """One basis for a whole run: reasoning tokens, if most isolated replies report some."""
    usages = [trial.usage for trial in evidence.trials["baseline"] if trial.usage]
    thinking = sum(bool(usage.reasoning) for usage in usages)
    return "reasoning" if 2 * thinking > len(usages) else "output"


def length_of(trial: Trial, basis: Basis) -> int | None:
    if trial.usage is None or trial.failure:
        return None
    return trial.usage.reasoning if basis == "reasoning" else trial.usage.output


def mean_lengths(isolated: Iterable[Trial], basis: Basis) -> dict[str, float]:
    lengths = defaultdict(list)
    for trial in isolated:
        if (length := length_of(trial, basis)) is not None:
            lengths[trial.prompt.slots[0].id].append(length)
    return {task: fmean(each) for task, each in lengths.items()}


def _spent(evidence: Evidence, size: int, basis: Basis) -> list[Spent]:
    replies = []
    for trial in evidence.trials[composed(size)]:
        if (total := length_of(trial, basis)) is not None:
            trace = raw_trace(evidence.reply(trial.key))
            shares = share_out(trace, size) if trace else None
            replies.append(Spent(trial, total, bool(trace), shares))
    return replies

"""A figure with its interval, as the probes' sections of the summary hold it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from flexure.probes.evidence import Evidence, Scored
from flexure.stats import Mean, Pair, Score, mean_score, paired_change

# None where nothing was scored.
Estimate = dict[str, Any] | None


def stated(mean: Mean) -> dict[str, Any]:
    return {"value": mean.value, "interval": mean.interval(), "tasks": mean.tasks}


def mean_of(scores: Sequence[Score]) -> Estimate:
    return stated(mean_score(scores)) if scores else None


def change_of(pairs: Sequence[Pair]) -> Estimate:
    return stated(paired_change(pairs)) if pairs else None


def level(evidence: Evidence, scored: Iterable[Scored]) -> Estimate:
    return mean_of(evidence.scores(scored))


def share(evidence: Evidence, scored: Iterable[Scored], test: Callable[[Scored], bool]) -> Estimate:
    """How often something other than the score holds."""
    return level(evidence, (each._replace(value=float(test(each))) for each in scored))


def contrast(evidence: Evidence, condition: str, control: str = "baseline") -> Estimate:
    return change_of(evidence.pairs(evidence.of(condition), control))

"""From the changes of one run to a verdict on each."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from flexure.stats.means import Mean

Verdict = Literal["robust", "fragile", "inconclusive"]

ALPHA = 0.05
# With fewer independent prompts than this, their spread says next to nothing.
FEWEST_PROMPTS = 5
MOST_TASKS = 10_000_000


class Judgement(NamedTuple):
    verdict: Verdict
    p_value: float
    tasks_needed: int | None


def holm(p_values: Sequence[float]) -> list[float]:
    """P-values adjusted so that the chance of any false alarm among them is held."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, floor)
    return adjusted


def judge_changes(changes: Sequence[Mean], tolerance: float) -> list[Judgement]:
    """Judges all the conditions of a run together. `tolerance` is a drop, as a fraction."""
    judgements = []
    for change, p_value in zip(changes, holm([each.p_below() for each in changes]), strict=True):
        verdict = _verdict(change, p_value, tolerance)
        unsettled = verdict == "inconclusive"
        needed = _tasks_needed(change, len(changes), tolerance) if unsettled else None
        judgements.append(Judgement(verdict, p_value, needed))
    return judgements


def _verdict(change: Mean, p_value: float, tolerance: float) -> Verdict:
    if change.clusters < FEWEST_PROMPTS:
        return "inconclusive"
    low, high = change.interval()
    if low >= -tolerance:
        return "robust"
    return "fragile" if p_value < ALPHA and high < 0 else "inconclusive"


def _tasks_needed(change: Mean, conditions: int, tolerance: float) -> int | None:
    """How many tasks would give a verdict, if the estimate and its spread stayed as they are."""
    tasks = change.tasks
    while tasks < MOST_TASKS:
        step: int = 10 ** max(0, int(math.log10(tasks)) - 1)
        tasks = math.ceil(tasks * 1.05 / step) * step
        grown = change.grown_to(tasks)
        if _verdict(grown, conditions * grown.p_below(), tolerance) != "inconclusive":
            return tasks
    return None

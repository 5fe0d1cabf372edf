"""Accuracy at each size beside what independent errors predict, and the failures of form."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from math import prod
from statistics import fmean
from typing import Any

from flexure.probes.composition.design import composed, sizes_of
from flexure.probes.evidence import Evidence, Scored
from flexure.runner import Trial
from flexure.stats import Score, mean_score, paired_change


def by_size(evidence: Evidence, tasks: Set[str]) -> list[dict[str, Any]]:
    """A row for each size at which any of `tasks` was scored. Size 1 is the baseline."""
    paired = tasks & evidence.baseline.keys()
    return [
        _row(evidence, size, scored)
        for size, name in _conditions(evidence).items()
        if (scored := [each for each in evidence.of(name) if each.outcome.task_id in paired])
    ]


def failures(evidence: Evidence) -> list[dict[str, Any]]:
    """`too_long` counts prompts, and the other kinds of failure count answers."""
    rows = []
    for size, name in _conditions(evidence).items():
        asked = [trial for trial in evidence.trials[name] if trial.outcomes]
        statuses = Counter(outcome.status for trial in asked for outcome in trial.outcomes)
        rows.append(
            {
                "size": size,
                "prompts": len(asked),
                "too_long": sum(map(_overflowed, asked)),
                "answers": statuses.total() - statuses["failed"],
                "no_answer": statuses["no_answer"],
                "truncated": statuses["truncated"],
            }
        )
    return rows


def _conditions(evidence: Evidence) -> dict[int, str]:
    return {1: "baseline"} | {size: composed(size) for size in sizes_of(evidence) if size > 1}


def _overflowed(trial: Trial) -> bool:
    return trial.failure is not None and trial.failure.cause == "overflow"


def _row(evidence: Evidence, size: int, scored: Sequence[Scored]) -> dict[str, Any]:
    level, pairs = mean_score(evidence.scores(scored)), evidence.pairs(scored)
    alone = fmean({pair.task: pair.before for pair in pairs}.values())
    change = paired_change(pairs) if size > 1 else None
    by_prompt = defaultdict(list)
    for each in scored:
        by_prompt[id(each.trial)].append(each)
    whole = mean_score(
        [
            Score(prompt, slots[0].outcome.key, prod(each.value for each in slots))
            for prompt, slots in by_prompt.items()
        ]
    )
    return {
        "size": size,
        "tasks": level.tasks,
        "score": level.value,
        "interval": level.interval(),
        "alone": alone,
        "change": change.value if change else None,
        "change_interval": change.interval() if change else None,
        "whole_prompts": whole.value,
        "whole_interval": whole.interval() if change else level.interval(),
        # Groups are random, so this has the mean of each group's own product, with less noise.
        "whole_if_independent": fmean(alone ** len(slots) for slots in by_prompt.values()),
    }

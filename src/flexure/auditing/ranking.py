"""Which of several audited models is best under the conditions that all were asked."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from flexure.auditing.contrasts import correct_together, tested_difference
from flexure.auditing.pooled import can_be_pooled, is_everyday
from flexure.auditing.regression import Scores, change_between
from flexure.formats import AuditSummary
from flexure.stats import Score, mean_score


def rank_runs(summaries: Sequence[AuditSummary], scores: Mapping[str, Scores]) -> dict[str, Any]:
    """`scores` is by run, in the order of `summaries`. `levels` is empty if they share no task."""
    shared = [
        each
        for each in summaries[0].conditions
        if can_be_pooled(each) and all(own.get(each.name) for own in scores.values())
    ]
    names = [each.name for each in list(filter(is_everyday, shared)) or shared] or ["baseline"]
    common = {
        name: set.intersection(*(set(own[name]) for own in scores.values())) for name in names
    }
    kept = {
        run: {name: {task: own[name][task] for task in sorted(common[name])} for name in names}
        for run, own in scores.items()
    }
    tasks = set[str]().union(*common.values())
    duels = [
        {"runs": [one, other], **tested_difference(change)}
        for one, other in combinations(kept, 2)
        if (change := change_between(kept[one], kept[other], names))
    ]
    correct_together(duels)
    levels = {run: _level(own) for run, own in kept.items() if tasks}
    return {"conditions": names, "tasks": len(tasks), "levels": levels, "duels": duels}


def _level(scores: Scores) -> dict[str, Any]:
    """Each condition counts once for a task, however often it was asked."""
    cells = [(task, seen) for by_task in scores.values() for task, seen in by_task.items()]
    mean = mean_score(
        [Score(task, seen[0][0], sum(v for _, v in seen) / len(seen)) for task, seen in cells]
    )
    return {"value": mean.value, "interval": mean.interval()}

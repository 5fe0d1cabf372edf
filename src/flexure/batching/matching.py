"""Reads new tasks as a given plan's were read, and warns of a poor fit before any call."""

from itertools import islice

from flexure.batching.features import hashed_ngrams
from flexure.batching.plan import Plan
from flexure.core import KINDS, Notify
from flexure.tasks import TaskSet

PREVIEWED = 500


async def match_tasks(plan: Plan, source: TaskSet, notify: Notify) -> TaskSet:
    open_kinds = [kind for kind in KINDS if kind in plan.kinds and kind != "choice"]
    if len(open_kinds) == 1 and (assumed := source.assuming(open_kinds[0])) is not source:
        notify(f"Tasks that state no kind and have no references take the plan's: {open_kinds[0]}.")
        source = assumed
    # Other features are slow, or paid for.
    if plan.rule and plan.rule.features == "ngrams":
        head = list(islice(source, PREVIEWED))
        uncovered = (await plan.place(head, hashed_ngrams)).count(None)
        if 2 * uncovered > len(head):
            is_of_kind = all(task.kind in plan.kinds for task in head)
            cause = "wording or length" if is_of_kind else f"kind ({', '.join(plan.kinds)}; --kind)"
            notify(
                f"{uncovered:,} of the first {len(head):,} tasks differ from the plan's in "
                f"{cause}, and will go alone."
            )
    return source

"""A valid bound on a plan's loss, from tasks that played no part in choosing it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from statistics import NormalDist
from typing import Any

import numpy as np

from flexure.batching.asking import Asker
from flexure.batching.calibration import Fit
from flexure.batching.features import Encoder
from flexure.batching.losses import correction_for, isolate, loss_of
from flexure.batching.packing import pack
from flexure.batching.plan import Plan
from flexure.batching.planner import choose, evaluate
from flexure.core import Task
from flexure.stats import Pair, paired_change


def design_confirmation(
    fit: Fit, plan: Plan, available: int, job_size: int | None
) -> tuple[Plan, int]:
    """The largest batch, and the number of fresh tasks, that promise the most net saving.

    Small batches save less, but give more prompts and so a tighter bound. Both are fixed before
    any fresh task is asked. Without a job to repay, all the fresh tasks are used.
    """
    measured, quantile = fit.measured, NormalDist().inv_cdf(plan.confidence or 0.5)
    choice = choose(fit.drops, measured.cost_ratios, fit.safe_rate())
    designs = []
    for index, size in enumerate(measured.sizes, 1):
        capped = evaluate(measured, np.minimum(choice, index), fit.drops)
        spread = (capped.error**2 - capped.least_error**2) * len(choice)
        # A fresh task forgoes its saving, and is asked in a batch and perhaps twice alone.
        each = capped.batched * (1 + bool(plan.corrections))
        counts = range(min(5 * size, available), available + 1, size) if job_size else [available]
        for count in (max(1, number) for number in counts):
            error = math.hypot(math.sqrt(max(0.0, spread) / count), size / count)
            bound = max(capped.loss, capped.predicted, 0.0) + size / count + quantile * error
            saving = min(1, plan.budget / bound) * capped.saving
            designs.append((saving - (each * count / job_size if job_size else 0), size, count))
    _, largest, count = max(designs)
    return plan.capped_at(largest), count


async def confirm(
    plan: Plan, tasks: Sequence[Task], asker: Asker, encode: Encoder
) -> tuple[Plan, dict[str, Any]]:
    """Where the bound passes the budget, the plan batches only the share that brings it back.

    The loss is in proportion to that share, so this needs no second test.
    """
    session, spent = asker.session, 0.0
    placed = zip(tasks, await plan.place(tasks, encode), strict=True)
    allowed = [(task, placement.size if placement else 1) for task, placement in placed]
    groups = pack(allowed, Random(session.options.seed))
    largest = max([1.0, *plan.corrections.values()])
    pairs: list[Pair] = []

    async def measure(group: list[Task]) -> None:
        nonlocal spent
        answers = await asker.together(group, "confirm:0") or []
        for task, answer in zip(group, answers, strict=False):
            spent += answer.cost.total
            if isolated := await isolate(asker, task):
                spent += isolated.cost - isolated.answers[0].cost.total
                loss = await loss_of(asker, isolated, answer) if answer.usable else 0.0
                scale = correction_for(isolated, plan.corrections) / largest
                before, after = isolated.score * scale, (isolated.score - loss) * scale
                pairs.append(Pair(task.id, answer.key, before, after))

    session.runner.tally.planned = session.runner.tally.done + 2 * len(tasks)
    await session.each(measure, [group for group in groups if len(group) > 1])
    if session.runner.stopped:
        raise session.runner.stopped
    # A task that goes alone loses nothing, and need not be asked to show it.
    pairs += [Pair(task.id, task.id, 1.0, 1.0) for task, *others in groups if not others]
    change = paired_change(sorted(pairs)) if pairs else None
    two_sided = 2 * (plan.confidence or 0.5) - 1
    # The extreme prompt that the bound allows for is one of those batched, not an average one.
    size = max(map(len, groups), default=1)
    change = change and replace(change, prompt_weight=size, worst_prompt=-size / largest)
    bound = -change.interval(two_sided)[0] * largest if change else 1.0
    share = min(1.0, plan.budget / bound) if bound > 0 else 1.0
    facts = {
        "tasks": len(tasks),
        "loss": -change.value * largest * share if change else None,
        "bound": bound * share,
        "spent": spent,
    }
    return replace(plan, share=share, expected_loss=plan.expected_loss * share), facts

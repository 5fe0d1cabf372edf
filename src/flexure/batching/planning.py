"""Makes a plan: for `flexure plan` from all that it is given, for a job from as little as pays."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from random import Random
from statistics import fmean
from typing import Any

from flexure.batching.asking import Asker
from flexure.batching.calibration import FEWEST_TASKS, Fit, calibrate, first_round_for
from flexure.batching.confirming import confirm, design_confirmation
from flexure.batching.embeddings import open_encoder
from flexure.batching.features import Encoder
from flexure.batching.measuring import Sample
from flexure.batching.options import BudgetOptions, PlanOptions
from flexure.batching.plan import Plan, digest
from flexure.batching.planner import choose, evaluate
from flexure.batching.strategies import compare_strategies, lower_effort
from flexure.core import FlexureError, InputError, Task
from flexure.core.files import write_json
from flexure.prompts import can_share
from flexure.runner import AnyModel, Done, RunOptions, Session, Watch, open_session
from flexure.tasks import TaskSet, sample_tasks

USUAL_LIMIT = 2000


async def run_plan(
    source: TaskSet, model: AnyModel, options: PlanOptions, run: RunOptions, watch: Watch
) -> Done:
    async with (
        open_session(model, run, source.name, watch) as session,
        open_encoder(options.features, options, session, watch) as encode,
    ):
        if session.template.alone:
            raise InputError("the template keeps every task alone, so there is nothing to plan")
        pool = calibration_pool(source, options.limit or USUAL_LIMIT, run.seed)
        # Choosing and confirming each need tasks of their own.
        fitting = pool[: len(pool) // 2] if options.confidence else pool
        sizes = [size for size in options.size_list() if size <= len(fitting)]
        if len(fitting) < FEWEST_TASKS or not sizes:
            needed = max(FEWEST_TASKS, min(options.size_list())) * (2 if options.confidence else 1)
            raise InputError(
                f"a plan needs {needed} different tasks that can share a prompt, and "
                f"{source.name} gives {len(pool)}"
            )
        if len(pool) < len(source):
            watch.notify(
                f"Measuring {len(pool):,} of {len(source):,} tasks; --limit sets how many."
            )
        sample = Sample(Asker(session), options.samples)
        if run.dry_run:
            return Done(folder=session.folder, estimate=await _estimate(sample, pool, sizes))
        first = first_round_for(10_000, sizes, 1.0)
        try:
            fit = await calibrate(sample, fitting, sizes, options.budget, encode, first)
            plan = await finish_plan(sample, fit, options, encode, pool[len(fitting) :])
            if options.rival_effort and (rival := await lower_effort(sample, options.rival_effort)):
                plan.evidence["strategies"].append(rival)
        except FlexureError as error:
            session.runner.stop(error)
        if session.runner.stopped:
            return Done(folder=session.folder, stopped=session.runner.stopped)
        plan.evidence["source"] = source.name
        write_json(session.folder / "plan.json", plan.to_json())
        this_run = {"this_run": session.runner.tally.to_json()}
        return Done(folder=session.folder, summary=plan.to_json() | this_run)


def calibration_pool(tasks: Iterable[Task], limit: int, seed: int) -> list[Task]:
    """A seeded sample in random order, without copies, which would leak between folds."""
    distinct = {digest(task): task for task in sample_tasks(tasks, limit, seed) if can_share(task)}
    return [
        distinct[name] for name in sorted(distinct, key=lambda n: Random(f"{seed}{n}").random())
    ]


def empty_plan(session: Session, options: BudgetOptions) -> Plan:
    described = session.describe()
    holds_for = {name: described[name] for name in ("model", "endpoint", "settings", "template")}
    return Plan(holds_for=holds_for, budget=options.budget, confidence=options.confidence)


async def finish_plan(
    sample: Sample,
    fit: Fit | None,
    options: BudgetOptions,
    encode: Encoder,
    fresh: Sequence[Task],
    job_size: int | None = None,
) -> Plan:
    """`fresh` tasks are for a bound: all of them, or with a `job_size` as many as repay."""
    plan = empty_plan(sample.asker.session, options)
    if fit is None:
        return plan
    comparison, own = compare_strategies(fit)
    best, measured = fit.best(), fit.measured
    plan = replace(
        plan,
        kinds=sorted({task.kind for task in measured.tasks}),
        sizes=measured.sizes,
        cost_ratios=measured.cost_ratios.tolist(),
        corrections=sample.corrections(),
        rule=fit.rule(options.features),
        expected_loss=best.predicted,
    )
    # A bound is for the rule on unseen tasks, and says nothing of sizes measured on seen ones.
    if own and not options.confidence:
        plan = replace(plan, known=dict(zip(map(digest, measured.tasks), own, strict=True)))
    bound = None
    if options.confidence and plan.rule:
        plan, count = design_confirmation(fit, plan, len(fresh), job_size)
        plan, bound = await confirm(plan, fresh[:count], sample.asker, encode)
    isolated = [passes[0] for passes in sample.isolated.values()]
    graded = [each.score for each in isolated if each.is_graded]
    ungraded = [each.score for each in isolated if not each.is_graded]
    evidence = {
        "tasks": len(measured.tasks),
        "passes": sample.passes,
        "referenced": len(graded),
        "accuracy": fmean(graded) if graded else None,
        "agreement": fmean(ungraded) if ungraded else None,
        "unit": sample.asker.unit,
        "estimated_tokens": sample.asker.estimated,
        "cost_alone": measured.cost_alone,
        "spent": sample.spent + (bound["spent"] if bound else 0.0),
        "saving": _expected_saving(fit, plan),
        "bound": bound,
    }
    return replace(plan, evidence=evidence | comparison)


def _expected_saving(fit: Fit, plan: Plan) -> float:
    if not plan.rule:
        return 0.0
    measured, largest = fit.measured, max(each.size for each in plan.rule.bins)
    choice = choose(fit.drops, measured.cost_ratios, fit.safe_rate())
    return evaluate(measured, choice.clip(max=[1, *plan.sizes].index(largest))).saving * plan.share


async def _estimate(sample: Sample, pool: Sequence[Task], sizes: Sequence[int]) -> dict[str, Any]:
    session = sample.asker.session
    await sample.add(pool, sizes)
    for task in pool:
        for repeat in range(0 if task.answers else 2 * sample.passes):
            await sample.asker.alone(task, repeat)
    return session.estimate("That is about the most: a size that clearly fails is dropped early.")

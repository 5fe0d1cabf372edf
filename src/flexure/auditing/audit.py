"""Runs an audit, or rebuilds one from its run folder."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from json import JSONDecodeError
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from pydantic import ValidationError

from flexure import upgrades
from flexure.auditing.asker import Asker, applicable, collect
from flexure.auditing.episodes import forecast
from flexure.auditing.flips import Flips, pack_flips
from flexure.auditing.lean import forecast_savings
from flexure.auditing.options import DEFAULT_TOLERANCE, NO_PROBES, AuditOptions
from flexure.auditing.record import Asked, Record, Recorder, load_record, load_rewrites
from flexure.auditing.regression import Against, Earlier, set_against
from flexure.auditing.settling import SETTLING_NOTE, Stages, settle_gate
from flexure.auditing.slices import group_tasks
from flexure.auditing.summary import summarise
from flexure.core import InputError, Outcome, Prompt, Task
from flexure.formats import AuditHeader, AuditSummary, Bill, Measure, Remark, ThisRun
from flexure.outputs import Grading
from flexure.outputs.schemas import model_identity
from flexure.probes import (
    Evidence,
    Probe,
    Study,
    choose_probes,
    gather_evidence,
)
from flexure.probes.catalogue import Subject, for_service, usual_screen
from flexure.probes.composition import fragility_rows
from flexure.probes.probe import Ask
from flexure.probes.rewriting import REWRITES_FILE, RewriteCache, Rewriter
from flexure.probes.rewriting.cache import read_rewrites, write_rewrites
from flexure.runner import (
    AnyModel,
    Done,
    Purpose,
    RunOptions,
    Session,
    Watch,
    open_rewriter,
    open_session,
    run_together,
)
from flexure.runner.offline import run_rounds
from flexure.runner.opening import is_function
from flexure.store import FILE_NAME, Store
from flexure.tasks import TaskSet, sample_tasks

# Of the statistical tests.
METHOD = 2

OpenTarget = Callable[[Session], AbstractAsyncContextManager[Session]]


class Findings(NamedTuple):
    summary: AuditSummary
    evidence: Evidence
    flips: Flips
    outcomes: list[Outcome]
    fragility: list[dict[str, Any]]
    against: Against | None


async def run_audit(
    source: TaskSet,
    model: AnyModel,
    options: AuditOptions,
    run: RunOptions,
    watch: Watch,
    command: str | None = None,
    series: RewriteCache | None = None,
    open_target: OpenTarget = nullcontext,
    on_findings: Callable[[Findings, Session], Awaitable[None]] | None = None,
) -> Done[Findings]:
    """Asks the baseline and the probes, and judges what they gave.

    Audits that are given one `series` ask the same rewrites, and finish only together.
    `open_target` puts another target, such as an agent, in the model's place. `on_findings` is
    called while the session is still open, so that it can grade more.
    """
    probes = []
    if options.probes != NO_PROBES:
        probes = choose_probes(options.probes, _subject(source, model, run))
    if run.service:
        probes = list(map(for_service, probes))
    source = source.without_empty()
    if options.screen is None:
        screen = 0 if options.until_settled else usual_screen(options.probes)
        options = replace(options, screen=screen)
    options.require_fit(run)
    cache, asks_anew = series or RewriteCache(), options.is_gate and not options.reuse
    purpose = Purpose("audit", is_gate=asks_anew, in_rounds=True, stays_open=series is not None)
    earlier = await _earlier_work(options, cache)
    async with (
        open_session(model, run, source, watch, purpose) as on_model,
        open_target(on_model) as session,
        open_rewriter(session, options, watch) as writing,
    ):
        outputs = "outcomes.csv", "fragility.csv", "episodes.jsonl", REWRITES_FILE
        source.protect_from(*(session.folder / name for name in outputs))
        tasks, measure = _choose_tasks(source, options, session)
        session.grading.require_comparable(tasks)
        _require_gateable(options, earlier, session, tasks, measure)
        header = _header(source, session, probes, options, measure, command)
        for column in options.by:  # Refuses an unknown one before any call.
            group_tasks(tasks, column, header.source)
        rewriter = Rewriter(session, writing, options, cache)
        audit = _Audit(session, options, header, tasks, probes, rewriter, earlier)

        await run_rounds(session, partial(collect, session, audit.baseline(), probes, audit.study))
        asker = await session.on_one_model(audit.ask)
        if run.dry_run:
            notes = [*rewriter.dry_run_notes(), *([SETTLING_NOTE] if options.is_gate else [])]
            done = session.estimate(*notes, beside=writing.runner)
            if done.estimate and options.agent:
                done.estimate.update(forecast(session, options.max_steps))
            elif done.estimate and source.is_trace:
                done.estimate["lean_context"] = forecast_savings(tasks, header, list(header.probes))
            return done
        # A mistyped key or model must not replace a finished report with an empty one.
        has_nothing = session.runner.stopped and not session.runner.tally.total().calls
        if has_nothing and asker.recorder.withdraw():
            return session.done(None)
        findings = await audit.finish(asker)
        if on_findings:
            await on_findings(findings, session)
        return session.done(findings)


@dataclass(frozen=True)
class _Audit:
    """An audit that is under way."""

    session: Session
    options: AuditOptions
    header: AuditHeader
    tasks: list[Task]
    probes: Sequence[Probe]
    rewriter: Rewriter
    earlier: Earlier | None

    def baseline(self) -> list[Prompt]:
        # Disagreement needs two isolated answers, to learn how often those differ by chance.
        repeats = max(self.options.samples, 1 if self.header.measure == "accuracy" else 2)
        return [
            self.session.prompt([task], "baseline", f"baseline:{repeat}")
            for task in self.tasks
            for repeat in range(repeats)
        ]

    def study(self, ask: Ask) -> Study:
        """What a probe is given to work with."""
        return Study(
            session=self.session,
            tasks=self.tasks,
            options=self.options,
            ask=ask,
            skip=self._skip,
            rewriter=self.rewriter,
            measure=self.header.measure,
            limit=self.options.limit,
            is_staged=self.options.until_settled,
        )

    async def ask(self) -> Asker:
        """Records and asks the baseline, the probes, and whatever else a gate needs to decide."""
        run, store, options = self.session.options, self.session.runner.store, self.options
        self.header.generations = store.generations
        recorder = Recorder(Store(None) if run.dry_run else store, self.header, self.tasks)
        if self.earlier:
            recorder.save_earlier(self.earlier)
        asker = Asker(self.session, recorder, self.tasks)
        if options.until_settled:
            stages = Stages(asker, self.tasks, self.baseline())
            await stages.run(self.probes, self.study, options.gates_level)
            return asker
        jobs = [probe.run(self.study(partial(asker.ask, probe.name))) for probe in self.probes]
        await run_together([asker.ask("baseline", self.baseline()), *jobs])
        if options.is_gate and not (run.dry_run or run.batch_flag):
            await settle_gate(asker, self._judge, self._may_ask_again)
        return asker

    async def finish(self, asker: Asker) -> Findings:
        """Judges the episodes, and completes the record with how the run went."""
        session, header, recorder = self.session, self.header, asker.recorder
        record = Record(header, self.tasks, asker.finish(), self.earlier)
        evidence, against = await _examine(record, session.runner.store, session.grading)
        header.stopped = str(session.runner.stopped) if session.runner.stopped else None
        header.judge = Bill(**session.judge.tally.total().to_json()) if session.judge else None
        header.this_run = ThisRun(**session.runner.tally.to_json())
        self._keep_rewrites(recorder)
        recorder.save_header()
        if session.grading.is_custom or model_identity(self.tasks[0].schema):
            recorder.save_grades(record.asked, session.grading)
        return _conclude(record, evidence, against, with_flips=True)

    def _skip(self, condition: str, reason: str) -> None:
        if (remark := Remark(name=condition, reason=reason)) not in self.header.skipped:
            self.header.skipped.append(remark)

    async def _judge(self, asked: list[Asked]) -> AuditSummary:
        record = Record(self.header, self.tasks, asked, self.earlier)
        evidence, against = await _examine(record, self.session.runner.store, self.session.grading)
        return summarise(self.header, evidence, asked, against)

    def _may_ask_again(self, prompt: Prompt) -> bool:
        """A gate that only judges stored replies stays free."""
        runner = self.session.runner
        is_paying = not self.options.reuse or runner.tally.paid.calls
        return bool(is_paying or runner.store.has(self.session.target.key(prompt)))

    def _keep_rewrites(self, recorder: Recorder) -> None:
        if lines := list(self.rewriter.used.lines.values()):
            recorder.save_rewrites(lines)
            # With the lines of other tasks too, since this may be the file that was given.
            write_rewrites(self.session.folder / REWRITES_FILE, self.rewriter.cache.lines.values())
        if counts := self.rewriter.summary():
            self.header.rewrites = counts
        if bill := self.rewriter.bill():
            self.header.rewriter = Bill(**bill)


async def _examine(
    record: Record, store: Store, grading: Grading
) -> tuple[Evidence, Against | None]:
    """Scores the episodes, by themselves and beside the earlier run. It may call a judge."""
    header, tasks, asked, earlier = record
    episodes = [each.episode for each in asked]
    evidence = await gather_evidence(tasks, episodes, header.measure, grading, header.seed, store)
    return evidence, await set_against(earlier, evidence, grading) if earlier else None


def _conclude(
    record: Record, evidence: Evidence, against: Against | None, with_flips: bool
) -> Findings:
    summary = summarise(record.header, evidence, record.asked, against)
    failing = summary.regression.newly_failing if summary.regression and with_flips else []
    flips = pack_flips(evidence, [each.name for each in summary.conditions if with_flips], failing)
    outcomes = [outcome for _, episode in record.asked for outcome in episode.outcomes]
    return Findings(summary, evidence, flips, outcomes, fragility_rows(evidence), against)


async def rebuild_audit(folder: Path, with_flips: bool = False, by: Sequence[str] = ()) -> Findings:
    """Judges a stored audit again, with no call. `by` takes the place of its own --by."""
    with _require_whole(folder), closing(Store(folder, writing=False)) as store:
        async with Grading() as grading:
            record = await load_record(store, grading, str(folder))
            record = record._replace(asked=applicable(record.asked))
            if by:
                record.header.by = list(by)
            return _conclude(record, *await _examine(record, store, grading), with_flips)


def run_folder(given: Path) -> Path:
    """A result, or a file of the run, stands for its folder."""
    path = Path(given)
    if not path.exists():
        raise InputError(f"there is no run folder {path}")
    return path.parent if path.is_file() else path


@contextmanager
def _require_whole(folder: Path) -> Iterator[None]:
    if not (folder / FILE_NAME).exists():
        inner = ", ".join(str(each.parent) for each in sorted(folder.glob(f"*/{FILE_NAME}"))[:5])
        hint = f"; give one of {inner}" if inner else ""
        raise InputError(f"{folder} holds no audit, since it has no {FILE_NAME}{hint}")
    try:
        yield
    except (LookupError, TypeError, JSONDecodeError, ValidationError) as error:
        raise InputError(f"the audit in {folder} is damaged: {error}") from error


async def _earlier_work(options: AuditOptions, cache: RewriteCache) -> Earlier | None:
    """The run to gate against. Its rewrites join the cache, after any that the user gives."""
    if options.rewrites:
        cache.add(read_rewrites(Path(options.rewrites)))
    if options.against is None:
        return None
    findings = await rebuild_audit(folder := run_folder(options.against))
    with closing(Store(folder, writing=False)) as store:
        cache.add(load_rewrites(store, findings.evidence))
    return Earlier.of(str(folder), findings.summary, findings.evidence)


def _require_gateable(
    options: AuditOptions,
    earlier: Earlier | None,
    session: Session,
    tasks: Sequence[Task],
    measure: Measure,
) -> None:
    if options.min_accuracy is not None and measure != "accuracy":
        raise InputError("--min-accuracy needs references, a --grader or a --judge")
    if not earlier:
        return
    if Path(earlier.run).resolve() == session.folder.resolve():
        raise InputError(
            f"this audit would replace {earlier.run}, its --against: give another --out"
        )
    earlier.require_like(tasks, measure, session.template.to_json())


def _subject(source: TaskSet, model: AnyModel, run: RunOptions) -> Subject:
    if source.spec.for_agent:
        return "agent"
    if source.is_trace:
        return "trace"
    return "questions" if source.is_bare and not is_function(model, run) else "application"


def measure_of(source: TaskSet, grading: Grading) -> Measure:
    """Accuracy, where a grader judges the answers or at least half of the tasks have references."""
    is_graded = grading.is_own or 2 * source.referenced >= len(source)
    return "accuracy" if is_graded else "excess_disagreement"


def _choose_tasks(
    source: TaskSet, options: AuditOptions, session: Session
) -> tuple[list[Task], Measure]:
    seed, unreferenced = session.options.seed, len(source) - source.referenced
    measure = measure_of(source, session.grading)
    if session.grading.is_own or not unreferenced:
        tasks = sample_tasks(source, options.limit, seed)
    elif measure == "accuracy":
        session.notify(f"Leaving out {unreferenced} tasks that have no reference.")
        tasks = sample_tasks((task for task in source if task.answers), options.limit, seed)
    else:
        which = f"Only {source.referenced} tasks have" if source.referenced else "No task has"
        session.notify(f"{which} a reference: measuring excess disagreement, not accuracy.")
        tasks = sample_tasks(source, options.limit, seed)
    # In a random order, a run that stops early has still seen a fair sample.
    Random(seed).shuffle(tasks)
    return tasks, measure


def _header(
    source: TaskSet,
    session: Session,
    probes: Sequence[Probe],
    options: AuditOptions,
    measure: Measure,
    command: str | None,
) -> AuditHeader:
    tolerance = DEFAULT_TOLERANCE if options.max_drop is None else options.max_drop
    return AuditHeader(
        **session.describe(),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=command,
        source={
            "name": source.name,
            "rows": len(source),
            "referenced": source.referenced,
            "answer_column": source.answer_column,
        },
        probes={probe.name: probe.group for probe in probes},
        samples=options.samples,
        measure=measure,
        tolerance=tolerance / 100,
        record=upgrades.RECORD,
        method=METHOD,
        generations=session.runner.store.generations,
        by=list(options.by),
        until_settled=options.until_settled,
        is_gate=options.is_gate,
        gates_drops=options.max_drop is not None or not options.gates_level,
        max_regression=(options.max_regression or 0) / 100,
        min_accuracy=None if options.min_accuracy is None else options.min_accuracy / 100,
        strict=options.strict,
        is_trace=source.is_trace,
        writes_cache=session.runner.model.marks_cache,
        least_cached=session.runner.model.least_cached,
        own_grader=session.grading.is_custom,
        by_files=bool(session.options.export_batch or session.options.import_batch),
        has_default_limit=session.runner.model.limits_replies and not session.settings.has_limit,
        skipped=[],
        stopped=None,
    )

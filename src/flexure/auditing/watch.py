"""`flexure watch`: one round, which is an audit whose scores join those of the earlier rounds."""

import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, fields, replace
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from sqlite3 import Error as DatabaseError
from statistics import mode
from typing import Annotated

from flexure.auditing.audit import Findings, OpenTarget, measure_of, run_audit
from flexure.auditing.notes import not_run_note
from flexure.auditing.options import NO_PROBES, AuditOptions
from flexure.auditing.regression import (
    Earlier,
    as_failing,
    name_of,
    scores_by_text,
    set_against,
)
from flexure.auditing.watch_history import History
from flexure.core import InputError, StopRun
from flexure.formats import (
    AuditSummary,
    ChangedTask,
    ModelChange,
    Round,
    Trend,
    WatchState,
    WatchSummary,
)
from flexure.options import Count, Function, ProbeNames, unparsed
from flexure.probes import Evidence, ProbeOptions
from flexure.probes.evidence import repeat_of
from flexure.probes.rewriting import REWRITES_FILE, RewriteOptions
from flexure.runner import AnyModel, Done, RunOptions, Session, Watch
from flexure.stats import Scores, mean_score
from flexure.stats.scores import level_of
from flexure.store import lock_folder
from flexure.tasks import TaskSet

FORMAT = 1
HISTORY_FILE = "watch-history.json"
# The run folders of the round under way, of the last that finished, and of the reference.
ROUNDS = Path("rounds")
UNFINISHED, LATEST, REFERENCE = (ROUNDS / name for name in ("unfinished", "latest", "reference"))


@dataclass(frozen=True, kw_only=True)
class WatchOptions(RewriteOptions, ProbeOptions):
    """What each round asks.

    Parameters
    ----------
    agent
        Watch an agent: a command that takes a row on standard input, or module:function.
    max_steps
        The most model calls in one of an agent's episodes.
    probes
        Also watch the level under these probes, separated by commas.
    limit
        Watch a seeded sample of this many tasks.
    accept
        Make this round the new reference, which clears the alarm.
    """

    agent: Annotated[Function | None, unparsed("COMMAND")] = None
    max_steps: Count = AuditOptions.max_steps
    probes: ProbeNames = NO_PROBES
    limit: Count | None = None
    accept: bool = False

    def for_audit(self) -> AuditOptions:
        """More groupings would join all tasks by shared prompts, and screening is for studies."""
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        del given["accept"]
        given |= {"groupings": self.groupings or 1, "screen": self.screen or 0}
        return AuditOptions(**given)


@contextmanager
def open_history(folder: Path) -> Iterator[History]:
    """Reads the folder's history, and keeps other rounds out for as long as it is open."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = lock_folder(folder)
    except (OSError, DatabaseError) as error:
        raise InputError(f"cannot open the folder {folder}: {error}") from error
    with closing(lock):
        if not (folder / HISTORY_FILE).exists():
            # Rounds replace what is in there, so it must be known to be theirs.
            if (folder / ROUNDS).exists():
                raise InputError(
                    f"{folder} has a folder {ROUNDS} but no {HISTORY_FILE}: restore that file, "
                    "or choose another --out"
                )
            History().write(folder / HISTORY_FILE)
        yield History.read(folder / HISTORY_FILE)


@dataclass
class Watcher:
    """Runs one round in `folder`, and adds it to the history if it finishes."""

    folder: Path
    history: History
    options: WatchOptions
    # Why the round counts for nothing, if so.
    _unfinished: str | None = None

    async def run(
        self,
        source: TaskSet,
        model: AnyModel,
        run: RunOptions,
        open_target: OpenTarget,
        command: str | None,
        watch: Watch,
    ) -> Done[WatchSummary]:
        options = self.options.for_audit()
        if self.options.accept:
            self.history = History(summary=self.history.summary)
        if not options.rewrites and (self.folder / LATEST / REWRITES_FILE).exists():
            options = replace(options, rewrites=self.folder / LATEST / REWRITES_FILE)

        @asynccontextmanager
        async def open_checked(session: Session) -> AsyncIterator[Session]:
            measure = measure_of(source.without_empty(), session.grading)
            terms = {"the measure": measure, "--samples": options.samples, "--seed": run.seed}
            self.history.require_terms(terms)
            self.history.terms = terms
            async with open_target(session) as opened:
                yield opened

        # A round tells of one moment, so it never takes up the replies of an unfinished one.
        _replace_folder(self.folder / UNFINISHED, None)
        done = await run_audit(
            source,
            model,
            options,
            replace(run, out=self.folder / UNFINISHED),
            watch,
            command,
            open_target=open_checked,
            on_findings=self._add,
        )
        summary, stopped = self.history.summary, None
        if self._unfinished:
            stopped = done.stopped or StopRun(self._unfinished)
            if summary:
                summary.unfinished = self._unfinished
        elif summary:
            self._commit(summary)
        return Done(folder=self.folder, details=summary, stopped=stopped)

    def _commit(self, summary: WatchSummary) -> None:
        self.history.write(self.folder / HISTORY_FILE)
        _replace_folder(self.folder / LATEST, self.folder / UNFINISHED)
        if summary.rounds[-1].is_reference:
            _replace_folder(self.folder / REFERENCE, self.folder / LATEST)
        _replace_folder(self.folder / UNFINISHED, None)

    async def _add(self, findings: Findings, session: Session) -> None:
        audit, evidence = findings.summary, findings.evidence
        if not audit.complete:
            self._unfinished = audit.stopped or _commonest_failure(evidence)
            return
        if not evidence.of("baseline"):
            self._unfinished = "no answer could be scored"
            return
        own = Earlier.of("", audit, evidence)
        if audit.measure != "accuracy":
            evidence = await self._beside_first_answers(own, evidence, session)
        if session.runner.stopped or session.runner.tally.worth_retrying:
            self._unfinished = str(session.runner.stopped or "the judge's calls failed")
        elif not evidence.of("baseline"):
            self._unfinished = "no reply held an answer"
        else:
            self._record(audit, evidence, own)

    async def _beside_first_answers(
        self, own: Earlier, evidence: Evidence, session: Session
    ) -> Evidence:
        """Scores answers by their agreement with the first that their task was ever given.

        That one would agree with itself. So that all rounds are scored alike, none scores its own
        first answer.
        """
        for task, (first, *_) in own.answers.items():
            if first is not None:
                self.history.answers.setdefault(task, first)
        earlier = own._replace(answers={task: [a] for task, a in self.history.answers.items()})
        later = [each for each in evidence.of("baseline") if repeat_of(each.episode)]
        scored = evidence.scored | {"baseline": later} if earlier.answers else {}
        against = await set_against(earlier, replace(evidence, scored=scored), session.grading)
        return against.evidence

    def _record(self, audit: AuditSummary, evidence: Evidence, own: Earlier) -> None:
        history = self.history
        earlier = history.summary.rounds if history.summary else []
        number, is_reference = len(earlier) + 1, not history.series
        scores = Scores(
            (name, [each._replace(task=_key(str(each.task), own)) for each in found])
            for name, found in scores_by_text(audit, evidence).items()
        )
        now = set(scores.means("baseline"))
        then = now if is_reference else set(history.series["baseline"].latest_tasks())
        trends = history.add(number, scores)
        latest = Round(
            number=number,
            time=audit.created,
            state=_state(trends),
            is_reference=is_reference,
            model=audit.model,
            served_models=audit.served_models,
            tasks=len(now),
            added=len(now - then),
            removed=len(then - now),
            levels={name: mean_score(found).value for name, found in scores.items() if found},
            interval=mean_score(scores["baseline"]).interval(),
            latency=audit.latency,
            spend=audit.spend,
            cost_per_task=audit.cost_per_task,
        )
        rounds = [*earlier, latest]
        reference = max(each.number for each in rounds if each.is_reference)
        history.summary = WatchSummary(
            format=FORMAT,
            version=version("flexure"),
            source=audit.source["name"],
            measure=audit.measure,
            state=latest.state,
            reference=reference,
            trends=trends,
            changed_tasks=self._changed_tasks(evidence, scores, own),
            model_changes=list(_model_changes(rounds[reference - 1 :])),
            notes=list(_notes(audit, latest)),
            unfinished=None,
            rounds=rounds,
        )

    def _changed_tasks(self, evidence: Evidence, scores: Scores, own: Earlier) -> list[ChangedTask]:
        """Under each condition that has fallen, the tasks that lost most first."""
        changed: dict[str, ChangedTask] = {}
        for name, series in self.history.series.items():
            if series.raised is None:
                continue
            cells = {cell.task: cell for cell in series.compared(scores[name]).cells}
            now = scores.means(name)
            for each in evidence.of(name):
                task = evidence.tasks[each.outcome.task_id]
                cell = cells.get(key := _key(name_of(task), own))
                if cell and level_of(cell.before) > 0.5 > max(each.value, now[key]):
                    failing = as_failing(task, each)
                    found = ChangedTask(
                        id=task.id,
                        question=failing.asked,
                        condition=name,
                        before=level_of(cell.before),
                        after=level_of(cell.after),
                        answer=failing.answer,
                    )
                    changed.setdefault(task.id, found)
        return sorted(changed.values(), key=lambda each: each.after - each.before)


def _key(name: str, own: Earlier) -> str:
    """A task whose reference is edited counts as a new one, or the edit would pass for a fall."""
    return name + own.references.get(name, "")[:8]


def _state(trends: Sequence[Trend]) -> WatchState:
    if any(each.state == "fallen" for each in trends):
        return "fallen"
    return next(each.state for each in trends if each.name == "baseline")


def _model_changes(rounds: Sequence[Round]) -> Iterator[ModelChange]:
    for earlier, later in pairwise(rounds):
        before, after = (each.served_models or [each.model] for each in (earlier, later))
        if before != after:
            yield ModelChange(round=later.number, before=before, after=after)


def _notes(audit: AuditSummary, latest: Round) -> Iterator[str]:
    if latest.added or latest.removed:
        yield (
            f"Tasks since the round before: {latest.added:,} new, {latest.removed:,} gone. Each "
            "task is set only against its own earlier rounds."
        )
    counts = audit.baseline.counts
    ungraded = counts.get("ungraded", 0) if audit.measure == "accuracy" else 0
    if left_out := counts.get("failed", 0) + ungraded:
        yield f"{left_out:,} answers are left out: too long to ask, or the judge gave no verdict."
    yield from map(not_run_note, audit.skipped)


def _commonest_failure(evidence: Evidence) -> str:
    episodes = (episode for own in evidence.episodes.values() for episode in own)
    reasons = [str(each.failure) for each in episodes if each.failure]
    if not reasons:
        return "the judge's or the rewriter's calls failed"
    return f"{len(reasons):,} calls failed, most often with: {mode(reasons)}"


def _replace_folder(folder: Path, source: Path | None) -> None:
    """Makes it a copy of `source`, or with None removes it."""
    try:
        if folder.exists():
            shutil.rmtree(folder)
        if source:
            shutil.copytree(source, folder)
    except OSError as error:
        raise StopRun(f"cannot replace {folder}: {error}") from error

"""Applies a plan to a Ray Data dataset, on a local Ray or a cluster (extra `ray`).

Columns and kinds are detected from the first rows. Once a plan is contradicted, each block proves
the budget for itself. `out` must be a mounted path, and not a bucket.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from flexure.api.keywords import AnyPath, Flags, RayKeywords, split_options
from flexure.batching import AnswerOptions, BatchPlan
from flexure.batching.accounts import answer_line
from flexure.batching.clusters import open_encoder
from flexure.batching.engine import Engine
from flexure.batching.limits import (
    Limits,
    checked_plan,
    empty_plan,
    limits_of,
    order_of,
    unmeasured_plan,
)
from flexure.batching.plan import ByPlan, digest, match_tasks
from flexure.batching.routes import open_routes, require_cheaper
from flexure.batching.rows import StoredRows
from flexure.core import InputError
from flexure.options import Count, checked
from flexure.outputs.json_values import as_json
from flexure.report.export import AnswerColumns, AnswerLine
from flexure.runner import AnyModel, Purpose, RunOptions, Session, Watch, open_session, run_sync
from flexure.runner.journal import JournalStore, latest_journals, new_journals
from flexure.runner.reuse import Generations, Reuse
from flexure.runner.sync import Interruption
from flexure.store import Store, digest_of
from flexure.tasks import PromptOptions, ReadOptions, TaskSet

try:
    import pyarrow
    import ray
    from ray.data import ActorPoolStrategy
except ImportError as error:
    raise ImportError(f"flexure.ray needs Flexure's extra `ray`: {error}") from error

__all__ = ["answer"]

_TYPES: dict[str, tuple[Any, Any]] = {
    "integer": (int, pyarrow.int64()),
    "number": (float, pyarrow.float64()),
    "boolean": (bool, pyarrow.bool_()),
}
ROWS_TO_DETECT = 2000
# These are about a run as a whole, and each worker sees only its part.
_REFUSED = "max_cost dry_run fresh batch_api export_batch import_batch forget_batches".split()

_log = logging.getLogger("flexure")


def answer(
    dataset: Any,
    model: AnyModel,
    *,
    plan: AnyPath | None = None,
    size: int | None = None,
    max_drop: float | None = None,
    workers: int = 2,
    batch_size: int = 1000,
    confidence: float | None = None,
    check_share: float = 0.02,
    embeddings_url: str | None = None,
    **options: Unpack[RayKeywords],
) -> Any:
    """The dataset with its answers as further columns. It is lazy, like any.

    Each of the `workers` takes `batch_size` rows at a time. The other keywords are the flags of
    `flexure answer` for your own prompt, calling the model and reading the tasks. Answers are kept
    in the folder `out`, which on a cluster every node must share, and are not bought again
    unless the model has changed.
    """
    run, read, prompt = split_options(options, RunOptions, ReadOptions, PromptOptions)
    if (plan is None) == (size is None):
        raise InputError("give a plan, or a size at which to batch")
    workers, batch_size = (
        checked("workers", Count, workers),
        checked("batch_size", Count, batch_size),
    )
    for name in _REFUSED:
        if getattr(run, name) is not getattr(RunOptions, name):
            raise InputError(f"{name} is for a run in one process, and not for Ray's workers")
    if "://" in str(options.get("out")):
        raise InputError(f"out is {options['out']}: give a folder that every worker has mounted")
    what = AnswerOptions(
        size=size,
        max_drop=max_drop,
        confidence=confidence,
        check_share=check_share,
        embeddings_url=embeddings_url,
    )
    given = BatchPlan.load(Path(plan)) if plan else None
    head = _first_rows(dataset)
    sample = _detect(head, Flags(run, read, prompt), given)
    work = run_sync(_Work.prepare(model, run, what, sample, given), Interruption())
    # As a task, since only the workers need have the keys.
    if work.journals.is_dir() and ray.get(_has_changed.remote(work, head)):
        work = replace(work, journals=new_journals(work.journals.parent))
    # Ray repeats whole blocks when a worker dies, so they are cut down to a batch.
    return dataset.repartition(target_num_rows_per_block=batch_size).map_batches(
        _Worker,
        fn_constructor_args=(work,),
        batch_size=batch_size,
        batch_format="pyarrow",
        compute=ActorPoolStrategy(size=workers),
        # A worker mostly waits. Any share of a processor could leave none whole for reading.
        num_cpus=0,
    )


def _first_rows(dataset: Any) -> list[dict[str, Any]]:
    if not hasattr(dataset, "map_batches"):
        raise InputError(f"expected a Ray Data dataset, not {type(dataset).__name__}")
    head = dataset.limit(ROWS_TO_DETECT).iter_batches(batch_format="pyarrow")
    return [row for table in head for row in table.to_pylist()]


def _detect(head: list[dict[str, Any]], flags: Flags, plan: BatchPlan | None) -> TaskSet:
    """Settles the columns and kinds once, so that all blocks are read alike."""
    sample = flags.source(head, _log.info, one_per_row=True)
    if plan:
        sample = run_sync(match_tasks(plan, sample, _log.warning), Interruption())
    rows = zip(sample, sample.rows(), strict=True)
    return sample.with_rows([next(row for task, row in rows if not task.is_empty)])


@dataclass(frozen=True)
class _Work:
    """What a worker needs. Each has a copy, so its watch on the plan lasts from block to block."""

    model: AnyModel
    run: RunOptions
    options: AnswerOptions
    sample: TaskSet
    name: str
    plan: BatchPlan
    limits: Limits
    journals: Path

    @classmethod
    async def prepare(
        cls,
        model: AnyModel,
        run: RunOptions,
        options: AnswerOptions,
        sample: TaskSet,
        plan: BatchPlan | None,
    ) -> "_Work":
        """Settles the plan and the limits, so that a fault is raised here and in no worker."""
        with closing(Store(None)) as store:
            watch, tasks = Watch(notify=_log.warning), sample.with_rows([])
            async with open_session(model, run, tasks, watch, Purpose("answer"), store) as session:
                if plan:
                    require_cheaper(plan.routes, None)
                    plan = checked_plan(plan, sample, options, session)
                followed = plan or unmeasured_plan(sample, options, session)
                limits = limits_of(followed, options, sample, len(sample), session)
                plan = followed or empty_plan(session, options).at_size(options.size or 1)
        # Rows that were batched under one plan, size or budget are not taken over by another.
        name = digest_of(plan.as_read or plan.to_json())[:12]
        folder = run.folder("ray", session.runner.model.name).resolve()
        return cls(model, run, options, sample, name, plan, limits, latest_journals(folder))

    def open_store(self) -> Store:
        try:
            return JournalStore(self.journals)
        except InputError as error:
            if self.run.out:
                raise
            _log.warning("Answers are not kept for a restart, so give a shared `out`: %s", error)
            return Store(None)

    @asynccontextmanager
    async def _engine(
        self, session: Session, tasks: TaskSet, watch: Watch
    ) -> AsyncIterator[Engine]:
        async with (
            open_routes(session, self.options, watch, self.plan.routes) as routes,
            open_encoder(self.plan.features, self.options, session, watch) as encode,
        ):
            limits = replace(self.limits, block=digest_of([digest(task) for task in tasks])[:12])
            order = order_of(tasks, limits, session)
            sorter = ByPlan(self.plan, encode, session.template)
            yield await Engine.open(StoredRows(self.name, session), routes, order, sorter, limits)

    async def has_changed(self, head: list[dict[str, Any]], store: JournalStore) -> bool:
        """Checks the stored answers of the first rows against the model, as any job does."""
        tasks, watch = self.sample.with_rows(head), Watch(notify=_log.warning)
        store.catch_up_as_earlier_run()
        async with open_session(
            self.model, self.run, tasks, watch, Purpose("answer"), store
        ) as session:
            runs = Generations(session.runner, "answer", asks_anew=False, keeps_generation=False)
            reuse = Reuse(session.runner, runs, session.reader, watch.notify)
            if len(head) == ROWS_TO_DETECT:  # The later rows may be stored or new.
                reuse.note_unsampled()
                reuse.note_new()
            async with self._engine(replace(session, reuse=reuse), tasks, watch) as engine:
                await engine.check_stored(tasks)
            if session.runner.stopped:
                raise session.runner.stopped
        return store.oldest > 0

    async def answer(
        self, rows: list[dict[str, Any]], store: Store, watch: Watch
    ) -> list[AnswerLine]:
        tasks = self.sample.with_rows(rows)
        async with (
            open_session(self.model, self.run, tasks, watch, Purpose("answer"), store) as session,
            self._engine(session, tasks, watch) as engine,
        ):
            await engine.answer()
            lines = [answer_line(task, row) async for task, _, row in engine.stream.final(tasks)]
            if session.runner.stopped:
                raise session.runner.stopped
        # To refuse an empty question this late would lose all that the job has paid for.
        for line in lines:
            if line["status"] == "skipped" and not tasks.spec.pass_empty:
                line |= {"status": "failed", "size": 1}
        if failed := sum(line["status"] == "failed" for line in lines):
            watch.notify(f"{failed:,} rows have no answer: a call failed, or a question is empty.")
        return lines


@ray.remote(num_cpus=0)
def _has_changed(work: _Work, head: list[dict[str, Any]]) -> bool:
    with closing(work.open_store()) as store:
        if not isinstance(store, JournalStore):
            return False
        return run_sync(work.has_changed(head, store), Interruption())


class _Worker:
    """Answers a block at a time. Only a schema's fields are added, so that all blocks agree."""

    def __init__(self, work: _Work) -> None:
        self._work, self._added = work, AnswerColumns(work.sample, ())
        self._store = work.open_store()
        known = (work.sample.spec.schema or {}).get("properties", {})
        fields = [
            str(each.get("type")) if type(each) is dict else ""
            for each in map(known.get, self._added.fields)
        ]
        parts = ["integer" if part == "size" else "" for part in self._added.parts]
        self._types = [*parts, *fields]

    def __call__(self, table: Any) -> Any:
        if isinstance(self._store, JournalStore):
            self._store.catch_up()
        watch = Watch(notify=_log.warning)
        answering = self._work.answer(table.to_pylist(), self._store, watch)
        rows = list(map(self._added.cells, run_sync(answering, watch.interruption)))
        for at, (name, kind) in enumerate(zip(self._added.names, self._types, strict=True)):
            table = table.append_column(name, _column([row[at] for row in rows], kind))
        return table


def _column(cells: list[Any], kind: str) -> Any:
    """The cells as an Arrow array. Lists and objects become JSON text."""
    if kind in _TYPES:
        convert, arrow_type = _TYPES[kind]
        return pyarrow.array(
            [None if cell is None else convert(cell) for cell in cells], arrow_type
        )
    texts = [cell if isinstance(cell, str | None) else as_json(cell) for cell in cells]
    return pyarrow.array(texts, pyarrow.string())

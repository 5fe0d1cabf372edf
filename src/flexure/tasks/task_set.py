"""Checks a whole source once, and then streams its tasks as often as they are wanted."""

import hashlib
import heapq
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from flexure.core import (
    WHOLE_KINDS,
    InputError,
    Kind,
    Message,
    Notify,
    RowNumber,
    Task,
    shown,
    silent,
)
from flexure.core.files import require_writable
from flexure.core.variables import literal_but
from flexure.outputs import output_of
from flexure.outputs.tools import require_arguments, tools_named
from flexure.tasks.brief import PromptSpec, read_labels
from flexure.tasks.cells import MISSING, plain_cells
from flexure.tasks.columns import Columns, find_variable, with_paths
from flexure.tasks.conventions import Conventions, conventions_of_line
from flexure.tasks.episodes import Seen
from flexure.tasks.files import read_file
from flexure.tasks.importers import imported
from flexure.tasks.notices import advice, summary
from flexure.tasks.options import ReadOptions
from flexure.tasks.rows import RowReader, UnreadableEpisode, is_printed_step
from flexure.tasks.scan import scan_rows
from flexure.tasks.sources import SOURCES
from flexure.tasks.table import Row, Table, read_memory

_DETECT, _NO_PROMPT = ReadOptions(), PromptSpec()
_LINE_COLUMNS = Columns(
    question="question",
    answer="answer",
    choices=("choices",),
    id="id",
    context="context",
    kind="kind",
)


def read_tasks(
    source: str | os.PathLike[str] | Iterable[Any],
    options: ReadOptions = _DETECT,
    notify: Notify = silent,
    spec: PromptSpec = _NO_PROMPT,
    *,
    one_per_row: bool = False,
) -> "TaskSet":
    """Reads a file, a named source, a frame, a dataset, or any mappings, questions or tasks.

    Every row is checked before this returns; what was detected is told to `notify`. A recorded
    episode with tool calls is a task at each assistant turn, unless there must be `one_per_row`.
    """
    name, table = _open(source, options, spec, notify)
    table = with_paths(imported(table, options, spec), options)
    if not (head := table.head()):
        raise InputError(f"{table.label} holds no tasks")
    defaults = {flag: value for flag, value in table.defaults.items() if not getattr(options, flag)}
    if table.prompt is not None and not spec.has_prompt:
        spec = replace(spec, turns=table.prompt, has_prompt=True)
    scan = scan_rows(table, head, replace(options, **defaults), spec, one_per_row)
    reader, survey = scan.reader, scan.survey
    if not survey.size:
        raise InputError(f"{table.label}: every row is empty")
    conventions, findings = survey.decide(prefer_letters=reader.columns.kind is not None)
    if scan.id_fault:
        reader = replace(reader, columns=replace(reader.columns, id=None))
    reader = replace(reader, inferred_tools=scan.undefined.tools())
    is_printed = reader.kind == "tool" and not spec.for_agent and all(map(is_printed_step, head))
    tasks = TaskSet(
        name=name,
        columns=tuple(map(str, scan.source_names)),
        referenced=survey.referenced,
        spec=spec,
        path=table.path,
        is_trace=reader.asks_each_turn or (is_printed and not one_per_row),
        _names=scan.names,
        _size=survey.size + scan.empty,
        _empty=scan.empty,
        _table=table,
        _reader=reader,
        _conventions=conventions,
    )
    if spec.for_agent:
        tasks = replace(tasks, _counted_tools=tools_named(tasks))
    if spec.compared:
        require_arguments(spec.compared, tasks.without_empty())
    notify(f"{table.label}: {'; '.join([*summary(reader, len(tasks)), *findings])}")
    if notes := list(advice(scan, head, tasks.without_empty())):
        notify(f"{table.label}: {'; '.join(notes)}")
    return tasks


def _open(source: Any, options: ReadOptions, spec: PromptSpec, notify: Notify) -> tuple[str, Table]:
    """Returns the source's short name and its rows."""
    if not isinstance(source, str | os.PathLike):
        return "tasks", read_memory(source)
    path = _expanded(source)
    if (name := str(path).lower()) in SOURCES and not path.is_file():
        return name, replace(read_memory(SOURCES[name](notify)), label=name)
    # The header of a table is known by a column that the prompt names.
    if spec.variables and not options.question_column:
        options = replace(options, question_column=spec.variables[0].partition(".")[0])
    stem = Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem
    return stem, read_file(path, options)


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskSet:
    """Tasks that are read anew on each iteration, so that a file of any length takes no memory.

    `columns` are the source's own, and `referenced` counts the tasks that have a reference.
    With `is_trace`, the tasks are the steps of recorded episodes.
    """

    name: str
    columns: tuple[str, ...]
    referenced: int
    spec: PromptSpec
    path: Path | None = None
    is_trace: bool = False
    _names: tuple[str, ...] = field(repr=False)
    _size: int = field(repr=False)
    _empty: int = field(repr=False)
    _keeps_empty: bool = field(default=True, repr=False)
    _counted_tools: tuple[str, ...] = field(default=(), repr=False)
    _table: Table = field(repr=False)
    _reader: RowReader = field(repr=False)
    _conventions: Conventions = field(repr=False)

    def __len__(self) -> int:
        return self._size - (0 if self._keeps_empty else self._empty)

    def __iter__(self) -> Iterator[Task]:
        seen, counted = Seen(), self._counted_tools
        for count, (number, _, row) in enumerate(self._table.converted(), 1):
            try:
                for draft in self._reader.drafts(row, seen, RowNumber(count)):
                    task = self._conventions.task(draft, RowNumber(count))
                    if self._keeps_empty or not task.is_empty:
                        yield replace(task, counted_tools=counted) if counted else task
            except UnreadableEpisode:
                continue  # `read_tasks` has named it.
            except InputError as error:
                raise self._table.fault(number, error) from None

    @property
    def is_bare(self) -> bool:
        """Whether the rows are questions with short answers, and no prompt or conversation."""
        return self._reader.is_bare

    @property
    def system(self) -> str | None:
        """The system prompt as a template, in which only columns are variables."""
        return self.spec.system and literal_but(self.spec.system, self._reader.variables)

    @property
    def question_column(self) -> str | None:
        return self._reader.columns.question

    @property
    def answer_column(self) -> str | None:
        return self._reader.columns.answer

    def without_empty(self) -> "TaskSet":
        return replace(self, _keeps_empty=False)

    def assuming(self, kind: Kind) -> "TaskSet":
        """Returns the tasks with this kind, if no reference or flag has settled another."""
        is_settled = self.referenced or self._reader.kind or (kind in WHOLE_KINDS)
        if is_settled or kind == self._conventions.kind:
            return self
        return replace(self, _conventions=replace(self._conventions, kind=kind))

    def variable(self, name: str) -> Callable[[Task], str] | None:
        """Returns a function that gives a task's `{{name}}`, or None if that is no column."""
        columns = self._reader.columns
        getters: dict[str | None, Callable[[Task], str]] = {
            columns.question or "question": lambda task: task.question,
            columns.answer or "answer": lambda task: " | ".join(task.answers),
            columns.context: lambda task: task.context or "",
            columns.id: lambda task: task.id,
        }
        if name in self._reader.variables:
            return lambda task: task.values.get(name, "")
        found = find_variable(name, self._names)
        if not found:
            return getters.get(name)
        if found.column in getters and not found.path:
            return getters[found.column]
        if found.column in columns.choices:
            return lambda task: "\n".join(task.choices)

        def text(task: Task) -> str:
            cells = {**task.metadata, "metadata": task.metadata}
            cells[columns.answer or ""] = task.answers[0] if task.answers else None
            return "" if found.value(cells) is MISSING else found.text(cells)

        return text

    def protect_from(self, *outputs: Path | None) -> None:
        """Refuses, before any call is paid for, a file that is unwritable or holds the tasks."""
        protect_tasks(self.path, *outputs)

    def with_rows(self, rows: Sequence[Row]) -> "TaskSet":
        """Returns the tasks of other rows, read with the columns and kinds of these."""
        table = replace(read_memory(rows), convert=self._table.convert)
        return replace(self, _table=table, _size=len(rows))

    def lines_of(self, tasks: Sequence[Task]) -> Iterator[Mapping[str, Any]]:
        """Yields lines for a file that reads as these tasks do, under the same prompt.

        Each row must be one task. A prompt may name any column, so its rows keep them all.
        """
        if self.is_bare:
            yield from (task.to_line() for task in tasks)
            return
        wanted = {task.id for task in tasks}
        rows = zip(replace(self, _keeps_empty=True), self._table.converted(), strict=True)
        for task, (_, _, row) in rows:
            if task.id in wanted:
                numbered = {} if self._reader.columns.id else {"id": task.id}
                yield numbered | plain_cells(row)

    def rows(self) -> Iterator[Mapping[str, Any]]:
        """Yields each of the source's own rows, with a cell for every one of `columns`."""
        blank = dict.fromkeys(self.columns)
        for _, row in (self._table.written or self._table.records)():
            yield blank | {str(name): value for name, value in row.items()}


def protect_tasks(source: object, *outputs: str | os.PathLike[str] | None) -> None:
    """Refuses an output that is unwritable, or that is the file which the source is or names."""
    given = source.path if isinstance(source, TaskSet) else source
    path = _expanded(given) if isinstance(given, str | os.PathLike) else None
    for output in (Path(each) for each in outputs if each):
        require_writable(output)
        with suppress(OSError):  # Either may not exist.
            if path and output.samefile(path):
                raise InputError(f"writing {output} would overwrite the tasks: choose another name")


def _expanded(source: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises on ~nobody)


def sample_tasks(tasks: Iterable[Task], limit: int | None, seed: int) -> list[Task]:
    """Draws up to `limit` tasks, in input order, holding no more than that in memory.

    A task's rank depends only on the seed and on what it asks. So a larger limit keeps the tasks
    of a smaller one, and the replies already paid for stay useful when a file grows or is sorted.
    """
    if limit is None:
        return list(tasks)
    if limit < 1:
        raise InputError(f"--limit must be at least 1, not {limit}")

    def rank(numbered: tuple[int, Task]) -> bytes:
        task = numbered[1]
        content = "\0".join((str(seed), task.question, task.context or "", *task.choices))
        if task.episode:
            content += f"{task.answers}{len(task.messages)}"
        content += "".join([*task.values.values(), *(turn.content for turn in _telling(task))])
        return hashlib.blake2b(content.encode(errors="replace"), digest_size=8).digest()

    return [task for _, task in sorted(heapq.nsmallest(limit, enumerate(tasks), key=rank))]


def _telling(task: Task) -> Sequence[Message]:
    """Returns the turns that tell a task from others. A step's whole history would be slow."""
    turns = task.messages
    return (*turns[:2], *turns[-2:]) if task.episode and len(turns) > 4 else turns


def task_from_line(
    line: Mapping[str, Any], default_id: str = "1", kind: Kind | None = None
) -> Task:
    """Reads what `Task.to_line` writes. Any key may be absent; `kind` overrides the line's own."""
    if not isinstance(line, Mapping):
        raise InputError(f"a task must be an object, not {shown(line)}")
    if (kind or line.get("kind")) == "label":
        return _label_task(line, default_id)
    known = {key: line[key] for key in line if key == "metadata" or key in _LINE_COLUMNS.used}
    draft = RowReader(columns=_LINE_COLUMNS, kind=kind).draft(plain_cells(known))
    return conventions_of_line(draft).task(draft, default_id)


def _label_task(line: Mapping[str, Any], default_id: str) -> Task:
    if not line.get("labels"):
        raise InputError('a task of the kind label needs its "labels"')
    bare = task_from_line({**line, "answer": None}, default_id, "text")
    task = replace(bare, kind="label", labels=read_labels(line["labels"]))
    if (answer := line.get("answer")) is None:
        return task
    return replace(task, answers=output_of(task).references(task, answer, False))

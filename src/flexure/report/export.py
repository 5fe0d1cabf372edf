"""The user's own table again, with the answers beside it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flexure.core import InputError, Notify
from flexure.report.spreadsheet import looks_like_formula, write_csv, write_xlsx
from flexure.tasks import TaskSet

WRITERS = {".csv": write_csv, ".xlsx": write_xlsx}
MOST_XLSX_ROWS = 1_048_575
ADDED = ("answer", "status", "size")


def check_export(path: Path, source: TaskSet) -> None:
    """Before any call is paid for."""
    if path.suffix.lower() not in WRITERS:
        raise InputError(f"--export must end in .csv or .xlsx, not {path.name}")
    if path.suffix.lower() == ".xlsx" and len(source) > MOST_XLSX_ROWS:
        raise InputError(f"a sheet holds {MOST_XLSX_ROWS:,} rows: export to .csv instead")
    source.protect_from(path)


def export_answers(path: Path, source: TaskSet, answers: Path, notify: Notify) -> None:
    taken, prefix = {name.lower() for name in source.columns}, ""
    while taken.intersection(prefix + name for name in ADDED):
        prefix += "model_"
    header = [*source.columns, *(prefix + name for name in ADDED)]
    guarded = 0

    def counted() -> Iterator[list[Any]]:
        nonlocal guarded
        for row in _rows(source, answers):
            guarded += sum(map(looks_like_formula, row))
            yield row

    WRITERS[path.suffix.lower()](path, header, counted())
    if guarded and path.suffix.lower() == ".csv":
        notify(f"{guarded:,} cells of {path} got a leading ' to keep them text; .xlsx needs none.")


def read_answers(path: Path) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        yield from map(json.loads, file)


def _rows(source: TaskSet, answers: Path) -> Iterator[list[Any]]:
    # Matched by id, since --limit answers only some of the rows.
    rows = zip(source, source.rows(), strict=True)
    for line in read_answers(answers):
        cells = next(cells for task, cells in rows if task.id == line["id"])
        yield [*(cells.get(name) for name in source.columns), *(line[name] for name in ADDED)]

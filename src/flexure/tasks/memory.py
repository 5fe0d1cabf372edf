"""Rows that are already in memory: any iterable, a data frame or a Hugging Face dataset."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from flexure.core import InputError, Task
from flexure.tasks.cells import shown
from flexure.tasks.table import Record, Row, Table

_LABEL = "tasks"


def read_memory(source: Any) -> Table:
    if hasattr(source, "itertuples"):
        return _frame(source)
    if isinstance(source, Mapping):
        raise InputError(
            f"expected rows, not a mapping with the keys {shown(list(source))}; "
            "pass a list of rows, or one split of a dataset"
        )
    if isinstance(source, bytes) or not (
        isinstance(source, Iterable) or hasattr(source, "column_names")
    ):
        raise InputError(f"cannot read tasks from {shown(source)}; pass a path or a list of rows")
    # A dataset lives on disk and never changes; anything else may run dry or be edited.
    stored = hasattr(source, "column_names") and hasattr(source, "__len__")
    items = source if stored else list(source)

    def records() -> Iterator[Record]:
        for number, item in enumerate(items, 1):
            yield number, as_row(item, _LABEL, "row", number)

    return Table(label=_LABEL, records=records)


def as_row(item: object, label: object, unit: str, number: int) -> Row:
    if isinstance(item, dict | Mapping):
        return item
    if isinstance(item, str):
        return {"question": item}
    if isinstance(item, Task):
        return item.to_line()
    cause = f"expected named fields or the text of a question, not {shown(item)}"
    raise InputError(f"{label}, {unit} {number}: {cause}")


def _frame(frame: Any) -> Table:
    names = [str(name) for name in frame.columns]
    if len(set(names)) < len(names):
        raise InputError(f"{_LABEL}: two columns have the same name, in {shown(names)}")
    # pandas has several kinds of missing value; this makes None of them all.
    cells = frame.astype(object).where(frame.notna(), None)

    def records() -> Iterator[Record]:
        for number, values in enumerate(cells.itertuples(index=False, name=None), 1):
            yield number, dict(zip(names, values, strict=True))

    return Table(label=_LABEL, records=records, flat=True)

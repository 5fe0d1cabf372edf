"""Finds the header in rows of cells, for delimited files and spreadsheets alike."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from flexure.core import InputError, shown
from flexure.tasks.columns import header_score
from flexure.tasks.options import ReadOptions
from flexure.tasks.table import HEAD_ROWS, Record, Table

# The cells of a row that is not blank, with the row's number.
GridRow = tuple[int, Sequence[object]]

_TITLE_ROWS = 30
_STROKE = re.compile(r"[:+]?[-=][-=:+]*")


class HeaderRow(NamedTuple):
    """The better of two headers is the greater. `place` counts the filled rows above it."""

    score: int
    width: int
    place: int


def filled_cells(cells: Sequence[object]) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def is_rule(cells: Sequence[object], shortest: int = 3) -> bool:
    """Whether the row is only a line that was drawn across the table."""
    texts = [text for cell in cells if (text := str(cell).strip())]
    return bool(texts) and all(len(each) >= shortest and _STROKE.fullmatch(each) for each in texts)


def find_header(head: Sequence[GridRow], options: ReadOptions) -> HeaderRow:
    """The first row with two known names, else the widest with one, else the first row."""
    best = HeaderRow(0, filled_cells(head[0][1]) if head else 0, 0)
    if options.no_header:
        return best
    widest = 0
    for place, (_, cells) in enumerate(head[:_TITLE_ROWS]):
        score, width = header_score(cells, options), filled_cells(cells)
        # Under a row just as wide, a lone A or B is more likely an answer than a column's name.
        words = cells if width > widest else [cell for cell in cells if len(str(cell).strip()) > 1]
        if score > 1 and (header_score(words, options) > 1 or len(words) < width / 2):
            return HeaderRow(score, width, place)
        # One known word under a row that is just as wide is data, not a header under a title.
        if score and (width > widest or (widest == 1 and not best.score)):
            best = HeaderRow(score, width, place)
        widest = max(widest, width)
    if not best.score and widest > 1:
        place = next(place for place, (_, cells) in enumerate(head) if filled_cells(cells) > 1)
        return HeaderRow(0, filled_cells(head[place][1]), place)
    return best


def grid_table(
    label: str,
    lines: Callable[[], Iterator[GridRow]],
    options: ReadOptions,
    notes: tuple[str, ...],
    delimiter: str | None = None,
) -> Table:
    head = list(islice(lines(), HEAD_ROWS))
    if not head:
        raise InputError(f"{label} is empty")
    if options.no_header:
        return _numbered(label, lines, head, notes, delimiter)
    place = find_header(head, options).place
    start, header = head[place]
    rules = [number for number, cells in head[place + 1 : place + 2] if is_rule(cells)]
    notes += tuple(f"row {number} only underlines the header, and is skipped" for number in rules)
    above = place + 1 + len(rules)
    body = [cells for _, cells in head[above:]]
    names = _column_names(header, body, f"{label}, row {start}")
    unnamed = [index for index in range(len(header)) if index not in names]
    # Some programs end every row but the header with a delimiter, or only the header.
    widths = {len(header), max(names) + 1} if unnamed else {len(header)}
    if len(body) > 1 and all(cells[len(header) :] == [""] for cells in body):
        widths.add(len(header) + 1)
        unnamed.append(len(header))

    def records() -> Iterator[Record]:
        for number, cells in islice(lines(), above, None):
            if len(cells) not in widths:
                raise table.fault(number, _ragged(cells, len(header), "the header", delimiter))
            if cells == header:
                raise table.fault(number, "repeats the header; remove it")
            row = {name: cells[index] for index, name in names.items()}
            for index in unnamed:
                if filled_cells(cells[index : index + 1]):
                    row[f"column {index + 1}"] = cells[index]
            yield number, row

    notes += tuple(_doubts(names.values(), start, place, options))
    table = Table(label=label, records=records, flat=True, delimiter=delimiter, notes=notes)
    return table


def _doubts(names: Iterable[str], start: int, place: int, options: ReadOptions) -> Iterator[str]:
    sentences = [name for name in names if name.endswith(("?", ".")) and len(name.split()) > 2]
    if place:
        yield f"header on row {start}, below a title (--no-header if all rows are data)"
    elif unnamed := [name for name in sentences if name not in options.named_columns]:
        yield f"row {start} is the header, though it has {shown(unnamed[0])} (--no-header)"


def _numbered(
    label: str,
    lines: Callable[[], Iterator[GridRow]],
    head: Sequence[GridRow],
    notes: tuple[str, ...],
    delimiter: str | None,
) -> Table:
    (start, first), *rest = head
    if filled_cells(first) == 1 and rest and all(filled_cells(cells) > 1 for _, cells in rest):
        notes += (f"row {start} was read as a task too; remove it if it is a title",)
    width = len(first)
    names = [str(number) for number in range(1, width + 1)]
    hint = f", or remove {shown(first[0])} if it is a title" if width == 1 else ""

    def records() -> Iterator[Record]:
        for number, cells in lines():
            if len(cells) != width:
                raise table.fault(number, _ragged(cells, width, "the first", delimiter) + hint)
            yield number, dict(zip(names, cells, strict=True))

    table = Table(
        label=label,
        records=records,
        flat=True,
        delimiter=delimiter,
        notes=notes,
        roles={"question_column": "1"},
    )
    return table


def _column_names(
    header: Sequence[object], body: Sequence[Sequence[object]], where: str
) -> dict[int, str]:
    """Names by position. A column with neither a name nor a value is only a margin."""
    names = {
        index: str(cell).strip() or f"column {index + 1}"
        for index, cell in enumerate(header)
        if str(cell).strip() or any(filled_cells(cells[index : index + 1]) for cells in body)
    }
    name, times = Counter(names.values()).most_common(1)[0]
    if times > 1:
        raise InputError(f"{where}: the header names {shown(name)} {times} times; rename one")
    return names


def _ragged(cells: Sequence[object], expected: int, model: str, delimiter: str | None) -> str:
    found = f"1 field ({shown(cells[0])})" if len(cells) == 1 else f"{len(cells)} fields"
    cause = f"has {found} where {model} has {expected}"
    if len(cells) > expected:
        return f"{cause}; put double quotes around text that holds {delimiter!r} (--delimiter)"
    return f"{cause}; the row is cut short, or a field with a line break lacks its quotes"

"""Spreadsheets."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from flexure.core import InputError
from flexure.tasks.grid import GridRow, filled_cells, find_header, grid_table
from flexure.tasks.options import ReadOptions
from flexure.tasks.table import Table
from flexure.tasks.text_file import MAX_UNPACKED_BYTES

# A sheet is loaded as a full rectangle, so one stray cell in a far corner can exhaust memory.
MAX_CELLS = 100_000_000

_EXTENT = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def read_workbook(path: Path, options: ReadOptions) -> Table:
    """The named sheet, or else the first visible one with the most convincing header."""
    try:
        _check_size(path)
        sheets = dict(_sheets(path, options.sheet))
    except (InputError, OSError):
        raise
    except Exception as error:
        raise InputError(f"{path} is not a readable spreadsheet: {error}") from None
    scores = {name: find_header(lines, options).score for name, lines in sheets.items() if lines}
    if not scores:
        raise InputError(f"{path} is empty")
    name = max(scores, key=lambda each: min(scores[each], 2))
    others = ", ".join(repr(each) for each in scores if each != name)
    notes = (f"read this sheet and not {others} (--sheet)",) if others else ()
    lines = sheets[name]
    return grid_table(f"{path}, sheet {name!r}", lambda: iter(lines), options, notes)


def _sheets(path: Path, wanted: str | None) -> Iterator[tuple[str, list[GridRow]]]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if wanted is None:
            names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        else:
            names = [each.name for each in sheets if each.name.casefold() == wanted.casefold()]
            if not names:
                listed = ", ".join(repr(each.name) for each in sheets)
                raise InputError(f"{path}: --sheet: there is no sheet {wanted!r} (found {listed})")
        for name in names:
            rows = enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), 1)
            yield (
                name,
                [(number, list(map(_whole, row))) for number, row in rows if filled_cells(row)],
            )


def _whole(cell: object) -> object:
    """A spreadsheet stores 5 as 5.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _check_size(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(each.file_size for each in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{path} unpacks to more than the limit of 1 GiB; save it as CSV")
        for name in archive.namelist():
            with archive.open(name) as part:
                extent = _EXTENT.search(part.read(4096))
            if extent and _column_number(extent[1]) * int(extent[2]) > MAX_CELLS:
                raise InputError(
                    f"{path} has a sheet that reaches cell {(extent[1] + extent[2]).decode()}, "
                    f"past the limit of {MAX_CELLS:,} cells; delete stray cells or save it as CSV"
                )


def _column_number(letters: bytes) -> int:
    return sum((code - 64) * int(26**power) for power, code in enumerate(reversed(letters)))

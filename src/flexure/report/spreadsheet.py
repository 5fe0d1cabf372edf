"""Tables for spreadsheets, in which text never becomes a formula."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from datetime import date
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

from flexure.core.files import replacing

LONGEST_CELL = 32_767
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_NUMBER = re.compile(r"[+-]?\d+(?:[.,]\d+)*(?:[eE][+-]?\d+)?%?")
_NESTED = (list, tuple, dict)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """With a byte-order mark, without which Excel misreads UTF-8."""
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_inert, row) for row in chain([header], rows))


def write_xlsx(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    options = {
        "constant_memory": True,
        "nan_inf_to_errors": True,
        "remove_timezone": True,
        "default_date_format": "yyyy-mm-dd hh:mm:ss",
    }
    # Zipped in memory, since an archive that meets a full disk raises again as it is collected.
    with replacing(path) as draft:
        try:
            with Workbook(zipped := BytesIO(), options) as book:
                _fill(book.add_worksheet("answers"), chain([header], rows))
        except FileCreateError as error:  # For its temporary files.
            raise error.args[0] from None
        draft.write_bytes(zipped.getbuffer())


def _fill(sheet: Any, rows: Iterable[Sequence[Any]]) -> None:
    for row, values in enumerate(rows):
        for column, value in enumerate(map(_cell, values)):
            # A spreadsheet's numbers hold 15 digits, and would round a long id.
            is_exact = isinstance(value, float | date) or (
                isinstance(value, int) and abs(value) < 1e15
            )
            if is_exact:
                sheet.write(row, column, value)
            elif value is not None:
                sheet.write_string(row, column, str(value).encode(errors="replace").decode())


def _cell(value: Any) -> Any:
    is_nested = isinstance(value, _NESTED)
    return json.dumps(value, ensure_ascii=False, default=str) if is_nested else value


def is_too_long(value: Any) -> bool:
    return isinstance(text := _cell(value), str) and len(text) > LONGEST_CELL


def looks_like_formula(value: Any) -> bool:
    return isinstance(value, str) and bool(_FORMULA.match(value)) and not _NUMBER.fullmatch(value)


def _inert(value: Any) -> Any:
    value = _cell(value)
    if not isinstance(value, str) or value.isalnum():
        return value
    text = _CONTROL.sub("\ufffd", value)
    return f"'{text}" if looks_like_formula(text) else text

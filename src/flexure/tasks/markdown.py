"""Tables drawn with bars and rules, as Markdown and database shells print them."""

import re
from collections.abc import Iterator, Sequence

from flexure.tasks.grid import GridRow, HeaderRow, is_rule
from flexure.tasks.text_file import TextFile

_BAR = re.compile(r"(?<!\\)\|")


def is_drawn(head: Sequence[GridRow], header: HeaderRow) -> bool:
    """Whether these lines, divided at bars, have a rule under their header."""
    rows = [cells for _, cells in head[header.place : header.place + 2]]
    return len(rows) == 2 and len(rows[0]) > 1 and is_rule(rows[1], shortest=1)


def drawn_lines(file: TextFile) -> Iterator[GridRow]:
    """Quotes mean nothing here, and the spaces around a cell are only padding."""
    has_rule = False
    for number, line in enumerate(map(str.strip, file.lines()), 1):
        inner = line[1:].removesuffix("|") if line.startswith("|") else line
        cells = [cell.strip().replace(r"\|", "|") for cell in _BAR.split(inner)]
        # Below the first rule, a dash or two is a cell's value.
        if is_rule(cells, shortest=3 if has_rule else 1):
            has_rule = True
        elif any(cells):
            yield number, cells

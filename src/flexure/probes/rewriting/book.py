"""The rewrites that are settled, kept or not, so that every model is asked the same ones."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from flexure.core import InputError
from flexure.core.files import read_text, write_text
from flexure.formats import first_fault
from flexure.probes.rewriting.rules import distance

REWRITES_FILE = "rewrites.jsonl"


class Rewrite(BaseModel):
    """`rewrite` is None where none was kept, and then `fault` says why."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    condition: str
    original: str
    rewrite: str | None
    fault: str | None = None
    rewriter: str | None = None


@dataclass
class Book:
    """By condition and original text, since two files need not share their ids."""

    lines: dict[tuple[str, str], Rewrite] = field(default_factory=dict)
    # Another model was audited on these, so this one gets no more.
    is_closed: bool = False

    def add(self, lines: Iterable[Rewrite]) -> None:
        """The first line for a text stands."""
        for line in lines:
            self.lines.setdefault((line.condition, line.original), line)


def read_lines(path: Path) -> list[Rewrite]:
    """From the file, or from the run folder that holds it."""
    path, lines = path / REWRITES_FILE if path.is_dir() else path, []
    for number, text in enumerate(read_text(path).split("\n"), 1):
        try:
            lines += [Rewrite.model_validate_json(text)] if text.strip() else []
        except ValidationError as error:
            raise InputError(f"{path}, line {number}: {first_fault(error)}") from None
    return lines


def write_lines(path: Path, lines: Iterable[Rewrite]) -> None:
    ordered = sorted(lines, key=lambda line: line.condition)
    texts = (json.dumps(line.model_dump(), ensure_ascii=False) for line in ordered)
    write_text(path, "".join(f"{text}\n" for text in texts))


def count_lines(lines: Iterable[Rewrite]) -> dict[str, Any]:
    """The summary's section, by condition."""
    grouped = defaultdict(list)
    for line in lines:
        grouped[line.condition].append(line)
    section = {}
    for condition, own in sorted(grouped.items()):
        distances = [distance(line.original, line.rewrite) for line in own if line.rewrite]
        faults = Counter(line.fault or "it was struck out" for line in own if not line.rewrite)
        section[condition] = {
            "texts": len(own),
            "kept": len(distances),
            "distance": median(distances) if distances else None,
            "faults": dict(faults.most_common()),
        }
    return section

"""Tasks as rows of unit length for the predictor, and whether a row is like those it has seen."""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any
from zlib import crc32

import numpy as np
from scipy import sparse

from flexure.batching.measuring import Floats
from flexure.core import Task
from flexure.prompts import state_task

# A sparse array of hashed n-grams, or a dense one of embeddings.
Matrix = Any
Encoder = Callable[[Sequence[Task]], Awaitable[Matrix]]

BUCKETS = 2**20
LONGEST_TEXT = 2000
_TOKEN = re.compile(r"[\u3040-\u9fff]|\w+|[^\w\s]")
_ZEROS = str.maketrans("123456789", "0" * 9)


async def hashed_ngrams(tasks: Sequence[Task]) -> Matrix:
    """Words, pairs of words and length. Stored plans depend on these exact features."""
    rows = [_buckets(task) for task in tasks]
    lengths = np.array([len(row) for row in rows], dtype=np.intp)
    columns = np.fromiter((bucket for row in rows for bucket in row), np.intp)
    layout = np.repeat(lengths**-0.5, lengths), columns, np.concatenate([[0], lengths.cumsum()])
    return sparse.csr_array(layout, shape=(len(rows), BUCKETS))


def _buckets(task: Task) -> set[int]:
    text = state_task(task)
    doublings = round(2 * math.log2(len(text) + 1))
    if len(text) > LONGEST_TEXT:
        text = f"{text[: LONGEST_TEXT // 2]} {text[-LONGEST_TEXT // 2 :]}"
    # A number's length may matter, but its value would only name the row.
    words = _TOKEN.findall(text.lower().translate(_ZEROS))
    lengths = (f"<{step}" for step in range(doublings - 2, doublings + 1))
    grams = {*words, *map(" ".join, pairwise(words)), *lengths, f"<{task.kind}"}
    return {crc32(gram.encode(errors="replace")) % BUCKETS for gram in grams}


@dataclass(frozen=True, kw_only=True)
class Space:
    """The part of feature space that calibration saw: n-grams met twice, or principal axes.

    A task is familiar when about as much of it lies there as of a held-out calibration task.
    """

    columns: list[int] | None = None
    axes: list[list[float]] | None = None
    least_inside: float = 0.0
    lengths: tuple[float, float] = (0, 0)
    kinds: Sequence[str] = ()

    @classmethod
    def around(cls, tasks: Sequence[Task], rows: Matrix) -> "Space":
        inside = np.empty(len(tasks))
        for fold in range(5):
            held = np.arange(len(tasks)) % 5 == fold
            inside[held] = cls._spanning(rows[~held])._inside(rows[held])
        whole, lengths = cls._spanning(rows), [len(state_task(task)) for task in tasks]
        return cls(
            columns=whole.columns,
            axes=whole.axes,
            least_inside=0.8 * float(np.quantile(inside, 0.02)),
            lengths=(min(lengths) / 2, max(lengths) * 1.5),
            kinds=sorted({task.kind for task in tasks}),
        )

    @classmethod
    def _spanning(cls, rows: Matrix) -> "Space":
        if sparse.issparse(rows):
            columns, counts = np.unique(rows.indices, return_counts=True)
            return cls(columns=columns[counts >= 2].tolist())
        return cls(axes=np.linalg.svd(rows, full_matrices=False)[2][:48].round(4).tolist())

    def project(self, rows: Matrix) -> Matrix:
        if self.axes is not None:
            return rows @ np.array(self.axes).T
        return rows[:, np.array(self.columns, dtype=np.intp)]

    def familiar(self, tasks: Sequence[Task], rows: Matrix) -> list[bool]:
        shortest, longest = self.lengths
        return [
            bool(inside >= self.least_inside)
            and task.kind in self.kinds
            and shortest <= len(state_task(task)) <= longest
            for task, inside in zip(tasks, self._inside(rows), strict=True)
        ]

    def _inside(self, rows: Matrix) -> Floats:
        return np.asarray((self.project(rows) ** 2).sum(axis=1))

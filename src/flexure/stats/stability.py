"""Whether the same tasks suffer on two sides, such as two sizes or two models (arXiv:2610.27190).

A task's drop is mostly noise, which hides a true correlation; and two drops from one baseline
share its noise, which invents one. So each side is measured in two independent passes, sides are
only ever compared across passes, and the result is scaled by how well each side repeats itself.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

# A value for each task, from each of two passes that share no reply.
Passes = tuple[Mapping[str, float], Mapping[str, float]]

FEWEST_TASKS = 20
RESAMPLES = 400


class Stability(NamedTuple):
    """`corrected` is None unless both sides repeat themselves better than chance would."""

    tasks: int
    raw: float | None = None
    reliabilities: tuple[float | None, float | None] = (None, None)
    corrected: float | None = None
    interval: tuple[float, float] | None = None


def corrected_correlation(one: Passes, other: Passes, seed: int = 0) -> Stability:
    """r / sqrt(reliability × reliability), with a 95% bootstrap interval over tasks."""
    tasks = sorted(set(one[0]).intersection(one[1], *other))
    if len(tasks) < FEWEST_TASKS:
        return Stability(len(tasks))

    import numpy as np

    table = np.array([[values[task] for task in tasks] for values in (*one, *other)])
    raw, first, second = _correlations(table)
    found = Stability(len(tasks), _known(raw), (_known(first), _known(second)))
    chance = 2 / math.sqrt(len(tasks))
    if not (first > chance and second > chance):
        return found
    rng = np.random.default_rng(abs(seed))
    picks = (rng.integers(len(tasks), size=len(tasks)) for _ in range(RESAMPLES))
    draws = np.array([_corrected(*_correlations(table[:, pick])) for pick in picks])
    # A resample with no reliability could mean anything, so it counts against both ends.
    low = np.quantile(np.nan_to_num(draws, nan=-1.0), 0.025)
    high = np.quantile(np.nan_to_num(draws, nan=1.0), 0.975)
    return found._replace(
        corrected=_corrected(raw, first, second), interval=(float(low), float(high))
    )


def _correlations(table: Any) -> tuple[float, float, float]:
    """Between the sides across passes, and of each side with itself. NaN where nothing varies."""
    import numpy as np

    with np.errstate(invalid="ignore", divide="ignore"):
        # Less its first value, a constant row is exactly zero, with no rounding to correlate.
        matrix = np.corrcoef(table - table[:, :1])
    return float(matrix[0, 3] + matrix[1, 2]) / 2, float(matrix[0, 1]), float(matrix[2, 3])


def _corrected(raw: float, first: float, second: float) -> float:
    if not (first > 0 and second > 0):
        return math.nan
    return max(-1.0, min(1.0, raw / math.sqrt(first * second)))


def _known(value: float) -> float | None:
    return value if math.isfinite(value) else None

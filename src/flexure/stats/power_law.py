"""How tokens per task shrink as more tasks share a prompt (arXiv:2610.27190)."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Coefficient(NamedTuple):
    value: float
    error: float


def power_law_slope(ratios: Mapping[int, float]) -> float | None:
    """The m of log r = m log k. There is no intercept, since r is 1 for a task alone."""
    points = [(math.log(size), math.log(ratio)) for size, ratio in ratios.items() if ratio > 0]
    spread = math.fsum(x * x for x, _ in points)
    return math.fsum(x * y for x, y in points) / spread if spread else None


def means_from_totals(
    counts: Sequence[Sequence[int]], totals: Sequence[float]
) -> list[Coefficient] | None:
    """The mean cost of each sort of item, from baskets of which only the totals are known.

    `counts[i][j]` is how many items of sort j were in basket i. The errors are HC3, since a basket
    with dearer items also varies more.
    """
    import numpy as np

    design, observed = np.asarray(counts, dtype=float), np.asarray(totals, dtype=float)
    if len(design) == 0 or np.linalg.matrix_rank(design) < design.shape[1]:
        return None
    weights = np.linalg.pinv(design)
    leverage = np.einsum("ij,ji->i", design, weights)
    if leverage.max() > 0.99:  # One basket alone settles a mean, so its error cannot be seen.
        return None
    means = weights @ observed
    errors = np.sqrt(weights**2 @ ((observed - design @ means) / (1 - leverage)) ** 2)
    return [
        Coefficient(float(mean), float(error)) for mean, error in zip(means, errors, strict=True)
    ]

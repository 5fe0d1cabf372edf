"""Worst-case weights over a few variants: DRTO's objectives (arXiv:2604.08577) on error rates."""

import math
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import Literal

Objective = Literal["kl", "chi2", "worst"]


def robust_weights(errors: Sequence[float], objective: Objective, rho: float) -> list[float]:
    """The mix of variants with the most error, among those within `rho` of an even mix."""
    count, worst = len(errors), max(errors)
    on_worst = [(error == worst) / errors.count(worst) for error in errors]
    if objective == "worst" or min(errors) == worst:
        return on_worst
    if objective == "chi2":
        mean, spread = fmean(errors), pstdev(errors)
        # The closed form lets weights go negative, where it is only an upper bound.
        tilted = [max(0.0, 1 + math.sqrt(rho) * (error - mean) / spread) for error in errors]
        return [each / sum(tilted) for each in tilted]
    if math.log(count / errors.count(worst)) <= rho:
        return on_worst

    def tilt(strength: float) -> list[float]:
        raw = [math.exp(strength * (error - worst)) for error in errors]
        return [each / sum(raw) for each in raw]

    low, high = 1e-9, 1e12
    for _ in range(80):  # The divergence rises with the strength.
        middle = math.sqrt(low * high)
        divergence = sum(each * math.log(each * count) for each in tilt(middle) if each)
        low, high = (middle, high) if divergence < rho else (low, middle)
    return tilt(low)

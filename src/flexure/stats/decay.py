"""The law accuracy = p^N for N steps that each succeed with chance p, fitted by likelihood."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from flexure.stats.verdicts import ALPHA

# Half of the 95% point of chi-squared with one degree of freedom.
_REACH = 1.920729
# For each number of steps: how many chains were right, and how many were tried.
Counts = Mapping[int, tuple[int, int]]


class Decay(NamedTuple):
    """The fit leaves out the lengths in `departures`."""

    per_step: float
    interval: tuple[float, float]
    departures: list[int]


def fit_decay(counts: Counts) -> Decay:
    """One stray length drags the fit from the rest, so they are set aside one at a time."""
    kept = dict(counts)
    while len(kept) > 1:
        gains = {steps: _gain_if_freed(kept, steps) for steps in kept}
        # Of two lengths that disagree, nothing says which is astray: take the longer.
        worst = max(kept) if len(kept) == 2 else max(gains, key=gains.__getitem__)
        if math.erfc(math.sqrt(gains[worst])) * len(counts) >= ALPHA:
            break
        del kept[worst]
    best = _likeliest(kept)
    floor = _log_likelihood(kept, best) - _REACH
    low = _bisect(lambda chance: _log_likelihood(kept, chance) < floor, 0.0, best)
    high = _bisect(lambda chance: _log_likelihood(kept, chance) >= floor, best, 1.0)
    return Decay(best, (low, high), sorted(counts.keys() - kept.keys()))


def _gain_if_freed(counts: Counts, steps: int) -> float:
    """The rise in log-likelihood when one length has a p of its own."""
    rest = {other: count for other, count in counts.items() if other != steps}
    own, others, joint = (
        _log_likelihood(part, _likeliest(part)) for part in ({steps: counts[steps]}, rest, counts)
    )
    return max(0.0, own + others - joint)


def _likeliest(counts: Counts) -> float:
    def is_rising(chance: float) -> bool:
        slopes = (
            steps * (right - tried * chance**steps) / (1 - chance**steps)
            for steps, (right, tried) in counts.items()
        )
        return sum(slopes) > 0

    return _bisect(is_rising, 0.0, 1.0)


def _log_likelihood(counts: Counts, chance: float) -> float:
    chance = min(max(chance, 1e-12), 1 - 1e-12)
    return sum(
        right * steps * math.log(chance) + (tried - right) * math.log1p(-(chance**steps))
        for steps, (right, tried) in counts.items()
    )


def _bisect(is_below: Callable[[float], bool], low: float, high: float) -> float:
    for _ in range(34):
        middle = (low + high) / 2
        low, high = (middle, high) if is_below(middle) else (low, middle)
    return round((low + high) / 2, 9)

"""Packs tasks into prompts so that none is in a larger one than it is allowed."""

from collections import defaultdict
from collections.abc import Iterable
from random import Random
from typing import TypeVar

T = TypeVar("T")


def pack(allowed: Iterable[tuple[T, int]], rng: Random) -> list[list[T]]:
    """A tier's last group is filled from the next larger tier only."""
    tiers: dict[int, list[T]] = defaultdict(list)
    for item, size in allowed:
        tiers[size].append(item)
    # Calibration mixed tasks at random, and neighbours in a file are often alike.
    for tier in tiers.values():
        rng.shuffle(tier)
    sizes, groups = sorted(tiers), []
    for size, larger in zip(sizes, [*sizes[1:], None], strict=False):
        tier = tiers[size]
        while len(tier) % size and larger and tiers[larger]:
            tier.append(tiers[larger].pop())
        groups += [tier[start : start + size] for start in range(0, len(tier), size)]
    return [rng.sample(group, len(group)) for group in groups]

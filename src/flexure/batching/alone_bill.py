"""What a job's rows would have cost alone, with the provider's cache working.

Rows that went alone count as they were billed. The others were never asked so: each has a guess,
which is corrected by how the guesses fared on the rows of its way that were checked.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from flexure.batching.group import Route
from flexure.batching.plan import BatchPlan
from flexure.batching.routes import Way
from flexure.batching.row_state import RowState
from flexure.core import Usage

FEWEST_TESTED = 3
# With fewer checks of a size than this, a plan knows its cost better.
ENOUGH_CHECKS = 10


@dataclass
class _Sums:
    """Over one way's unchecked rows, and, weighted to stand for them, over its checked ones.

    Guesses and tests are as if nothing were cached, and the `discount` comes off afterwards.
    """

    rows: int = 0
    spent: float = 0.0
    guessed: float = 0.0
    discount: float = 0.0
    tests: int = 0
    weight: float = 0.0
    tested_guess: float = 0.0
    tested_cost: float = 0.0


@dataclass
class AloneBill:
    """`shared` is how many tokens of a prompt the provider caches, as far as that is known."""

    route: Route
    shared: int = 0
    _known: float = 0.0
    _ways: dict[Way, _Sums] = field(default_factory=lambda: defaultdict(_Sums))
    _kept: Counter[int] = field(default_factory=Counter)

    def note_cache(self, row: RowState) -> None:
        if row.tokens and not row.route:
            self._kept[sum(row.tokens[1:3])] += 1

    def add(self, row: RowState) -> None:
        read, cached, written, _ = row.tokens or (0, 0, 0, 0)
        if row.cost_alone is not None:
            self._known += row.cost_alone
        if not (row.size and row.was_sent) or row.was_lost:
            return
        sums = self._ways[Way(row.sent_by, row.batched_at)]
        if row.is_unchecked:
            kept = min(read, max(cached, self.shared))
            sums.rows += 1
            sums.spent += row.spent
            sums.guessed += row.guess_alone
            sums.discount += self._cost(kept) - self._cost(kept, cached=kept)
            return
        discount = self._cost(read) - self._cost(read, cached, written)
        rate = 0.5 if row.closing_bet is not None else row.check_rate or 0.5
        weight = max(0.02, (1 - rate) / rate)
        sums.tests += 1
        sums.weight += weight
        sums.tested_guess += weight * row.guess_alone
        sums.tested_cost += weight * ((row.cost_alone or 0.0) + discount)

    def _cost(self, read: int, cached: int = 0, written: int = 0) -> float:
        return self.route.cost(
            Usage(input=read, cached=cached, cache_written=written, output=0)
        ).total

    @property
    def seen_shared(self) -> int:
        """The first calls miss the cache, and a few find more in it by luck."""
        seen = 0
        for tokens, count in sorted(self._kept.items()):
            if (seen := seen + count) >= 0.8 * self._kept.total():
                return tokens
        return 0

    def total(self, plan: BatchPlan) -> float:
        return self._known + sum(self._estimate(way, plan) for way in self._ways)

    def _estimate(self, way: Way, plan: BatchPlan) -> float:
        sums = self._ways[way]
        alike = [each for other, each in self._ways.items() if other.route == way.route]
        is_measured = bool(plan.cost_ratios) and not way.route
        if sums.tests >= ENOUGH_CHECKS and not sums.tested_guess:  # As the first release stored.
            return sums.tested_cost / sums.weight * sums.rows
        if sums.tests < ENOUGH_CHECKS and is_measured:
            sizes, ratios = [1 / k for k in [1, *plan.sizes]], [1, *plan.cost_ratios]
            return float(sums.spent / np.interp(1 / way.size, sizes[::-1], ratios[::-1]))
        tested = [sums] if sums.tests >= FEWEST_TESTED else alike
        guessed = sum(each.tested_guess for each in tested)
        if sum(each.tests for each in tested) >= FEWEST_TESTED and guessed:
            correction = sum(each.tested_cost for each in tested) / guessed
            return max(0.0, sums.guessed * correction - sums.discount)
        if way.route and (alone := plan.evidence.get("cost_alone")):
            return float(alone * sums.rows)
        return sums.guessed - sums.discount

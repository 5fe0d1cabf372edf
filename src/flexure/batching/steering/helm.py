"""Gives each row a way to be asked and a chance of being checked, by all that is known so far.

It takes the mix that is expected to end cheapest, counting the checks, and the rows that would be
asked again if the ledger ended above the budget. Costs are in rows asked alone. No I/O.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flexure.batching.features import Floats, Matrix
from flexure.batching.planner.sample import Integers
from flexure.batching.routes import ALONE, Way
from flexure.batching.row_state import RowState
from flexure.batching.steering.costs import Costs
from flexure.batching.steering.families import Families
from flexure.batching.steering.ledger import Ledger
from flexure.batching.steering.risk import Check, Outlook, Risk
from flexure.batching.steering.trials import COUNTS, gains

Mask = NDArray[np.bool_]

# What one row of loss may be worth.
PRICES = np.geomspace(0.05, 400, 36)
RATES = np.linspace(1, 0, 16)
# Five equally likely fates of the bound, widened since what rows lose is itself not known.
LUCK = 1.5 * np.array([-1.28, -0.52, 0.0, 0.52, 1.28])
# Shares of the job's cost: the most that it may stand behind plain calls, and that goes on trials.
OVERDRAFT, TRIALS = 0.025, 0.02
TRUSTED_CHECKS = 30
# In rows: the most for trials that only sharpen a ranking.
FOR_RANKING = 300
# When a trial is chosen: what a row of loss is taken to be worth, and a row's checks to cost.
USUAL_PRICE, UPKEEP = 6, 0.06
# The least share of the job's cost that a whole budget may be spent for.
LEAST_GAIN = 0.04
# A budget, in rows, that any trial can repay; and one at which hope gives way to the mean.
FOR_TRIALS, FOR_CAUTION = 30, 120
# While a loss is in doubt, the unchecked rows may risk this many budgets each.
MOST_DOUBT = 2
# A size beyond the usual must promise to save so many rows, and so much of each.
LARGER_MUST_SAVE = 100, 0.015


class Order(NamedTuple):
    """`growth` and `stake` are what the row may add to the ledger and to the overdraft."""

    way: Way = ALONE
    check_rate: float = 0.0
    growth: float = 0.0
    stake: float = 0.0


class Mix(NamedTuple):
    """For each cell of rows. `way` is a place in `Helm.ways`, or -1 for alone."""

    way: Integers
    rate: Floats
    growth: Floats


class Helm:
    """`view` holds rows that stand for those to come. Sizes above `usual` must be earned."""

    def __init__(
        self,
        guesses: Mapping[Way, float],
        ledger: Ledger,
        view: Matrix,
        rows: int,
        usual: int,
        least_rate: float = 0.0,
    ) -> None:
        self.ways, self.costs, self.ledger, self.view = list(guesses), Costs(guesses), ledger, view
        families = Families(view) if ledger.allowed >= FOR_TRIALS else None
        self.risks = {
            route: Risk([size for each, size in self.ways if each == route], bool(route), families)
            for route in dict.fromkeys(way.route for way in self.ways)
        }
        self.rows = self.left = rows
        # What turns a check's loss into lost accuracy.
        self.scale = 1.0
        self.drifts: list[float] = []
        self._sizes = np.array([way.size for way in self.ways])
        self._routes = np.array([way.route for way in self.ways])
        self._is_usual, self._least_rate = self._sizes <= usual, least_rate
        self._growth_out = self._stake_out = self._tried = 0.0
        self._dealt: Counter[Way] = Counter()
        self._rng = np.random.default_rng(rows)

    def choose(self, rows: Matrix, may_share: Sequence[bool]) -> list[Order]:
        self.update()
        outlook, cells, shares = self.outlook(rows)
        ratios, second = self.costs.ratios(), self.costs.second_calls
        # What few checks stand behind may still be lost.
        trust = min(1.0, self.ledger.checks / TRUSTED_CHECKS)
        room = OVERDRAFT * self.rows + min(self.saved, self.saved * trust)
        is_open = self._open_ways(outlook, ratios) & (self._sizes * (ratios + second / 2) <= room)
        choice = self._best(outlook, shares, np.where(is_open, ratios, 2.0))
        if self.ledger.allowed < FOR_TRIALS:
            to_try = self._trials_on_hope(outlook, choice.way, cells, is_open)
        else:
            to_try = self._trials_that_pay(rows, outlook, cells, shares, is_open)
            to_try = self._for_ranking(rows, outlook, choice.way, cells, to_try)
        trials = TRIALS * self.rows * (1.5 - self.left / self.rows / 2)
        orders = []
        for cell, trial, is_free in zip(cells, to_try, may_share, strict=True):
            is_trial = trial >= 0 and self._tried < trials
            at, rate, growth = (trial, 1.0, 0.0) if is_trial else (each[cell] for each in choice)
            way, stake = self.ways[int(at)], ratios[int(at)] + rate * second
            # A batch is begun only if all of it can be afforded: a part would cost more a row.
            is_too_dear = (
                not self._dealt[way] % way.size and self._stake_out + stake * way.size > room
            )
            if at < 0 or is_too_dear or not (is_free or way.size == 1):
                orders.append(Order())
                continue
            self._dealt[way] += 1
            self._tried += stake * is_trial
            self._growth_out += growth
            self._stake_out += stake
            orders.append(Order(way, float(rate), growth, stake))
        self.left -= len(orders)
        return orders

    def observe(self, row: RowState, features: Matrix, order: Order | None = None) -> None:
        """A row that is done. One with no `order` was dealt by an earlier run, or goes alone."""
        self.left -= order is None
        self._growth_out -= order.growth if order else 0.0
        self._stake_out -= order.stake if order else 0.0
        if not row.size:
            return
        way = self._way_of(row)
        self.costs.add(way, row)
        if way == ALONE or row.was_lost:
            return
        if row.checked_loss is None or row.closing_bet is not None:
            self.ledger.unchecked += 1
            if row.closing_bet is not None:
                self.ledger.close(row.closing_bet, row.checked_loss or 0.0)
            return
        self.ledger.add_check(row.check_rate or 1.0, row.checked_loss)
        risk, loss = self.risks[way.route], int(np.sign(row.checked_loss))
        if features is not None:
            risk.add(Check(features, risk.sizes.index(way.size), loss, row.cost_alone or 0.0))

    def update(self) -> None:
        drifts = filter(None, [risk.update() for risk in self.risks.values()])
        self.drifts += [drift * self.scale for drift in drifts]

    @property
    def saved(self) -> float:
        """Were the job to end here, after what the ledger would have asked again."""
        again = self.ledger.excess / max(1, self.ledger.unchecked)
        return self.costs.spared * (1 - again * (1 + self.costs.second_calls / 2)) - self.costs.sunk

    def closing_bet(self) -> float:
        return self.ledger.closing_bet(self._variance, self.scale)

    @property
    def _variance(self) -> float:
        """Of one check's loss."""
        outlooks = [risk.outlook for risk in self.risks.values()]
        spread = sum((each.checks * (2 * each.noise + each.mean)).sum() for each in outlooks)
        variance = (spread + 1) / (sum(each.checks.sum() for each in outlooks) + 1)
        return float(variance) * self.scale**2

    def outlook(self, rows: Matrix) -> tuple[Outlook, Integers, Floats]:
        """By way, for cells of rows that every route ranks alike; each row's cell; their shares."""
        strata = [
            np.concatenate([risk.strata(rows), risk.strata(self.view)])
            for risk in self.risks.values()
        ]
        cells, places = np.unique(np.column_stack(strata), axis=0, return_inverse=True)
        by_route = (
            [part[stratum] for part in risk.outlook]
            for risk, stratum in zip(self.risks.values(), cells.T, strict=True)
        )
        outlook = Outlook(*map(np.hstack, zip(*by_route, strict=True)))
        return outlook, places[: rows.shape[0]], np.bincount(places) / len(places)

    def _way_of(self, row: RowState) -> Way:
        """A batch that was not filled counts at the next size up."""
        if not row.was_sent:
            return ALONE
        alike = [way for way in self.ways if way.route == row.sent_by]
        return next((way for way in alike if way.size >= row.batched_at), alike[-1])

    def _open_ways(self, outlook: Outlook, ratios: Floats) -> Mask:
        """A larger size is tried only where the one below has been seen to lose next to nothing."""
        mean, checks, gain = (
            np.roll(each, 1, axis=-1) for each in (outlook.mean, outlook.checks, ratios)
        )
        gain, (rows, each) = gain - ratios, LARGER_MUST_SAVE
        is_clean = (checks >= 100) & (mean * self.scale <= self._budget / 4)
        pays = (gain >= each) & ((gain * self.left >= rows) | outlook.checks.any(axis=0))
        return np.asarray(self._is_usual | (is_clean & pays))

    @property
    def _budget(self) -> float:
        return self.ledger.allowed / self.rows

    def _trials_on_hope(
        self, outlook: Outlook, chosen: Integers, cells: Integers, is_open: Mask
    ) -> Integers:
        """For each row, a way to try with a sure check, or -1. That costs money, and no budget.

        A small job tries only what it would otherwise give up unseen, and could gain much by.
        Routes take turns.
        """
        ratios = np.where(self._is_usual & is_open, self.costs.ratios(), 1.0)
        worth = (outlook.weight * (1 - ratios) - USUAL_PRICE * self.scale * outlook.hoped)[cells]
        worth -= self.ledger.least_rate(self.scale) + (chosen[cells, None] >= 0) + 0.1
        turns = self._rng.choice(list(self.risks), (len(cells), 1))
        worth = np.where(self._routes == turns, worth, 0)
        return np.where(worth.max(axis=1) > 0.1, worth.argmax(axis=1), -1)

    def _trials_that_pay(
        self, rows: Matrix, outlook: Outlook, cells: Integers, shares: Floats, is_open: Mask
    ) -> Integers:
        """A larger job tries, in each cell, the way whose result is worth most over its cost."""
        ratios, price = self.costs.ratios(), USUAL_PRICE * self.scale
        saving = np.where(is_open, outlook.weight * (1 - ratios) - UPKEEP * self.scale, -1.0)
        worth, trials = saving - price * outlook.mean, np.full(len(cells), -1)
        forgone = worth.max(axis=1, initial=0, keepdims=True)
        cost = outlook.weight * (ratios + self.costs.second_calls) + forgone
        cost = np.where(self._is_usual & (saving > 0), cost, np.inf)
        strata = {route: risk.strata(rows) for route, risk in self.risks.items()}
        for cell in np.unique(cells):
            members, route = np.flatnonzero(cells == cell), self._rng.choice(list(self.risks))
            risk, ways = self.risks[route], np.flatnonzero(self._routes == route)
            gain = gains(
                chances=risk.chances[strata[route][members[0]]],
                curves=risk.curves,
                noise=outlook.noise[cell, ways[0]],
                worth=saving[cell, ways] - price * risk.curves,
                rival=np.delete(worth[cell], ways).max(initial=0),
            )
            net = gain * self.left * shares[cell] - COUNTS[:, None] * cost[cell, ways]
            count, way = np.unravel_index(net.argmax(), net.shape)
            if net.max() > 0:  # Half of the trial may show that the rest is needless.
                trials[members[: COUNTS[count] // 2]] = ways[way]
        return trials

    def _for_ranking(
        self, rows: Matrix, outlook: Outlook, chosen: Integers, cells: Integers, trials: Integers
    ) -> Integers:
        """Rows that are given up are tried in the cheapest way, which shows how to rank them."""
        ratios = self.costs.ratios()
        cheapest = int(np.where(self._is_usual, ratios, 1.0).argmin())
        risk = self.risks[self.ways[cheapest].route]
        is_given_up = (np.append(ratios, 1.0)[chosen] - ratios[cheapest] > 0.15)[cells]
        is_given_up &= (trials < 0) | (self._routes[trials] == self._routes[cheapest])
        if (
            risk.is_ranked
            and is_given_up.any()
            and (self._tried < FOR_RANKING or not len(risk.cuts))
        ):
            # Once a loss is plain, mostly the rows that rank best.
            scores, is_plain = risk.scores(rows), outlook.hoped[:, cheapest].max() > 0.04
            may_be_sturdy = scores <= np.quantile(scores[is_given_up], 0.4 if is_plain else 1.0)
            is_ranked = may_be_sturdy | (self._rng.random(len(cells)) < 0.1)
            trials = np.where(is_given_up, np.where(is_ranked, cheapest, -1), trials)
        return trials

    def _best(self, outlook: Outlook, shares: Floats, ratios: Floats) -> Mix:
        """Arrays are by cell, way and rate, and then by cell and option."""
        ledger, second = self.ledger, self.costs.second_calls
        hoped, doubt, noise, weight, ratio = (
            each[..., None]
            for each in (outlook.hoped, outlook.doubt, outlook.noise, outlook.weight, ratios)
        )
        # A small job cannot afford to find out first, so it acts on hope.
        mean = hoped + min(1.2, ledger.allowed / FOR_CAUTION) * doubt
        least = 1 - MOST_DOUBT * self._budget / np.maximum(1e-9, doubt * self.scale)
        rates = np.maximum(least, max(self._least_rate, ledger.least_rate(self.scale))) ** RATES
        parts = (
            rates,
            ledger.growth(rates, mean, noise, self.scale),
            (2 * noise + mean) * self.scale**2 * (1 - rates) ** 2 / rates,
            weight * (ratio + rates * second),
            weight * (1 - rates),
            1 - rates,
            (1 - rates) * mean * self.scale,
        )
        # The first option is a row alone.
        rates, growth, variance, sunk, spared, unchecked, loss = (
            np.pad(each.reshape(len(shares), -1), ((0, 0), (1, 0))) for each in parts
        )
        prices = np.maximum(PRICES, LEAST_GAIN / max(1e-4, self._budget))
        picks = (spared - sunk - prices[:, None, None] * growth).argmax(axis=2)

        def total(by_option: Floats) -> Floats:
            return np.asarray(by_option[np.arange(len(shares)), picks] @ shares * max(1, self.left))

        ends = (ledger.standing + self._growth_out + total(growth))[:, None]
        ends = ends + np.sqrt(total(variance))[:, None] * LUCK
        excess = 1 - (ledger.allowed / np.maximum(ends, max(1e-9, ledger.allowed))).mean(axis=1)
        power = ledger.closing_power(total(unchecked), total(loss), self._variance, self.scale)
        kept = 1 - excess * (1 + second / 2) / (1 + power)
        savings = (self.costs.spared + total(spared)) * kept - total(sunk)
        if not ledger.checks and savings.max() < OVERDRAFT * self.rows:
            picks *= 0  # It would stake more than it can win.
        # Of prices that do equally well, the highest leaves most of the budget.
        picked = np.arange(len(shares)), picks[-1 - int(savings[::-1].argmax())]
        return Mix((picked[1] - 1) // len(RATES), rates[picked], growth[picked])

"""Deals a job's rows as the helm says, and closes the ledger at the end."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from statistics import fmean
from typing import Any

from scipy import sparse

from flexure.batching.features import Encoder, Matrix, Space
from flexure.batching.group import Answer, ask_alone
from flexure.batching.guesses import Lengths, guess_cost
from flexure.batching.options import AnswerOptions
from flexure.batching.plan import BatchPlan
from flexure.batching.routes import ALONE, Way
from flexure.batching.row_state import Entry, RowState
from flexure.batching.spot_check import Steadiness, form_of
from flexure.batching.steering.helm import Helm, Order
from flexure.batching.steering.ledger import Ledger
from flexure.batching.steering.retreat import retreat
from flexure.batching.steering.shuffle import Shuffle
from flexure.batching.stream import RowStream, at_once, seated, stretches
from flexure.core import FlexureError, Task
from flexure.runner.tally import CHARACTERS_PER_TOKEN

LARGER_SIZES = (40, 80)
ROWS_FOR_FEATURES, ROWS_IN_VIEW = 2000, 400
# Until so many checks have shown how steady the model is, disagreement is taken to hide a little.
ENOUGH_CHECKS, FIRST_SCALE = 20, 1.2
CHECK, CLOSING = 1, 2


def stretch_at(dealt: int, count: int) -> int:
    """How many rows are dealt on the same knowledge, which at first changes quickly."""
    return min(500, max(20, count // 100), max(100, dealt // 7))


@dataclass
class Steering:
    """With an `earlier` plan, made for another prompt, only the rows that it batches are tried."""

    stream: RowStream
    rows: Shuffle
    ledger: Ledger
    options: AnswerOptions
    encode: Encoder
    earlier: BatchPlan | None = None
    helm: Helm | None = None
    space: Space = field(default_factory=Space)
    steadiness: Steadiness = field(default_factory=Steadiness)
    resumed: int = 0
    already_alone: int = 0
    alarms: list[dict[str, Any]] = field(default_factory=list)
    # Of the checks that references decided, by route: whether the answer differed at no loss.
    harmless: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    _opening: set[str] = field(default_factory=set)
    _waiting: dict[Way, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    _orders: dict[str, Order] = field(default_factory=dict)
    _features: dict[str, Matrix] = field(default_factory=dict)

    async def answer(self) -> None:
        stream = self.stream
        arrive, stream.arrive = stream.arrive, None
        async with stream.running():
            if lengths := await self._open():
                await self._take_the_helm(lengths)
            if stream.session.runner.store.has_settled(stream.rows.name):
                await self._take_up_earlier_rows()
            stream.arrive = arrive
            await self._deal_all()
        stream.arrive = None
        if self.helm:
            self.helm.update()
            await retreat(stream, self.rows, self.ledger)
            await self._close(self.helm)

    async def _open(self) -> Lengths | None:
        """A few rows alone show what a row costs. The slower half of them is not waited for."""
        stream, runner = self.stream, self.stream.session.runner
        entries = map(stream.rows.look_up, self.rows.sample)
        free = (each for each in entries if not (each.state.is_unchecked or each.state.seat))
        seen: list[tuple[Entry, Answer]] = []

        async def ask(entry: Entry) -> None:
            if (answer := await ask_alone(stream.routes[""], entry.task)).usable:
                seen.append((entry, answer))

        for few in stretches(free, max(4, min(runner.concurrency, self.rows.distinct // 200))):
            self._opening.update(each.name for each in few if not stream.rows.is_paid_alone(each))
            for done in asyncio.as_completed([stream.spawn(ask(entry)) for entry in few]):
                await done
                if 2 * len(seen) >= len(few):
                    break
            if seen or runner.stopped:
                break
        if not seen:
            return None
        written = fmean(answer.usage.output or 0 for _, answer in seen)
        said = fmean(len(answer.text or "") / CHARACTERS_PER_TOKEN + 3 for _, answer in seen)
        read = fmean((answer.usage.input or 0) / entry.length for entry, answer in seen)
        return Lengths(read, said, max(0.0, written - said))

    async def _take_the_helm(self, lengths: Lengths) -> None:
        routes, options = self.stream.routes, self.options
        tasks, sizes = self.rows.sample[:ROWS_FOR_FEATURES], options.size_list()
        if self.earlier:
            sizes = [size for size in self.earlier.sizes if size > 1] or sizes
        sizes = [size for size in sizes if size <= self.rows.distinct]
        usual = max(sizes, default=1)
        sizes += LARGER_SIZES if options.sizes is None and not self.earlier else ()
        if (features := await self._encoded(tasks)) is None:
            return
        self.space = Space.around(tasks, features)
        sharing = list(filter(routes.own.template.can_batch, tasks))
        if routes.own.template.alone:
            sharing = []
        cost = partial(guess_cost, routes, tasks=sharing or tasks, lengths=lengths)
        alone = max(1e-12, cost(ALONE))
        guesses = {way: cost(way) / alone for way in routes.ways(sizes if sharing else [])}
        if guesses:
            view = sparse.csr_array(self.space.project(features[:ROWS_IN_VIEW]))
            least = options.check_share or 0.0
            self.helm = Helm(guesses, self.ledger, view, self.rows.distinct, usual, least)

    async def _encoded(self, tasks: Sequence[Task]) -> Matrix | None:
        try:
            return await self.encode(tasks)
        except FlexureError as error:
            self.stream.session.runner.stop(error)
            return None

    async def _described(self, entries: Sequence[Entry]) -> Matrix | None:
        """Their features; None where there is nothing to steer."""
        if not (entries and self.helm):
            return None
        features = await self._encoded([each.task for each in entries])
        return None if features is None else sparse.csr_array(self.space.project(features))

    async def _take_up_earlier_rows(self) -> None:
        """The ledger is made again from the rows, before anything is dealt on its strength."""
        stream, seats = self.stream, list[Entry]()
        for stretch in stretches(self.rows.entries(stream.rows), 500):
            entries = [each for each in stretch if each.row]
            drawn = [each for each in entries if self._is_drawn(each)]
            if (features := await self._described(drawn)) is not None:
                self._features |= {each.name: features[[n]] for n, each in enumerate(drawn)}
            for entry in entries:
                row = entry.state
                if row.seat:
                    seats.append(entry)
                elif not row.size or entry.is_stale or (row.is_unchecked and self._is_drawn(entry)):
                    await stream.start([entry], self._check)
                else:
                    self._report(entry)
            await asyncio.sleep(0)
        for group in seated(seats):
            await stream.start(group, self._check)
        await stream.until(lambda: False)

    async def _deal_all(self) -> None:
        stream, count = self.stream, self.rows.distinct
        rows, dealt = iter(self.rows), 0
        largest = max(way.size for way in self.helm.ways) if self.helm else 1
        while stretch := list(islice(rows, stretch_at(dealt, count))):
            await stream.room_for(len(stretch), count, largest)
            dealt += len(stretch)
            new = []
            for entry in stream.rows.take_up(stretch):
                self.resumed += entry.was_stored
                if entry.row:
                    stream.finish(entry)
                elif entry.name in self._opening or stream.rows.is_paid_alone(entry):
                    self.already_alone += entry.name not in self._opening
                    await stream.start([entry], self._check)
                elif stream.session.runner.stopped:
                    stream.rows.put_down(entry)
                else:
                    new.append(entry)
            for entry, way in zip(new, await self._ways(new), strict=True):
                self._waiting[way].append(entry)
                if len(self._waiting[way]) == way.size:
                    await self._send(self._waiting.pop(way))
        for group in filter(None, self._waiting.values()):
            await self._send(group)

    async def _ways(self, entries: list[Entry]) -> list[Way]:
        template = self.stream.session.template
        is_free = [template.can_share(each.task) for each in entries]
        if self.earlier and entries:
            placed = await self.earlier.place([e.task for e in entries], self.encode, template)
            is_free = [bool(each and each.size > 1) for each in placed]
        if (features := await self._described(entries)) is None or not self.helm:
            return [ALONE] * len(entries)
        self.helm.scale = self._scale()
        orders = self.helm.choose(features, is_free)
        for at, (entry, order) in enumerate(zip(entries, orders, strict=True)):
            self._orders[entry.name] = order
            entry.row = RowState(sent_by=order.way.route, check_rate=order.check_rate)
            if self._is_drawn(entry):
                self._features[entry.name] = features[[at]]
        while self.helm.drifts:
            self._tell_of_drift(self.helm.drifts.pop(), self.helm.rows - self.helm.left)
        return [order.way for order in orders]

    async def _send(self, group: list[Entry]) -> None:
        self.stream.seat([group])
        await self.stream.start(group, self._check)

    def _is_drawn(self, entry: Entry) -> bool:
        rate = entry.state.check_rate
        return bool(rate and self.rows.lot(entry.task, CHECK) < rate)

    def _is_graded(self, task: Task) -> bool:
        return bool(task.answers) or self.stream.session.grading.is_own

    def _scale(self) -> float:
        """That of the form of answer in which disagreement hides most."""
        counts, factors = self.steadiness.counts, self.steadiness.corrections()
        known = [factors[form] for form, count in counts.items() if count >= ENOUGH_CHECKS]
        has_need = bool(counts) or not all(map(self._is_graded, islice(self.rows.sample, 100)))
        return max(known, default=FIRST_SCALE if has_need else 1.0)

    async def _check(self, group: list[Entry]) -> None:
        """The helm hears of all at once, or it would count their saving before their loss."""
        drawn = [each for each in group if each.state.is_unchecked and self._is_drawn(each)]
        largest = self.ledger.largest_loss
        await at_once([self._compare(e, largest(e.state.check_rate or 1.0)) for e in drawn])
        for entry in group:
            self._report(entry)

    async def _compare(self, entry: Entry, largest: float, **changes: Any) -> None:
        scale = 1.0 if self._is_graded(entry.task) else max(1.0, min(self._scale(), largest))
        if verdict := await self.stream.check(entry):
            changes |= {"checked_loss": verdict.loss * scale, "differed": verdict.differs}
            self.stream.keep_checked(entry, verdict, **changes)

    def _report(self, entry: Entry) -> None:
        row, task = entry.state, entry.task
        if row.checked_loss is not None and row.closing_bet is None:
            loss = (row.checked_loss > 0) - (row.checked_loss < 0)
            if self._is_graded(task):
                self.harmless[row.sent_by].append(row.differed - loss)
            else:
                self.steadiness.add(
                    form_of(task, row.answer), row.answer, (not row.differed) + loss
                )
        features, order = self._features.pop(entry.name, None), self._orders.pop(entry.name, None)
        if self.helm:
            self.helm.observe(row, features, order)

    def _tell_of_drift(self, loss: float, done: int) -> None:
        self.alarms.append({"row": done, "loss": loss, "steps": 0})
        self.stream.session.notify(
            f"After {done:,} rows the checks show a loss of {loss * 100:.1f} points, far more than "
            "before, so what was learnt until then is set aside."
        )

    async def _close(self, helm: Helm) -> None:
        """Asks unchecked rows alone, evenly, until the bound is within the budget."""
        stream, ledger = self.stream, self.ledger
        helm.scale, pool = self._scale(), ledger.unchecked + ledger.closed
        reached = ledger.closed / max(1, pool)

        async def close(bet: float, group: list[Entry]) -> None:
            (entry,), spent, tally = group, group[0].state.spent, stream.session.runner.tally
            if bet:
                await self._compare(entry, helm.scale, closing_bet=bet)
            else:
                await stream.ask_alone(entry, closing_bet=0.0, checked_loss=0.0)
            if rows := tally.rows:
                tally.rows = rows._replace(saved=rows.saved + spent - entry.state.spent)
            if not entry.state.is_unchecked:
                ledger.close(bet, entry.state.checked_loss or 0.0)

        if ledger.excess and not stream.session.runner.stopped:
            stream.session.notify(
                f"Up to {ledger.excess:,} more rows are asked alone, to bring the bound on the "
                "loss within the budget."
            )
        while ledger.excess and reached < 1 and not stream.session.runner.stopped:
            # Each step reads a large file once more, so there it is worth taking long ones.
            step = (ledger.checks + ledger.closed) // (6 if self.rows.is_in_memory else 1)
            bet, step = helm.closing_bet(), max(16, step, 2 * stream.session.runner.concurrency)
            reached += min(ledger.excess, step if bet else pool) / pool
            drawn = (task for task in self.rows if self.rows.lot(task, CLOSING) < reached)
            async with stream.running():
                for task in drawn:
                    for entry in stream.rows.take_up([task]):
                        if entry.state.is_unchecked:
                            await stream.start([entry], partial(close, bet))
                        else:
                            stream.rows.put_down(entry)

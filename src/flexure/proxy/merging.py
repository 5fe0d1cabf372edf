"""Holds covered requests for a short window, and asks those of one caller together."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field, replace
from random import Random

from flexure.batching.packing import pack
from flexure.core.types import total_usage
from flexure.proxy.asking import LiveAsker, Slot
from flexure.proxy.checking import Checker
from flexure.proxy.coverage import Covered
from flexure.proxy.responses import Failure
from flexure.proxy.upstream import Caller

# Too long together, or one text that is moderated: the others would get through alone.
_ONE_TASK_MAY_CAUSE = (400, 403, 413, 422)

# Is given the request's slot in a merged prompt, or None where it is to be asked alone.
Seat = asyncio.Future[Slot | None]
Waiting = tuple[Covered, Seat]


@dataclass
class _Room:
    """One caller's waiting requests, by the size that each is allowed."""

    timer: asyncio.TimerHandle
    tiers: defaultdict[int, list[Waiting]] = field(default_factory=lambda: defaultdict(list))


class Merger:
    def __init__(self, asker: LiveAsker, checker: Checker, window: float, rng: Random) -> None:
        self._asker, self._checker, self._window, self._rng = asker, checker, window, rng
        self._rooms: dict[Caller, _Room] = {}
        self.under_way: set[asyncio.Task[None]] = set()

    async def answer(self, covered: Covered) -> Slot:
        """Raises Failure. Cancelling it leaves the rest of its prompt unharmed."""
        size = self._checker.allowed(covered)
        slot = await self._wait(covered, size) if size > 1 else None
        if not slot or not slot.usable:
            merged, (slot,) = slot, await self._asker.ask(covered.caller, [covered.task])
            if merged:
                self._asker.metrics.add("asked_again_total")
                usage = total_usage(merged.reply.usage, slot.reply.usage)
                slot = slot._replace(reply=replace(slot.reply, usage=usage))
        self._checker.note(covered, slot)
        return slot

    def stop_holding(self) -> None:
        self._window = 0
        for caller in list(self._rooms):
            self._empty(caller)

    def _wait(self, covered: Covered, size: int) -> Seat:
        loop, caller = asyncio.get_running_loop(), covered.caller
        if caller not in self._rooms:
            self._rooms[caller] = _Room(loop.call_later(self._window, self._empty, caller))
        tiers, seat = self._rooms[caller].tiers, loop.create_future()
        tiers[size] = [*_present(tiers[size]), (covered, seat)]
        if len(tiers[size]) == size:
            self._send(self._rng.sample(tiers.pop(size), size))
        if not tiers:
            self._empty(caller)
        return seat

    def _empty(self, caller: Caller) -> None:
        room = self._rooms.pop(caller)
        room.timer.cancel()
        allowed = [(each, size) for size, tier in room.tiers.items() for each in _present(tier)]
        for group in pack(allowed, self._rng):
            self._send(group)

    def _send(self, group: list[Waiting]) -> None:
        seats = [seat for _, seat in group]
        if len(seats) == 1:
            seats[0].set_result(None)
            return
        call = asyncio.create_task(self._ask_together(group))
        self.under_way.add(call)
        call.add_done_callback(self.under_way.discard)
        # Once every caller has hung up, nobody wants the reply.
        for seat in seats:
            seat.add_done_callback(lambda _: all(s.cancelled() for s in seats) and call.cancel())

    async def _ask_together(self, group: list[Waiting]) -> None:
        caller, tasks = group[0][0].caller, [covered.task for covered, _ in group]
        try:
            slots = await self._asker.ask(caller, tasks)
        except Exception as error:
            for _, seat in _present(group):
                if isinstance(error, Failure) and error.status in _ONE_TASK_MAY_CAUSE:
                    self._asker.metrics.add("asked_again_total")
                    seat.set_result(None)
                else:
                    seat.set_exception(error)
            return
        for (_, seat), slot in zip(group, slots, strict=True):
            if not seat.done():
                seat.set_result(slot)


def _present(waiting: list[Waiting]) -> list[Waiting]:
    """Those that have not hung up."""
    return [(covered, seat) for covered, seat in waiting if not seat.done()]

"""Gives up the end of a job, where the loss came with a change in the model or in the rows.

The ledger holds at every point in the order of dealing. So if all the unchecked rows after some
point are asked alone, the checks after it no longer count against those before.
"""

from typing import NamedTuple

import numpy as np

from flexure.batching.row_state import Entry
from flexure.batching.steering.ledger import Ledger
from flexure.batching.steering.shuffle import Shuffle
from flexure.batching.stream import RowStream

# In standard errors. A point that is chosen in hindsight flatters the rows before it.
CLEAR_RISE = 4.0
# The change may have come this many checks before it showed.
EARLIER = 3


class _PlacedCheck(NamedTuple):
    place: int
    unchecked_before: int
    rate: float
    loss: float


async def retreat(stream: RowStream, rows: Shuffle, ledger: Ledger) -> None:
    """Does nothing unless that asks fewer rows again than closing the ledger would."""
    if stream.session.runner.stopped or ledger.closed or 4 * ledger.excess < ledger.unchecked:
        return
    checks, unchecked = [], 0
    for place, entry in enumerate(rows.entries(stream.rows)):
        unchecked += (row := entry.state).is_unchecked
        if row.checked_loss is not None and (rate := row.check_rate or 1.0) < 1:
            checks.append(_PlacedCheck(place, unchecked, rate, row.checked_loss))
    if (at := _change_in([each.loss for each in checks])) is None:
        return
    start, before = checks[at], Ledger(ledger.allowed, ledger.risk, checks[at].unchecked_before)
    for each in checks[:at]:
        before.add_check(each.rate, each.loss)
    if ledger.unchecked - before.unchecked + before.excess < ledger.excess:
        await _give_up_from(start, stream, rows, ledger)


async def _give_up_from(
    start: _PlacedCheck, stream: RowStream, rows: Shuffle, ledger: Ledger
) -> None:
    async def ask_again(group: list[Entry]) -> None:
        await stream.ask_alone(group[0])
        ledger.unchecked -= not group[0].state.is_unchecked

    checked = []
    async with stream.running():
        for place, entry in enumerate(rows.entries(stream.rows)):
            if place >= start.place and entry.state.is_unchecked:
                await stream.start([entry], ask_again)
            elif place >= start.place and entry.state.checked_loss:
                checked.append(entry)
    if ledger.unchecked == start.unchecked_before:
        for entry in checked:
            ledger.withdraw(entry.state.check_rate or 1.0, entry.state.checked_loss or 0.0)
            entry.change(check_rate=1.0)  # It now stands for no other row.
        stream.rows.save(checked)


def _change_in(losses: list[float]) -> int | None:
    """The place from which they are clearly higher."""
    if len(losses) < 2 or not any(losses):
        return None
    total, before = np.cumsum(losses), np.arange(1, len(losses))
    after = len(losses) - before
    rise = (total[-1] - total[:-1]) / after - total[:-1] / before
    evidence = rise / np.sqrt((np.var(losses) + 1e-9) * (1 / before + 1 / after))
    return max(0, int(evidence.argmax()) + 1 - EARLIER) if evidence.max() >= CLEAR_RISE else None

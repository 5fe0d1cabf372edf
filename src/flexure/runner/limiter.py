"""A limit on calls in flight that halves under rate limits and creeps back afterwards."""

import asyncio
import time
from collections import deque
from collections.abc import Callable


class Limiter:
    """First come, first served, so that the conditions of a run advance side by side."""

    def __init__(self, most: int, affordable: Callable[[], int]) -> None:
        self.in_flight = 0
        self.paused_until = 0.0
        self._most = most
        self._affordable = affordable
        self._limit = float(most)
        self._last_cut = 0.0
        self._refusals_in_a_row = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def acquire(self) -> None:
        if not self._waiting and self._has_room():
            self.in_flight += 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self.in_flight -= 1
        while self._waiting and self._has_room():
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self.in_flight += 1
                turn.set_result(None)

    def succeeded(self) -> None:
        self._refusals_in_a_row = 0
        self._limit = min(self._most, self._limit + 1 / self._limit)

    def rate_limited(self, started: float, retry_after: float | None) -> None:
        now = time.monotonic()
        # Calls that left before the last cut are old news, or one burst would end at a limit of 1.
        if started >= self._last_cut:
            self._limit, self._last_cut = max(1.0, self._limit / 2), now
        # A lone refusal holds up only its own call; a run of them holds up everyone.
        self._refusals_in_a_row += 1
        if retry_after and self._refusals_in_a_row >= 3:
            self.paused_until = max(self.paused_until, now + retry_after)

    def _has_room(self) -> bool:
        return self.in_flight < max(1, min(int(self._limit), self._affordable()))

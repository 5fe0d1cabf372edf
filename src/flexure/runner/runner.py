"""`ask`: the store first, else the model, within limits on concurrency, retries and spending."""

import asyncio
import random
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from flexure.core import CallError, FlexureError, Interrupted, Prompt, Reply, StopRun
from flexure.core.secrets import secrets_in
from flexure.models import Model
from flexure.models.pace import Pace
from flexure.runner.credentials import Credentials, keyed_endpoint
from flexure.runner.tally import Tally, estimate_input
from flexure.store import Store, digest_of, other_columns, reply_key

# After Ctrl-C, calls in flight are already paid for and get this many seconds to land.
GRACE = 3.0
FAILURES_THAT_STOP_A_RUN = 8
# The headers of a call in flight may shorten a wait.
PACE_RECHECK = 0.25


class Call(NamedTuple):
    """A reply, or the failure of the call, or neither where the run stopped before asking."""

    key: str
    reply: Reply | None = None
    failure: CallError | None = None

    @property
    def cause_of_failure(self) -> CallError | None:
        """A reply to a prompt that was cut short is no answer either."""
        if self.reply and self.reply.stop == "shortened":
            return CallError("the endpoint shortened the prompt without saying so", "overflow")
        return self.failure


@dataclass(frozen=True, kw_only=True)
class Retries:
    attempts: int = 8
    first_wait: float = 0.25
    longest_wait: float = 20.0
    seconds: float = 120.0

    def wait(self, error: CallError, attempt: int, spent: float) -> float | None:
        """How long to wait after this failed attempt (from 1), or None to give up."""
        # Being told to slow down is no sign of a broken call, so only the clock limits those.
        if not error.retryable or (attempt >= self.attempts and error.cause != "rate_limit"):
            return None
        backoff = min(self.longest_wait, self.first_wait * 2 ** min(attempt - 1, 30))
        wait = backoff * random.uniform(0.5, 1.0)
        if error.retry_after:
            # The endpoint knows its own limit, so the wait grows only as its word proves wrong.
            wait = max(error.retry_after, min(wait, error.retry_after * attempt))
        return wait if spent + wait <= self.seconds else None


class Runner:
    """Once `stopped`, it still serves the store, so that a probe ends with partial results."""

    def __init__(
        self,
        model: Model,
        store: Store,
        tally: Tally,
        *,
        concurrency: int,
        retries: Retries | None = None,
        dry_run: bool = False,
    ) -> None:
        self.model = model
        self.store = store
        self.tally = tally
        self.concurrency = concurrency
        self.dry_run = dry_run
        self.stopped: FlexureError | None = None
        self.credentials = Credentials()
        self.keyed_endpoint = keyed_endpoint(model, store)
        self._retries = retries or Retries()
        self._limiter = Limiter(concurrency)
        self._pace, self._pace_queue = model.pace, asyncio.Lock()
        self._committer = Committer(store, model.name)
        self._stopping = asyncio.Event()
        self._refuses_logprobs = False
        self._stopping_together = [self]
        self._pending: dict[str, asyncio.Event] = {}
        self._deadlines: set[asyncio.Timeout] = set()
        self._failures_in_a_row = 0

    def authorise(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.model.keep_secret(secrets_in(credentials.sent))

    def key(self, prompt: Prompt) -> str:
        if self.credentials.keyed:
            prompt = replace(prompt, settings=self.credentials.as_keyed(prompt.settings))
        key = reply_key(self.keyed_endpoint, self.model.name, prompt)
        if not (self.model.sees_rows and prompt.slots):
            return key
        return self.store.key_for_rows(key, digest_of(list(map(other_columns, prompt.slots))))

    async def ask(self, prompt: Prompt, key: str | None = None) -> Call:
        key = key or self.key(prompt)
        while twin := self._pending.get(key):
            await twin.wait()
        if reply := self.store.get(key):
            self.tally.add_reused(prompt, reply.usage)
            return Call(key, reply)
        if self.dry_run:
            self.tally.add_unasked(key, prompt, self.model.least_cached)
            return Call(key)
        self._pending[key] = asyncio.Event()
        try:
            return await self._call_with_retries(key, prompt)
        except FlexureError as error:
            self.stop(error)
            return Call(key)
        finally:
            self._pending.pop(key).set()

    def stop(self, reason: FlexureError) -> None:
        """Starts no more calls; those in flight go on."""
        for runner in self._stopping_together:
            runner.stopped = runner.stopped or reason
            runner._stopping.set()

    def stop_with(self, other: "Runner") -> None:
        self._stopping_together = other._stopping_together
        self._stopping_together.append(self)

    def interrupt(self) -> None:
        self.stop(Interrupted())
        for deadline in self._deadlines:
            if not deadline.expired():
                deadline.reschedule(asyncio.get_running_loop().time() + GRACE)

    async def _call_with_retries(self, key: str, prompt: Prompt) -> Call:
        attempts = {False: 0, True: 0}  # By whether a rate limit ended them.
        spent, answered = 0.0, self.tally.paid.calls
        while not self.stopped:
            outcome, seconds = await self._attempt(key, prompt)
            if not isinstance(outcome, CallError):
                return Call(key, outcome)
            is_limited = outcome.cause == "rate_limit"
            # While other calls get through, this one is only waiting for its turn.
            if is_limited and answered < self.tally.paid.calls:
                spent, answered, attempts[True] = 0.0, self.tally.paid.calls, 0
            attempts[is_limited] += 1
            attempt = attempts[is_limited]
            self._stop_if_hopeless(outcome, attempt)
            # A long call that breaks near its end still gets a second chance.
            spent += seconds if attempt > 1 else 0.0
            wait = self._retries.wait(outcome, attempt, spent)
            if wait is None:
                return self._give_up(key, outcome)
            self.tally.retries += 1
            spent += wait
            await self._sleep(wait)
        return Call(key)

    async def _attempt(self, key: str, prompt: Prompt) -> tuple[Reply | CallError | None, float]:
        await self._limiter.acquire()
        try:
            await self._sleep(self._limiter.paused_until - time.monotonic())
            if self._pace:
                await self._keep_pace(self._pace, estimate_input(prompt))
            if self.tally.max_cost is None or self.stopped:
                return await self._paid_call(key, prompt)
            async with self.tally.within_cap(prompt):
                return await self._paid_call(key, prompt)
        finally:
            self._limiter.release()

    async def _keep_pace(self, pace: Pace, tokens: int) -> None:
        # In order, or short prompts would keep a long one waiting for ever.
        async with self._pace_queue:
            while not self.stopped and (wait := pace.claim(tokens, time.monotonic())):
                await self._sleep(min(wait, PACE_RECHECK))

    async def _paid_call(self, key: str, prompt: Prompt) -> tuple[Reply | CallError | None, float]:
        started = time.monotonic()
        try:
            reply = None if self.stopped else await self._call(prompt)
        except CallError as error:
            if error.cause == "rate_limit":
                self._limiter.rate_limited(started, error.retry_after)
            return error, time.monotonic() - started
        if reply:
            reply = replace(reply, seconds=round(time.monotonic() - started, 4))
            self.tally.add_paid(prompt, reply.usage)
            await self._committer.put(key, prompt, reply)
            self._limiter.succeeded()
            self._failures_in_a_row = 0
        return reply, 0.0

    async def _call(self, prompt: Prompt) -> Reply | None:
        self.tally.begin_call()
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._deadlines.add(deadline)
                try:
                    return await self._call_model(self.credentials.to_send(prompt))
                finally:
                    self._deadlines.discard(deadline)
        except TimeoutError:
            if deadline.expired():
                return None
            raise CallError("the call timed out", "connection") from None

    async def _call_model(self, prompt: Prompt) -> Reply:
        """Log-probabilities are only a wish: where they are refused, it asks without them."""
        if not prompt.settings.logprobs:
            return await self.model(prompt)
        if not self._refuses_logprobs:
            try:
                return await self.model(prompt)
            except (StopRun, CallError) as error:
                # Endpoints word this in many ways. If it was something else, it will recur.
                if isinstance(error, CallError) and error.cause != "rejected":
                    raise
        reply = await self.model(replace(prompt, settings=replace(prompt.settings, logprobs=None)))
        self._refuses_logprobs = True
        return reply

    def _stop_if_hopeless(self, error: CallError, attempt: int) -> None:
        if error.cause == "unreachable" and attempt >= 3 and not self.tally.paid.calls:
            raise StopRun(str(error))
        if (error.retry_after or 0) > self._retries.seconds:
            raise StopRun(f"the endpoint asks to wait {error.retry_after:.0f} s: {error}")

    def _give_up(self, key: str, error: CallError) -> Call:
        self.tally.add_failure(error)
        has_worked = self.tally.paid.calls or self.tally.reused.calls
        says_outage = error.retryable or (error.cause == "rejected" and not has_worked)
        # Calls that failed in an earlier run come first in this one, and must not block the rest.
        if says_outage and not self.store.failure(key):
            self._failures_in_a_row += 1
        self.store.put_failure(key, error)
        if self._failures_in_a_row >= max(FAILURES_THAT_STOP_A_RUN, self.concurrency):
            self.stop(StopRun(f"{self._failures_in_a_row} calls in a row failed: {error}"))
        return Call(key, failure=error)

    async def _sleep(self, seconds: float) -> None:
        if seconds > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), seconds)


class Committer:
    """Replies that arrive in one turn of the loop share a commit, which costs most of a write."""

    def __init__(self, store: Store, model: str) -> None:
        self._store, self._model = store, model
        self._arrived: list[tuple[str, Prompt, Reply]] = []
        self._waiting: list[asyncio.Future[None]] = []

    async def put(self, key: str, prompt: Prompt, reply: Reply) -> None:
        """Returns once the reply is committed, so until then its call still counts as in flight."""
        loop = asyncio.get_running_loop()
        if not self._arrived:
            loop.call_soon(self._commit)
        self._arrived.append((key, prompt, reply))
        self._waiting.append(committed := loop.create_future())
        await committed

    def _commit(self) -> None:
        arrived, waiting, failure = self._arrived, self._waiting, None
        self._arrived, self._waiting = [], []
        try:
            with self._store.one_commit():
                for key, prompt, reply in arrived:
                    self._store.put(key, self._model, prompt, reply)
        except Exception as error:
            failure = error
        for future in (each for each in waiting if not each.cancelled()):
            if failure:
                future.set_exception(failure)
            else:
                future.set_result(None)


class Limiter:
    """A limit on calls in flight that halves under rate limits and creeps back afterwards.

    First come, first served, so that the conditions of a run advance side by side.
    """

    def __init__(self, most: int) -> None:
        self.in_flight = 0
        self.paused_until = 0.0
        self._most = most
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
        return self.in_flight < int(self._limit)

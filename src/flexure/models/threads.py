"""Runs blocking work off the event loop, without holding up Ctrl-C."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def start_thread(work: Callable[[], T]) -> Future[T]:
    """Starts `work` in a daemon thread.

    An executor would cap the number of threads, and would wait for them all at exit.
    """
    future: Future[T] = Future()
    # Once running it cannot be cancelled, so one caller giving up leaves it to the others.
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except (StopIteration, SystemExit) as error:
            # asyncio cannot carry the first, and would end the process on the second.
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(start_thread(work))

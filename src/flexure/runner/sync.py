"""Runs the async core from ordinary code, a notebook's running loop included."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


class Interruption:
    """Carries Ctrl-C from the waiting thread to whatever is running on the loop."""

    def __init__(self) -> None:
        self.happened = False
        self._listeners: list[tuple[asyncio.AbstractEventLoop, Callable[[], None]]] = []

    @contextmanager
    def calling(self, listener: Callable[[], None]) -> Iterator[None]:
        entry = (asyncio.get_running_loop(), listener)
        self._listeners.append(entry)
        if self.happened:
            listener()
        try:
            yield
        finally:
            self._listeners.remove(entry)

    def fire(self) -> None:
        self.happened = True
        for loop, listener in list(self._listeners):
            with suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(listener)


def run_sync(work: Coroutine[Any, Any, T], interruption: Interruption) -> T:
    """The first Ctrl-C asks the work to wind down and write what it has; the second leaves."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(asyncio.run(work))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True, name="flexure").start()
    while not result.done():
        try:
            wait([result], timeout=0.2)
        except KeyboardInterrupt:
            if interruption.happened:
                raise
            interruption.fire()
    return result.result()

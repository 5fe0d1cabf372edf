"""Runs algebra in a process of its own, which can be killed when an expression will not finish."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Literal, NamedTuple

from flexure.core import FlexureError

Question = Literal["equal", "antiderivative", "same_derivative"]

SECONDS = 5.0
_SECONDS_TO_START = 120.0


class Equivalence(NamedTuple):
    question: Question
    reference: str
    answer: str


class Worker:
    """Starts on first use, and again after it had to be killed. One comparison at a time."""

    def __init__(self, seconds: float = SECONDS) -> None:
        self._seconds = seconds
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._known: dict[tuple[Question, str, str], bool | None] = {}

    async def decide(self, question: Question, reference: str, answer: str) -> bool | None:
        """None where the time or the memory ran out, or the reference could not be read."""
        request = (question, reference, answer)
        if request not in self._known:
            async with self._turn:
                if request not in self._known:
                    self._known[request] = await self._ask(json.dumps(request).encode() + b"\n")
        return self._known[request]

    async def _ask(self, request: bytes) -> bool | None:
        line = b""
        try:
            process = await self._running()
            assert process.stdin and process.stdout
            with contextlib.suppress(TimeoutError, ConnectionError):
                process.stdin.write(request)
                line = await asyncio.wait_for(process.stdout.readline(), self._seconds)
        finally:
            # Also on cancellation: its late reply would be taken for the next one's.
            if not line:
                await self.aclose()
        return {b"true": True, b"false": False}.get(line.strip())

    async def _running(self) -> asyncio.subprocess.Process:
        if self._process and self._process.returncode is None:
            return self._process
        await self.aclose()
        paths = [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[3])]
        # -P keeps a file in the user's folder from shadowing a module; a new session keeps
        # Ctrl-C for the parent.
        self._process = process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "flexure.outputs.algebra.process", str(self._seconds)),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
            start_new_session=True,
        )
        assert process.stdout
        greeting = b""
        with contextlib.suppress(TimeoutError):
            greeting = await asyncio.wait_for(process.stdout.readline(), _SECONDS_TO_START)
        if greeting.strip() != b"ready":
            reason = greeting.decode(errors="replace").strip() or "it did not respond"
            raise FlexureError(f"cannot start the process that compares expressions: {reason}")
        return process

    async def aclose(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.communicate(b"")
            if process.stdin:
                process.stdin.close()

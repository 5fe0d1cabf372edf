"""The worker process: reads a comparison a line, and prints true, false or null."""

import contextlib
import ctypes
import faulthandler
import json
import signal
import sys
from collections.abc import Callable

_MEMORY = 2 << 30
_PR_SET_PDEATHSIG = 1


def decide_each_line(seconds: float) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    replies, sys.stdout = sys.stdout, sys.stderr
    try:
        from flexure.outputs.algebra import symbolic
    except ImportError as error:
        print(error, file=replies, flush=True)
        return
    symbolic.equal("x + 1", r"\frac{1}{2}")  # the parser's first use is slow
    _limit_memory()
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        # With its parent gone, an idle worker reads the end of its input; a busy one needs this.
        faulthandler.dump_traceback_later(seconds + 2, exit=True)
        question, reference, answer = json.loads(line)
        verdict = _decide(getattr(symbolic, question), reference, answer)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(verdict), file=replies, flush=True)


def _decide(compare: Callable[[str, str], bool | None], reference: str, answer: str) -> bool | None:
    try:
        return compare(reference, answer)
    except (MemoryError, OverflowError):
        return None
    except Exception:  # the parser and sympy raise every kind
        # If the reference can be compared with itself, it is the answer that makes no sense.
        with contextlib.suppress(Exception):
            compare(reference, reference)
            return False
        return None


def _limit_memory() -> None:
    if sys.platform != "win32":
        import resource

        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))


if __name__ == "__main__":
    decide_each_line(float(sys.argv[1]))

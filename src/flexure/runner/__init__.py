"""The one path to a model: read the store, else call with limits and retries, and commit."""

from flexure.runner.opening import AnyModel, Watch, open_grading, open_session
from flexure.runner.options import RunOptions
from flexure.runner.runner import Result, Retries, Runner
from flexure.runner.session import Session, Trial, run_together
from flexure.runner.sync import Interruption, run_sync
from flexure.runner.tally import Tally

__all__ = [
    "AnyModel",
    "Interruption",
    "Result",
    "Retries",
    "RunOptions",
    "Runner",
    "Session",
    "Tally",
    "Trial",
    "Watch",
    "open_grading",
    "open_session",
    "run_sync",
    "run_together",
]

"""The one path to a model: read the store, else call with limits and retries, and commit."""

from flexure.runner.deferring import DeferringRunner
from flexure.runner.done import Done
from flexure.runner.opening import AnyModel, Watch, open_grading, open_session
from flexure.runner.options import RunOptions
from flexure.runner.rounds import run_rounds
from flexure.runner.runner import Result, Retries, Runner
from flexure.runner.session import Session, Trial, run_together
from flexure.runner.sync import Interruption, run_sync
from flexure.runner.tally import Tally

__all__ = [
    "AnyModel",
    "DeferringRunner",
    "Done",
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
    "run_rounds",
    "run_sync",
    "run_together",
]

"""`flexure.harden` and its result."""

from typing import Any

from flexure.api.calling import Result, notifier, raise_if_stopped, split_options, wait_for
from flexure.hardening import HardenOptions, run_harden
from flexure.report.hardening import print_hardening
from flexure.runner import AnyModel, RunOptions
from flexure.tasks import ReadOptions, read_tasks


class Hardened(Result):
    """The best prompt found, which can be given as `template=` to the other functions."""

    _file = "prompt.json"
    _print = staticmethod(print_hardening)

    @property
    def improved(self) -> bool:
        """Whether a candidate was confirmed to beat the original."""
        return bool(self.summary.get("winner", "original") != "original")


def harden(tasks: Any, model: AnyModel, *, quiet: bool = False, **options: Any) -> Hardened:
    """Finds the most robust prompt. Keywords are the flags of `flexure harden`."""
    what, run, read = split_options(options, HardenOptions, RunOptions, ReadOptions)
    source = read_tasks(tasks, read, notifier(quiet))
    done = wait_for(lambda watch: run_harden(source, model, what, run, watch), quiet)
    raise_if_stopped(done.stopped)
    return Hardened(done)

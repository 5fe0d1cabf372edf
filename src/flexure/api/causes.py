"""`flexure.explain` and `flexure.harden`: why an audit's tasks flip, and what mends that."""

from functools import partial
from pathlib import Path
from typing import Any, Unpack

from rich.console import Console

from flexure.api.audits import target_opener, write_report
from flexure.api.earlier import EXPLANATION, HARDENING, Keeper
from flexure.api.keywords import (
    AnyPath,
    ExplainKeywords,
    Flags,
    HardenKeywords,
    sort_keywords,
    split_options,
)
from flexure.api.results import Result, wait_for
from flexure.auditing import rebuild_audit
from flexure.auditing.explaining.explanation import ExplainOptions, run_explain
from flexure.auditing.hardening.harden import HardenOptions, run_harden
from flexure.formats import Explanation, Hardening
from flexure.report.explanation import print_explanation
from flexure.report.hardening import print_hardening
from flexure.report.progress import notifier
from flexure.runner import AnyModel, RunOptions


class Explained(Result[Explanation]):
    """Why an audit's tasks flipped."""

    _file = "explanation.json"
    # What to do now, and the command for it.
    next_step = ("", "")

    @property
    def causes(self) -> list[dict[str, Any]]:
        """Up to five confirmed causes: a regression's, and then those that break most."""
        return list(self.summary.get("causes", []))

    @property
    def regressions(self) -> Path:
        """A task file with each flip, at its smallest known edit."""
        return self.folder / "regressions.jsonl"

    def _status(self, details: Explanation) -> int:
        return int(not details.complete)

    def _show(self, console: Console, details: Explanation) -> None:
        print_explanation(console, details)


def explain(
    run: AnyPath, model: AnyModel, *, quiet: bool = False, **options: Unpack[ExplainKeywords]
) -> Explained:
    """Finds the causes of the flips and the regression in `run`, an audit or its folder.

    The keywords are the flags of `flexure explain`.
    """
    what, how = split_options(options, ExplainOptions, RunOptions)
    return make_explanation(Path(run), model, what, how, quiet).unless_stopped()


def make_explanation(
    folder: Path, model: AnyModel, options: ExplainOptions, run: RunOptions, quiet: bool = False
) -> Explained:
    with Keeper(EXPLANATION, notify=notifier(quiet)) as keeper:
        done = wait_for(partial(run_explain, folder, model, options, run), quiet, keeper)
    result = Explained(done, done.details.to_json() if done.details else {})
    if done.details:
        findings = wait_for(lambda _: rebuild_audit(done.folder, with_flips=True), quiet=True)
        _, result.next_step = write_report(findings, done.folder)
    return result


class Hardened(Result[Hardening]):
    """The best prompt found. Give it as `template=`, or as `prompt=` where it is your own."""

    _file = "prompt.json"

    @property
    def improved(self) -> bool:
        """Whether a candidate was confirmed to beat the original."""
        return self.details is not None and self.details.winner != "original"

    def __fspath__(self) -> str:
        return str(self.folder / (self.summary.get("hardened") or self._file))

    def _status(self, details: Hardening) -> int:
        return int(details.this_run.given_up > 0)

    def _show(self, console: Console, details: Hardening) -> None:
        print_hardening(console, details)


def harden(
    tasks: Any, model: AnyModel, *, quiet: bool = False, **options: Unpack[HardenKeywords]
) -> Hardened:
    """Finds the most robust prompt. Keywords are the flags of `flexure harden`."""
    what, flags = sort_keywords(options, HardenOptions, quiet)
    return make_hardened(tasks, model, what, flags).unless_stopped()


def make_hardened(
    tasks: Any,
    model: AnyModel,
    options: HardenOptions,
    flags: Flags,
) -> Hardened:
    source = flags.source(tasks, for_agent=options.agent is not None)
    opener = target_opener(options.agent, options.max_steps)
    work = partial(run_harden, source, model, options, flags.run, open_target=opener)
    with Keeper(HARDENING, notify=notifier(flags.quiet)) as keeper:
        done = wait_for(work, flags.quiet, keeper)
    return Hardened(done, done.details.to_json() if done.details else {})

"""`flexure.watch`: running one round, and writing the watch's files."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from rich.console import Console

from flexure.api.audits import source_for_ci, target_opener
from flexure.api.keywords import AnyPath, Flags, WatchKeywords, sort_keywords
from flexure.api.results import Result, wait_for
from flexure.auditing import run_audit
from flexure.auditing.watch import (
    HISTORY_FILE,
    UNFINISHED,
    Watcher,
    WatchOptions,
    open_history,
)
from flexure.core import InputError
from flexure.core.files import write_json, write_text
from flexure.formats import WatchState, WatchSummary
from flexure.models import load_model
from flexure.report import ci
from flexure.report.watch import print_watch, watch_page
from flexure.runner import AnyModel, Done

PAGE = "watch.html"


class Watched(Result[WatchSummary]):
    """A watch after its latest round. It is true unless the alarm is raised."""

    _file = "watch.json"

    @property
    def state(self) -> WatchState | None:
        """One of "started", "steady" and "fallen". None after a dry run."""
        return self.details.state if self.details else None

    def _status(self, details: WatchSummary) -> int:
        return 3 if details.state == "fallen" else 0

    def _show(self, console: Console, details: WatchSummary) -> None:
        print_watch(console, details)

    def _page(self, details: WatchSummary) -> str:
        return watch_page(details)


def watch(
    tasks: Any,
    model: AnyModel,
    *,
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
    quiet: bool = False,
    **options: Unpack[WatchKeywords],
) -> Watched:
    """Asks one round of `tasks`, adds it to the history in `out`, and tests for a fall.

    The keywords are the flags of `flexure watch`. A round that cannot finish counts for nothing,
    and raises FlexureError.
    """
    what, flags = sort_keywords(options, WatchOptions, quiet)
    return make_round(tasks, model, what, flags, junit, markdown).unless_stopped()


def make_round(
    tasks: Any,
    model: AnyModel,
    options: WatchOptions,
    flags: Flags,
    junit: AnyPath | None = None,
    markdown: AnyPath | None = None,
    command: str | None = None,
) -> Watched:
    run, asking = flags.run, options.for_audit()
    if run.batch_flag:
        raise InputError(f"a round measures the model as it is now, so leave out {run.batch_flag}")
    source = source_for_ci(tasks, asking, flags, junit, markdown)
    opener = target_opener(asking.agent, asking.max_steps)
    name = load_model(model, base_url=run.base_url, service=run.service).name
    folder = run.folder(source.name, name)
    source.protect_from(*(folder / each for each in (Watched._file, PAGE, HISTORY_FILE)))
    if run.dry_run:
        anew = replace(run, out=folder / UNFINISHED / "dry-run")
        plan = partial(run_audit, source, model, asking, anew, open_target=opener)
        return Watched(Done(folder=folder, estimate=wait_for(plan, flags.quiet).estimate), {})
    with open_history(folder) as history:
        watcher = Watcher(folder, history, options)
        done = wait_for(partial(watcher.run, source, model, run, opener, command), flags.quiet)
        if done.details:
            _write(done.details, folder, junit, markdown)
        else:  # Not even a first round has finished.
            for path, text in ((junit, ci.NO_JUNIT), (markdown, ci.NO_MARKDOWN)):
                if path:
                    write_text(Path(path), text)
        return Watched(done, done.details.model_dump(mode="json") if done.details else {})


def _write(
    summary: WatchSummary, folder: Path, junit: AnyPath | None, markdown: AnyPath | None
) -> None:
    write_json(folder / Watched._file, summary.model_dump())
    write_text(folder / PAGE, watch_page(summary))
    for path, render in ((junit, ci.watch_junit), (markdown, ci.watch_markdown)):
        if path:
            write_text(Path(path), render(summary))

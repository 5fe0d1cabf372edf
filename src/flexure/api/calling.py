"""What the public functions share: sorting their keywords, and waiting for their work."""

from collections.abc import Callable, Coroutine, Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from html import escape
from io import StringIO
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console

from flexure.core import FlexureError, Interrupted, Notify, silent
from flexure.report import print_estimate
from flexure.report.progress import notify, run_with_progress
from flexure.runner import Done, Watch, run_sync

T = TypeVar("T")


class Result:
    """`summary` is what was found, and `path` the file that it is in. A dry run has `estimate`.

    A result can be given wherever that path can.
    """

    _file: str
    _print: Callable[[Console, Any], None]

    def __init__(self, done: Done) -> None:
        self.path: Path = done.folder / self._file
        self.summary: dict[str, Any] = done.summary
        self.estimate: dict[str, Any] | None = done.estimate

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        if self.estimate:
            return as_text(print_estimate, self.estimate)
        return as_text(self._print, self.summary)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def split_options(given: Mapping[str, Any], *kinds: Any) -> Iterator[Any]:
    """One options object of each kind, from keywords that belong to any of them."""
    names = [[each.name for each in fields(kind)] for kind in kinds]
    known = [name for group in names for name in group]
    for name in given.keys() - known:
        hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, known, 1))
        raise TypeError(f"unexpected keyword argument {name!r}{hint}")
    for kind, group in zip(kinds, names, strict=True):
        yield kind(**{name: given[name] for name in group if name in given})


def notifier(quiet: bool) -> Notify:
    return silent if quiet else notify


def wait_for(work: Callable[[Watch], Coroutine[Any, Any, T]], quiet: bool) -> T:
    if not quiet:
        return run_with_progress(work)
    watch = Watch()
    return run_sync(work(watch), watch.interruption)


def raise_if_stopped(reason: FlexureError | None) -> None:
    """Called once the partial results are written."""
    if isinstance(reason, Interrupted):
        raise KeyboardInterrupt
    if reason:
        raise reason


def as_text(show: Callable[[Console, Any], None], summary: Any) -> str:
    show(Console(file=(text := StringIO()), force_jupyter=False, color_system=None), summary)
    return text.getvalue().rstrip()


def as_frame(page: str) -> str:
    """A page for a notebook cell, in a frame that keeps its styles and script to itself."""
    style = "width: 100%; height: 42rem; border: 0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{escape(page)}"></iframe>'

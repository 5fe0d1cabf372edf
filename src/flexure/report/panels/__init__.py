"""Each probe's own picture: the module named after a section of the summary draws it."""

from importlib import import_module
from pkgutil import iter_modules

from flexure.report.panels.panel import Panel
from flexure.report.words import Summary


def panels_of(summary: Summary) -> list[Panel]:
    drawable = {module.name for module in iter_modules(__path__)}
    sections = (name for name in summary if name in drawable)
    return [import_module(f"{__name__}.{name}").panel(summary) for name in sections]

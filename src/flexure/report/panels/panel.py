"""What one probe's section of the summary looks like, whatever it is drawn on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flexure.report.charts import Chart


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class Panel:
    """The terminal shows only `findings`, which are whole sentences."""

    title: str
    findings: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Grid] = ()

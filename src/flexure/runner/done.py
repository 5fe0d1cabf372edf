"""How a command that writes one file of results ended."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flexure.core import FlexureError


@dataclass(frozen=True, kw_only=True)
class Done:
    """A dry run has only an `estimate`, and a run that had to stop may have no summary."""

    folder: Path
    summary: dict[str, Any] = field(default_factory=dict)
    estimate: dict[str, Any] | None = None
    stopped: FlexureError | None = None

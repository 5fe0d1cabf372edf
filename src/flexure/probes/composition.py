"""What composing did to the length of the replies."""

import math
from statistics import fmean
from typing import Any

from flexure.probes.evidence import Evidence


def analyse(evidence: Evidence) -> dict[str, Any]:
    """Fits log r = m log k, where r is output per task at size k over output alone."""
    alone = _output_per_task(evidence, "baseline")
    points = [
        (math.log(int(name.partition(":")[2])), math.log(tokens / alone))
        for name in evidence.conditions("compose:")
        if alone and (tokens := _output_per_task(evidence, name))
    ]
    spread = sum(x * x for x, _ in points)
    return {"token_slope": sum(x * y for x, y in points) / spread if spread else None}


def _output_per_task(evidence: Evidence, condition: str) -> float | None:
    counts = [
        trial.usage.output / len(trial.prompt.slots)
        for trial in evidence.trials[condition]
        if trial.usage and trial.usage.output is not None
    ]
    return fmean(counts) if counts else None

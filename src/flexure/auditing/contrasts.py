"""Two-sided tests of one run against another, as `comparison.json` holds them."""

from collections.abc import Sequence
from typing import Any

from flexure.stats import ALPHA, Mean, holm


def tested_difference(mean: Mean, scale: float = 1) -> dict[str, Any]:
    return {
        "difference": mean.value * scale,
        "interval": [end * scale for end in mean.interval()],
        "p_value": min(1.0, 2 * min(mean.p_below(), mean.negated().p_below())),
    }


def correct_together(tests: Sequence[dict[str, Any]]) -> None:
    for test, p_value in zip(tests, holm([each["p_value"] for each in tests]), strict=True):
        test |= {"p_value": p_value, "differs": p_value < ALPHA}

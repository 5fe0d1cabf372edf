"""Whether an audit that was given `--max-drop` lets a release through."""

from collections.abc import Mapping
from typing import Any

# Past this share of unscored outcomes, what was scored may not stand for the whole.
MOST_UNSCORED = 0.05


def judge_gate(summary: Mapping[str, Any]) -> dict[str, Any]:
    limit = summary["tolerance"]
    failures: list[dict[str, str]] = []
    warnings: list[dict[str, str]] = []

    def add(to: list[dict[str, str]], name: str, reason: str) -> None:
        to.append({"name": name, "reason": reason})

    for each in [{"name": "baseline", **summary["baseline"]}, *summary["conditions"]]:
        name, counts = each["name"], each["counts"]
        unscored = counts.get("failed", 0)
        if summary["measure"] == "accuracy":
            unscored += counts.get("ungraded", 0)
        if not each["tasks"] or unscored > MOST_UNSCORED * sum(counts.values()):
            add(failures, name, f"{unscored} of {sum(counts.values())} could not be scored")
        elif each.get("verdict") == "fragile" and round(-each["change"], 9) > limit:
            add(failures, name, f"drops {-each['change'] * 100:.1f} points")
        elif each.get("verdict", "robust") != "robust":
            reason = f"a drop of up to {-each['interval'][0] * 100:.1f} points is not ruled out"
            add(failures if summary.get("strict") else warnings, name, reason)
    if not summary["conditions"]:
        add(failures, "run", "no condition was measured")
    if summary["calls"]["unasked"]:
        add(failures, "run", "it did not finish")
    return {"passed": not failures, "failures": failures, "warnings": warnings}

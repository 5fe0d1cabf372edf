"""Whether an audit that was given `--max-drop` lets a release through."""

from collections.abc import Iterator, Mapping
from typing import Any

# Past this share of unscored outcomes, what was scored may not stand for the whole.
MOST_UNSCORED = 0.05


def judge_gate(summary: Mapping[str, Any]) -> dict[str, Any]:
    failures = dict(_failures(summary))
    doubts = {name: reason for name, reason in _doubts(summary) if name not in failures}
    if summary["strict"]:
        failures, doubts = failures | doubts, {}
    # A probe that applies to none of the tasks has no interval for --strict to ask about.
    doubts |= {each["name"]: f"it was not run: {each['reason']}" for each in summary["skipped"]}
    if summary.get("this_run", {}).get("calls") == 0 and "run" not in failures:
        doubts["run"] = "every reply is a stored one; if the model has changed, add --fresh"
    return {
        "passed": not failures,
        "failures": [{"name": name, "reason": reason} for name, reason in failures.items()],
        "warnings": [{"name": name, "reason": reason} for name, reason in doubts.items()],
    }


def _failures(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for each in [{"name": "baseline", **summary["baseline"]}, *summary["conditions"]]:
        name, counts = each["name"], each["counts"]
        unscored = counts.get("failed", 0)
        if summary["measure"] == "accuracy":
            unscored += counts.get("ungraded", 0)
        if not counts:
            yield name, "it was not reached"
        elif not each["tasks"] or unscored > MOST_UNSCORED * sum(counts.values()):
            yield name, f"{unscored} of {sum(counts.values())} could not be scored"
        elif each.get("is_too_low"):
            yield name, "it is so low that no drop above the limit could show"
        elif each.get("verdict") == "fragile" and round(-each["change"], 9) > summary["tolerance"]:
            yield name, f"it drops {-each['change'] * 100:.1f} points"
    if summary["calls"]["unasked"]:
        yield "run", "it did not finish"
    elif not summary["conditions"]:
        yield "run", "no condition was measured"


def _doubts(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for each in summary["conditions"]:
        if each["verdict"] != "robust" and each["interval"]:
            most = f"a drop of up to {-each['interval'][0] * 100:.1f} points is not ruled out"
            yield each["name"], f"{each['verdict']}, and {most}"

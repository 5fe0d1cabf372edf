"""False alarms, coverage and power of whole audits of simulated models.

Run from the repository root: python -m benchmarks.calibration
"""

from collections import defaultdict
from statistics import fmean
from tempfile import TemporaryDirectory

import flexure
from tests.simulator import Simulated, parcel_rows


def conditions_of(model, rows, **options):
    with TemporaryDirectory() as folder:
        return flexure.audit(rows, model, out=folder, quiet=True, screen=0, **options).summary[
            "conditions"
        ]


def no_effect(seen):
    """Tasks differ in difficulty, and a composed reply is good or bad as a whole, at no loss."""
    usual = (0.3, 0.7, 0.9)[seen.item % 3]
    return float(seen.luck < usual)


def false_alarms(runs, tasks, references=True):
    """The share of runs with any fragile verdict, and of intervals that hold the true zero."""
    rows = parcel_rows(tasks, references)
    audits = [conditions_of(Simulated(no_effect, seed=seed), rows) for seed in range(runs)]
    alarms = fmean(any(each["verdict"] == "fragile" for each in audit) for audit in audits)
    intervals = [each["interval"] for audit in audits for each in audit]
    return alarms, fmean(low <= 0 <= high for low, high in intervals)


def power(runs, harms=lambda seen: seen.is_uppercase or seen.size > 1, **options):
    """How often a drop from 90% to 80% on 500 tasks is found, in capitals and when composed."""

    def chance(seen):
        return 0.8 if harms(seen) else 0.9

    found = defaultdict(list)
    for seed in range(runs):
        for each in conditions_of(Simulated(chance, seed=seed), parcel_rows(500), **options):
            if each["probe"] in ("uppercase", "compose"):
                found[each["name"]].append(each["verdict"] == "fragile")
    return {name: fmean(verdicts) for name, verdicts in sorted(found.items())}


if __name__ == "__main__":
    print("Simulated models, default probes (12 conditions).")
    for tasks, runs in ((30, 200), (200, 60)):
        for references in (True, False):
            alarms, coverage = false_alarms(runs, tasks, references)
            print(f"{tasks=} {runs=} {references=}: alarms {alarms:.1%}, coverage {coverage:.1%}")
    print("Found in 80 runs:", power(80))
    print("Alone, in capitals:", power(80, lambda seen: seen.is_uppercase)["uppercase"])
    print("Alone, at size 20:", power(80, lambda seen: seen.size == 20)["compose:20"])

"""What `flexure answer` saves and loses on simulated models, where the truth is known.

Run from the repository root: python -m benchmarks.batching [--seeds N] [SCENARIO ...]
"""

import argparse
import math
from dataclasses import dataclass
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory
from zlib import crc32

import flexure
from flexure.prompts import Template
from tests.simulator import FIRST, Simulated

SIZES = (1, 3, 6, 10, 20)
# The planner's constants were chosen on lower seeds.
FIRST_SEED = 200
PRICE = (1.0, 4.0)
SYSTEM = "You check records for a warehouse. Be exact, and keep to the format asked for. " * 3
FILLER = "today please quickly again record entry client branch north south urgent draft".split()


@dataclass(frozen=True)
class Family:
    """Loses nothing up to `safe`, and `harm` of its accuracy for each doubling beyond."""

    words: str
    accuracy: float
    thinking: int
    safe: int
    harm: float = 0.0

    def chance(self, size):
        return self.accuracy * max(0.1, 1 - self.harm * max(0.0, math.log2(size / self.safe)))


def families(*rows):
    topics = (
        "look up the shelf code for crate",
        "count the pallets listed under order",
        "convert the weight shown on label",
        "find the postage band of packet",
        "total the invoice lines after discount in batch",
        "schedule the vans around roadworks for route",
        "reconcile both ledgers and explain the gap in account",
        "forecast seasonal demand with returns for product",
    )
    return [Family(topic, *row) for topic, row in zip(topics, rows, strict=False)]


MIXED = families(
    (0.97, 40, 20),
    (0.95, 80, 20),
    (0.93, 120, 20),
    (0.90, 100, 20),
    (0.92, 160, 6, 0.12),
    (0.88, 200, 3, 0.12),
    (0.85, 250, 1, 0.12),
    (0.80, 300, 1, 0.20),
)
STURDY = families(*[(accuracy, 120, 20) for accuracy in (0.97, 0.93, 0.9, 0.85)])
FRAIL = families(*[(accuracy, 120, 1, 0.15) for accuracy in (0.97, 0.93, 0.9, 0.85)])


@dataclass(frozen=True)
class Scenario:
    families: list
    is_yes_or_no: bool = False
    text_reveals_family: bool = True
    # From halfway through the job, the model is as in these.
    drifts_to: list | None = None

    def family(self, item, drifted=False):
        among = self.drifts_to if drifted else self.families
        return among[crc32(str(item * 7919).encode()) // 97 % len(among)]

    def rows(self, count):
        def question(item):
            rng, family = Random(-item), self.family(item)
            shown = family if self.text_reveals_family else rng.choice(self.families)
            return f"{' '.join(rng.sample(FILLER, 4))}: {shown.words} {FIRST + item}."

        return [{"id": item, "question": question(item)} for item in range(count)]


SCENARIOS = {
    "mixed": Scenario(MIXED),
    "yes-no": Scenario(families((0.75, 120, 20), (0.75, 120, 3, 0.06)), is_yes_or_no=True),
    "nothing-fragile": Scenario(STURDY),
    "everything-fragile": Scenario(FRAIL),
    "hidden": Scenario(MIXED, text_reveals_family=False),
    "drift": Scenario(STURDY, drifts_to=FRAIL),
}


class World(Simulated):
    """Keeps the bill, and the true loss that each task's last composed answer ran."""

    def __init__(self, scenario, count, seed):
        super().__init__(self.chance_of, self.thinking_of, shows_thinking=False, seed=seed)
        self.scenario, self.count = scenario, count
        self.families = [scenario.family(item) for item in range(count)]
        self.met, self.losses, self.bill = set(), {}, 0.0

    def chance_of(self, seen):
        self.met.add(seen.item)
        family = self.families[seen.item]
        if self.scenario.drifts_to and len(self.met) > self.count / 2:
            family = self.scenario.family(seen.item, drifted=True)
        if seen.size > 1:
            self.losses[seen.item] = family.chance(1) - family.chance(seen.size)
        return family.chance(seen.size)

    def thinking_of(self, seen):
        return self.families[seen.item].thinking * seen.size**-0.5

    def answer(self, seen):
        if not self.scenario.is_yes_or_no:
            return super().answer(seen)
        return "yes" if (self.rng.random() < self.chance(seen)) == seen.item % 2 else "no"

    def reply_to(self, contents):
        reply = super().reply_to(contents)
        self.bill += reply.usage.input * PRICE[0] + reply.usage.output * PRICE[1]
        return reply


def bill_at(sizes, scenario, rows):
    """What the job would cost with these sizes, no calibration and no checks."""
    world, template = World(scenario, len(rows), 0), Template(system=SYSTEM)
    for size in SIZES:
        tasks = [
            flexure.Task(id="", question=row["question"], kind=kind_of(scenario))
            for row, own in zip(rows, sizes, strict=True)
            if own == size
        ]
        for start in range(0, len(tasks), size):
            world.reply_to([each.content for each in template.render(tasks[start : start + size])])
    return world.bill


def kind_of(scenario):
    return "yesno" if scenario.is_yes_or_no else "number"


def run_job(scenario, rows, seed, **options):
    """The bill, the true drop, and the job's own summary."""
    world = World(scenario, len(rows), seed)
    fixed = {"system": SYSTEM, "price": PRICE, "kind": kind_of(scenario), "quiet": True}
    with TemporaryDirectory() as folder:
        answers = flexure.answer(rows, world, out=folder, seed=seed, **fixed, **options)
        drop = fmean(world.losses[int(each["id"])] if each["size"] > 1 else 0 for each in answers)
    return world.bill, drop, answers.summary


def report(name, count, seeds, max_drop, confidence):
    scenario = SCENARIOS[name]
    rows = scenario.rows(count)
    results = [run_job(scenario, rows, s, max_drop=max_drop, confidence=confidence) for s in seeds]
    alone = bill_at([1] * count, scenario, rows)
    drifted = bool(scenario.drifts_to)
    safe = [scenario.family(item, drifted and item > count / 2).safe for item in range(count)]
    oracle = 1 - bill_at(safe, scenario, rows) / alone
    savings, drops = [1 - bill / alone for bill, _, _ in results], [drop for _, drop, _ in results]
    within = sum(drop <= max_drop / 100 for drop in drops)
    print(
        f"{name}: net saving {fmean(savings):.1%} ({min(savings):.1%} to {max(savings):.1%}), "
        f"reported {fmean(each['saving'] for _, _, each in results):.1%}, oracle {oracle:.1%}; "
        f"true drop {fmean(drops) * 100:.2f} (worst {max(drops) * 100:.2f}), "
        f"within budget in {within} of {len(drops)}; "
        f"calibrated on {fmean(each['plan'].get('tasks', 0) for _, _, each in results):.0f}; "
        f"alarms in {sum(bool(each['alarms']) for _, _, each in results)}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=SCENARIOS, help=", ".join(SCENARIOS))
    parser.add_argument("--tasks", type=int, default=50_000)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--max-drop", type=float, default=2)
    parser.add_argument("--confidence", type=float)
    given = parser.parse_args()
    print(
        f"Simulated: {given.tasks:,} tasks, no references, a budget of {given.max_drop:g} points."
    )
    for name in given.scenarios:
        report(
            name,
            given.tasks,
            range(FIRST_SEED, FIRST_SEED + given.seeds),
            given.max_drop,
            given.confidence,
        )

"""`plan.json`: a size for any task, and the model, settings and template that it holds for."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flexure.batching.features import Encoder, Space
from flexure.core import InputError, Task
from flexure.core.files import read_json
from flexure.prompts import can_share, state_task

FORMAT = 1


class Placement(NamedTuple):
    size: int = 1
    expected_loss: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A task's score is its features times `weights`; `cuts` part the scores into bins."""

    features: str
    space: Space
    weights: list[float]
    cuts: list[float]
    bins: list[Placement]

    async def place(self, tasks: Sequence[Task], encode: Encoder) -> list[Placement | None]:
        """None for a task unlike those calibrated."""
        rows = await encode(tasks)
        bins = np.searchsorted(self.cuts, self.space.project(rows) @ np.array(self.weights))
        familiar = self.space.familiar(tasks, rows)
        return [self.bins[at] if known else None for at, known in zip(bins, familiar, strict=True)]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Rule":
        rule = cls(
            features=str(stored["features"]),
            space=Space(**stored["space"]),
            weights=[float(weight) for weight in stored["weights"]],
            cuts=[float(cut) for cut in stored["cuts"]],
            bins=[_placement(*each) for each in stored["bins"]],
        )
        width = len(rule.space.axes or rule.space.columns or ())
        if len(rule.bins) != len(rule.cuts) + 1 or len(rule.weights) != width:
            raise ValueError("its predictor's parts differ in length")
        return rule


@dataclass(frozen=True, kw_only=True)
class Plan:
    """`share` is the part of the eligible tasks that is batched: below 1 to keep to a bound."""

    holds_for: dict[str, Any]
    budget: float
    confidence: float | None = None
    kinds: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    cost_ratios: list[float] = field(default_factory=list)
    corrections: dict[str, float] = field(default_factory=dict)
    share: float = 1.0
    expected_loss: float = 0.0
    known: dict[str, Placement] = field(default_factory=dict)
    rule: Rule | None = None
    evidence: dict[str, Any] = field(default_factory=dict)

    async def place(self, tasks: Sequence[Task], encode: Encoder) -> list[Placement | None]:
        """None for a task that the plan does not cover, which goes alone."""
        digests = [digest(task) for task in tasks]
        placements = [self.known.get(each) for each in digests]
        new = [index for index, placement in enumerate(placements) if not placement]
        if self.rule and new:
            predicted = await self.rule.place([tasks[index] for index in new], encode)
            for index, placement in zip(new, predicted, strict=True):
                placements[index] = placement
        return [
            Placement()
            if placement and not (lot(name) < self.share and can_share(task))
            else placement
            for task, name, placement in zip(tasks, digests, placements, strict=True)
        ]

    def capped_at(self, largest: int) -> "Plan":
        if not self.rule:
            return self
        bins = [each._replace(size=min(each.size, largest)) for each in self.rule.bins]
        return replace(self, rule=replace(self.rule, bins=bins))

    def step_down(self, size: int, steps: int) -> int:
        ladder = [1, *(each for each in self.sizes if each <= size)]
        return ladder[max(0, len(ladder) - 1 - steps)]

    def require(self, described: Mapping[str, Any]) -> None:
        """Fragility belongs to one model, asked in one way."""
        here = json.loads(json.dumps(described))
        if here["model"] != self.holds_for["model"]:
            raise InputError(
                f"the plan was measured on {self.holds_for['model']}, not {here['model']}, and "
                "what is fragile differs between models: make a new plan"
            )
        for part in ("settings", "template"):
            then, now = self.holds_for[part], here[part]
            for name in sorted(then.keys() | now.keys()):
                if then.get(name) != now.get(name):
                    raise InputError(
                        f"the plan was measured with a different {part.rstrip('s')}: {name} was "
                        f"{_shown(then.get(name))} and is now {_shown(now.get(name))}. "
                        "Give the same flags again, or make a new plan"
                    )

    def to_json(self) -> dict[str, Any]:
        plan = asdict(self)
        return {"format": FORMAT, **plan.pop("holds_for"), "evidence": None, **plan}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Plan":
        return cls(
            holds_for={
                "model": str(stored["model"]),
                "endpoint": str(stored["endpoint"]),
                "settings": dict(stored["settings"]),
                "template": dict(stored["template"]),
            },
            budget=float(stored["budget"]),
            confidence=stored["confidence"] and float(stored["confidence"]),
            kinds=[str(kind) for kind in stored["kinds"]],
            sizes=[int(size) for size in stored["sizes"]],
            cost_ratios=[float(ratio) for ratio in stored["cost_ratios"]],
            corrections={form: float(each) for form, each in stored["corrections"].items()},
            share=float(stored["share"]),
            expected_loss=float(stored["expected_loss"]),
            known={name: _placement(*each) for name, each in stored["known"].items()},
            rule=Rule.from_json(stored["rule"]) if stored["rule"] else None,
            evidence=dict(stored["evidence"]),
        )

    @classmethod
    def load(cls, path: Path) -> "Plan":
        path = path / "plan.json" if path.is_dir() else path
        stored = read_json(path, "plan", FORMAT)
        try:
            return cls.from_json(stored)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{path} is not a plan that `flexure plan` wrote: {cause}") from error


def digest(task: Task) -> str:
    """Names a task by its text, since ids are only row numbers in many files."""
    return hashlib.sha256(state_task(task).encode(errors="replace")).hexdigest()[:16]


def lot(name: str, draw: int = 0) -> float:
    """A number from 0 to 1 out of a hex digest, so that a rerun draws the same tasks."""
    return int(name[6 * draw : 6 * draw + 6], 16) / 16**6


def _placement(size: Any, loss: Any) -> Placement:
    if int(size) < 1:
        raise ValueError(f"it has a size of {size}")
    return Placement(int(size), float(loss))


def _shown(value: Any) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) < 80 else f"{text[:76]}..."

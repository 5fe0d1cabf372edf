"""What each lean context would save in use, and the cheapest one that is shown to be safe.

An audit's own bill would mislead: it asks a trace's steps out of order, and an agent's episodes
find their plain twins' requests in the cache. So each step is billed as if only the step before it,
and the system prompt, were cached.
"""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from flexure.core import Message, Task, Usage
from flexure.core.edits import edited_turns
from flexure.formats import AuditHeader, AuditSummary, LeanContexts
from flexure.models import Price
from flexure.perturbations.lean import NAME, policy_named, shared_turns, size_of
from flexure.perturbations.requests import Interception
from flexure.probes import Evidence
from flexure.probes.agents import USUAL_POLICIES
from flexure.runner import Episode
from flexure.runner.tally import CHARACTERS_PER_TOKEN

# With no price, every token counts alike, but for a cached one. A tenth is the usual rate.
IN_TOKENS = Price(1.0, 1.0, 0.1)
_PLAIN = Interception(name="baseline")


class Billed(NamedTuple):
    """The tokens of one step, of which a cache would hold `repeated`."""

    input: float
    repeated: float
    output: float


class Rates(NamedTuple):
    price: Price
    has_cache: bool
    # Whether what is not read from the cache is written to it, at that rate.
    writes: bool

    def cost(self, steps: Iterable[Billed]) -> float:
        price = self.price
        fresh = price.cache_write if self.has_cache and self.writes else price.input
        cached = price.cached if self.has_cache else fresh
        return sum(
            (step.input - step.repeated) * fresh
            + step.repeated * cached
            + step.output * price.output
            for step in steps
        )

    def saving(self, plain: Iterable[Billed], lean: Iterable[Billed]) -> float:
        whole = self.cost(plain)
        return 1 - self.cost(lean) / whole if whole else 0.0


def add_savings(summary: AuditSummary, evidence: Evidence) -> None:
    """Gives each lean context's condition its saving, and the summary its recommendation."""
    conditions = [each for each in summary.conditions if each.is_lean]
    if not conditions:
        return
    usages = [each.usage for own in evidence.episodes.values() for each in own if each.usage]
    price, is_priced = _price(summary)
    has_cache = any(each.cached for each in usages)
    rates = Rates(price, has_cache, writes=any(each.cache_written for each in usages))
    uncached = {}
    for condition in conditions:
        bill = _of_episodes if summary.agent else _of_steps
        if (steps := bill(summary, evidence, condition.name)) is not None:
            condition.saving = rates.saving(*steps)
            uncached[condition.name] = rates._replace(has_cache=False).saving(*steps)
    safe = [each for each in conditions if each.verdict == "robust" and (each.saving or 0) > 0]
    best = max(safe, key=lambda each: each.saving or 0, default=None)
    summary.lean_context = LeanContexts(
        has_cache=has_cache,
        is_priced=is_priced,
        savings_without_cache=uncached,
        recommended=best.name
        if best and summary.complete and not summary.baseline.is_too_low
        else None,
    )


def forecast_savings(
    tasks: Sequence[Task], header: AuditHeader, probes: Sequence[str]
) -> dict[str, Any]:
    """What each policy would save on recorded steps, by their lengths and with no call."""
    named = [each.partition(":")[2] for each in probes if each.startswith(f"{NAME}:")]
    (price, is_priced), policies = _price(header), {}
    plain = [_estimated(task, _PLAIN, header) for task in tasks]
    for policy in map(
        policy_named, named if named and NAME not in probes else (*USUAL_POLICIES, *named)
    ):
        lean = [_estimated(task, policy, header) for task in tasks]
        policies[policy.name] = {
            name: Rates(price, has_cache, header.writes_cache).saving(plain, lean)
            for name, has_cache in (("with_cache", True), ("without_cache", False))
        }
    return {"is_priced": is_priced, "policies": policies}


def _price(header: AuditHeader) -> tuple[Price, bool]:
    price = Price(**header.price) if header.price else None
    return (price, True) if price and (price.input or price.output) else (IN_TOKENS, False)


def _of_episodes(
    header: AuditHeader, evidence: Evidence, name: str
) -> tuple[list[Billed], list[Billed]] | None:
    """The steps of a live agent, plain and lean, on the tasks that both finished."""
    plain, lean = (_by_task(evidence.episodes[each]) for each in ("baseline", name))
    tasks = plain.keys() & lean.keys()
    sides = [[each for task in tasks for each in side[task]] for side in (plain, lean)]
    if not tasks or any(each.usage and each.usage.input is None for own in sides for each in own):
        return None

    def steps(side: dict[str, list[Episode]]) -> Iterator[Billed]:
        for episodes in (side[task] for task in tasks):
            share = 1 / len(episodes)
            for step in (s for each in episodes if each.transcript for s in each.transcript.steps):
                usage = step.usage
                counts = usage.input or 0, min(step.repeated, usage.cached or 0), usage.output or 0
                yield Billed(*(share * each for each in counts))

    return list(steps(plain)), list(steps(lean))


def _of_steps(
    header: AuditHeader, evidence: Evidence, name: str
) -> tuple[list[Billed], list[Billed]] | None:
    """Every recorded step, plain and lean. One that the policy leaves alone was asked only once."""
    policy = policy_named(name.partition(":")[2])
    plain, lean = (_by_task(evidence.episodes[each]) for each in ("baseline", name))
    sides: tuple[list[Billed], list[Billed]] = [], []
    for id, episodes in plain.items():
        task = evidence.tasks[id]
        estimate = _estimated(task, _PLAIN, header)
        before = _counted(estimate, episodes)
        after = _estimated(task, policy, header)
        if id in lean:
            after = _counted(after, lean[id])
        else:
            scale = before.input / estimate.input
            after = Billed(after.input * scale, after.repeated * scale, before.output)
        sides[0].append(before)
        sides[1].append(after)
    return sides if plain else None


def _by_task(episodes: Iterable[Episode]) -> dict[str, list[Episode]]:
    found: dict[str, list[Episode]] = {}
    for episode in (each for each in episodes if each.usage and not each.failure):
        found.setdefault(episode.prompt.slots[0].id, []).append(episode)
    return found


def _estimated(task: Task, policy: Interception, header: AuditHeader) -> Billed:
    """A recorded step under the policy, by its length."""

    def request(turns: tuple[Message, ...]) -> tuple[Message, ...]:
        return edited_turns(turns, policy.edits(turns, task.tools))

    replies = [at for at, turn in enumerate(task.messages) if turn.role == "assistant"]
    turns, earlier = request(task.messages), request(task.messages[: max(replies, default=0)])
    tools = size_of((), task.tools)
    read, repeated = (
        (tools + size_of(each)) / CHARACTERS_PER_TOKEN
        for each in (turns, shared_turns(earlier, turns))
    )
    # A step in words is recorded as calling nothing, so the one before it stands for its length.
    written = size_of([task.messages[at] for at in replies[-1:]]) / CHARACTERS_PER_TOKEN
    return Billed(read, repeated if repeated >= header.least_cached else 0, written)


def _counted(estimate: Billed, episodes: Sequence[Episode]) -> Billed:
    """The estimate at the scale of the tokens that were reported for it, if any were."""
    usages: list[Usage] = [each.usage for each in episodes if each.usage and each.usage.input]
    if not usages:
        return estimate
    read = fmean(each.input or 0 for each in usages)
    written = fmean(each.output or 0 for each in usages)
    return Billed(read, read * estimate.repeated / estimate.input, written)

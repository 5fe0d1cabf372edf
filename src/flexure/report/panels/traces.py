"""The panels for a recorded trace, and for lean contexts."""

import shlex
from collections.abc import Sequence

from flexure.formats import AuditSummary, Condition, StepGroup
from flexure.probes.agents import DECAY_CONTROL, DECAY_POLICY
from flexure.report import words
from flexure.report.page import Grid, Panel

REPLAY_IS_BLIND = (
    "Each step was asked with its recorded history, so this cannot see the extra steps that "
    "forgetting may cause. Try the policy on the live agent before you rely on it."
)


def trace(summary: AuditSummary) -> Panel:
    section = summary["trace"]
    kinds = " and ".join(
        f"{_level(each)} on the {each.steps:,} steps in {each.name}"
        for each in section.kinds["baseline"]
    )
    findings = [
        f"In {words.plural(section.episodes, 'episode')}, agreement is {kinds}. "
        "A step in words agrees whenever the model calls no tool."
    ]
    if helped := [each.name for each in section.by_step if (each.lean_interval or (0,))[0] > 0]:
        findings.append(f"A lean context raises agreement at steps {', '.join(helped)}.")
    if lean := section.lean_condition:
        policy = f"lean-context:{DECAY_POLICY}" if lean == DECAY_CONTROL else lean
        findings.append(
            f"The report has agreement by step and by context length, also under {policy}."
        )
    by_kind = [
        (condition, each.name, f"{each.steps:,}", _level(each))
        for condition, groups in section.kinds.items()
        for each in groups
    ]
    return Panel(
        title="Where agreement decays",
        findings=findings,
        tables=[
            Grid(("condition", "recorded step", "steps", "agreement"), by_kind),
            _decay("place in the episode", section.by_step),
            _decay("tokens of context", section.by_length),
        ],
    )


def _level(group: StepGroup) -> str:
    return f"{words.percent(group.agreement)} ({words.between(group.interval)})"


def _decay(title: str, groups: Sequence[StepGroup]) -> Grid:
    header = (
        title,
        "steps",
        "agreement",
        "change with a lean context",
        "reasoning tokens",
        "if lean",
    )
    rows = [
        (
            each.name,
            f"{each.steps:,}",
            _level(each),
            f"{words.change(each.lean_change, each.lean_interval)} on {each.lean_steps:,}"
            if each.lean_interval
            else "leaves them as they are",
            words.count(each.reasoning_tokens),
            words.count(each.lean_reasoning_tokens),
        )
        for each in groups
    ]
    has_reasoning = any(each.reasoning_tokens is not None for each in groups)
    width = len(header) if has_reasoning else -2
    return Grid(header[:width], [row[:width] for row in rows])


def lean_context(summary: AuditSummary) -> Panel:
    section = summary["lean_context"]
    tried = [each for each in summary.conditions if each.name in section.savings_without_cache]
    tried.sort(key=lambda each: -(each.saving or 0))
    unit = "the bill" if section.is_priced else "the tokens"
    cache = (
        "with the provider's cache" if section.has_cache else "with no cache, since none was seen"
    )
    limit = f"a drop of {words.tolerance(summary)}"
    findings = [
        f"{each.name} ({words.shown_verdict(each, summary)}) {_saves(each)} of {unit}, {cache}."
        for each in tried
    ]
    if best := section.recommended:
        serving = [
            "flexure",
            "serve",
            "-m",
            summary.model,
            "--lean-context",
            best.partition(":")[2],
        ]
        findings.append(
            f"Recommended: {best}, the cheapest that is shown to be within {limit}. "
            f"`{shlex.join(serving)}` applies it."
        )
    else:
        findings.append(f"No policy is recommended: none both saves and is shown within {limit}.")
    rows = [
        (
            each.name,
            words.percent(each.saving),
            words.percent(section.savings_without_cache[each.name]),
            words.change(each.change, each.interval) if each.interval else "",
            words.shown_verdict(each, summary),
        )
        for each in tried
    ]
    return Panel(
        title="Lean contexts",
        findings=[*findings, REPLAY_IS_BLIND] if summary.is_trace else findings,
        tables=[Grid(("policy", "saving", "with no cache", "change, in points", "verdict"), rows)],
    )


def _saves(condition: Condition) -> str:
    saving = condition.saving or 0.0
    return f"{'saves' if saving >= 0 else 'adds'} {words.percent(abs(saving))}"

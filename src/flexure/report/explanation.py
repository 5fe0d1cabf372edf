"""What `explain` found, for the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console

from flexure.core.errors import shortened
from flexure.formats import Cause, Effect, Explanation
from flexure.report import words
from flexure.report.terminal import say

MOST_LISTED, LONGEST_ANSWER, LONGEST_EXAMPLE = 10, 160, 400
BY_NEIGHBOURS = ("neighbour", "company")


def print_explanation(console: Console, found: Explanation) -> None:
    if not found.complete:
        say(console, "Unfinished: these results are partial.", "bold yellow")
    say(console, f"{found.model}: {flips_in_words(found)}", "bold")
    for cause in found.causes:
        say(console, f"\n{cause_in_words(cause, found.unit)}")
        for line in evidence_in_words(cause, found.unit):
            say(console, f"  {line}", "dim")
    for line in remarks_in_words(found):
        say(console, f"\n{line}")
    against = f", where the audit took {found.audit_calls:,}" if found.audit_calls else ""
    calls = f"The explanation took {words.plural(found.calls, 'call')}{against}."
    say(console, f"\n{calls} {words.new_calls(found.this_run.to_json())}")


def flips_in_words(found: Explanation) -> str:
    if not found.flips:
        return "No flip was asked again." if found.passed_over else "No flip to shrink."
    flips = words.plural(found.flips, "flip")
    sentence = f"{found.repeated:,} of {flips} went wrong when asked again."
    if found.steps:
        sentence = f"{found.repeated:,} of {flips} came at a step that fails only with the edit."
    if found.undecided:
        sentence += f" {found.undecided:,} could not be decided."
    if found.passed_over:
        # An audit's page also counts the flips that mended an answer.
        which = " that broke a right answer" if found.measure == "accuracy" else ""
        sentence += f" They are a sample of the {found.flips + found.passed_over:,}{which}."
    return sentence


def cause_in_words(cause: Cause, unit: str = "task") -> str:
    tasks = words.plural(len(cause.tasks), unit)
    if cause.kind == "step":
        return f"{cause.condition}: in {tasks}, {cause.text}."
    if cause.kind == "slice":
        return f"{cause.condition}: {len(cause.tasks):,} new failures are among {cause.what}."
    return f"{cause.condition}: {cause.what} breaks {tasks}."


def evidence_in_words(cause: Cause, unit: str) -> list[str]:
    """A cause's effect, and an example."""
    then, now = cause.confusions[0]
    if cause.kind == "step":
        return [f"In one, it {now}. Without the edit, it {then}."]
    then, now = (
        repr(shortened(each, LONGEST_ANSWER)) if each else "no answer" for each in (then, now)
    )
    example = f"Example: {shortened(cause.example, LONGEST_EXAMPLE)!r}"
    lines = [f"{example}. Most often, {then} becomes {now}."]
    return [_effect_in_words(cause, cause.effect, unit), *lines] if cause.effect else lines


def _effect_in_words(cause: Cause, effect: Effect, unit: str) -> str:
    change = words.change(effect.change, effect.interval, " points")
    if not effect.control:
        return f"The audit measured {change}. No smaller cause was confirmed."
    if cause.kind == "slice":
        return (
            f"{effect.broken:,} of {effect.tasks:,} that were right now fail, or {change}, against "
            f"{effect.control_broken:,} of the {effect.control_tasks:,} others. A search of all "
            "columns, words and lengths seldom finds as much by chance."
        )
    return (
        f"On {effect.tasks:,} {unit}s that did not suggest it, it broke {effect.broken:,}, and "
        f"{effect.control} broke {effect.control_broken:,}: {change}."
    )


def remarks_in_words(found: Explanation) -> Iterator[str]:
    """What there is to say beside the causes."""
    units = f"{found.unit}s"
    if shaky := found.shaky:
        yield (
            f"Any edit may flip these shaky {units}: {_listed(shaky.tasks, 2 * MOST_LISTED)}. A "
            f"neutral sentence broke {len(shaky.tasks):,} of {len(shaky.tried):,} {units} that had "
            f"flipped, and {shaky.others_broken:,} of {shaky.others:,} that had not."
        )
    yield from found.notes
    leads = [*found.causes, *found.unconfirmed]
    is_named = any(each.condition == "regression" and each.kind != "slice" for each in leads)
    if found.changes and not is_named:
        yield f"No change was confirmed as a cause: {_listed(found.changes, between='; ')}."
    if found.unconfirmed:
        suspects = [f"{each.what} ({each.condition})" for each in found.unconfirmed]
        yield (
            f"Suspected, but not confirmed on other {units}: {_listed(suspects, between='; ')}. "
            f"More {units} or a larger --budget may tell."
        )
    elif not (found.causes or shaky) and (found.flips or found.passed_over):
        yield "No cause was confirmed." + (
            " The flips may be noise." if found.flips else " Give a larger --budget."
        )


def _listed(items: Sequence[str], most: int = MOST_LISTED, between: str = ", ") -> str:
    rest = f"{between}and {len(items) - most:,} more" if len(items) > most else ""
    return between.join(items[:most]) + rest


def files_in_words(found: Explanation, folder: Path) -> str:
    lines = [f"Causes: {folder / 'explanation.json'}, and at the head of {folder / 'report.html'}"]
    if found.regressions:
        tasks = words.plural(found.regressions, found.unit)
        lines += [
            f"Regression suite ({tasks}): {folder / 'regressions.jsonl'}",
            "To test a fix, audit that file with --min-accuracy and your prompt's flags, leaving "
            "out any that names a column.",
        ]
        if any(each.kind in BY_NEIGHBOURS for each in (*found.causes, *found.unconfirmed)):
            lines.append("For the flips by neighbours, add --probes compose and --max-drop.")
        if found.measure != "accuracy":
            lines.append("Its references are this model's own answers to the unedited tasks.")
    if found.beyond_a_row:
        cause = "are steps of an agent" if found.steps else "came from other turns or tools"
        lines.append(
            f"No task file can hold {words.plural(found.beyond_a_row, 'flip')}, which {cause}: "
            "gate on their probes with --max-drop."
        )
    return "\n".join(lines)

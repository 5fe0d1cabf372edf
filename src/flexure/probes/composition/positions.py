"""Whether a task's place in the prompt decides what it gets and what it loses."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from flexure.probes.composition.design import composed
from flexure.probes.composition.tokens import Tokens
from flexure.probes.evidence import Evidence, Scored
from flexure.stats import Pair, paired_change

# Neighbouring positions are pooled, since each of twenty would hold too few tasks.
MOST_PARTS = 5


def position_effect(evidence: Evidence, tokens: Tokens, size: int) -> dict[str, Any] | None:
    scored = [
        each for each in evidence.of(composed(size)) if each.outcome.task_id in evidence.baseline
    ]
    if size < 2 or not scored:
        return None
    count = min(size, MOST_PARTS)
    parts = [range(n * size // count + 1, (n + 1) * size // count + 1) for n in range(count)]
    return {
        "size": size,
        "parts": [_part(evidence, tokens, size, scored, part) for part in parts],
        **_late_against_early(evidence, size, scored),
    }


def _part(
    evidence: Evidence, tokens: Tokens, size: int, scored: Sequence[Scored], part: range
) -> dict[str, Any]:
    pairs = evidence.pairs(each for each in scored if each.outcome.position in part)
    change = paired_change(pairs) if pairs else None
    lengths = [
        (length, tokens.alone[task])
        for reply in tokens.composed.get(size, ())
        for task, position, length in reply.by_slot()
        if position in part and task in tokens.alone
    ]
    expected = sum(alone for _, alone in lengths)
    return {
        "positions": (part[0], part[-1]),
        "change": change.value if change else None,
        "interval": change.interval() if change else None,
        "token_ratio": sum(length for length, _ in lengths) / expected if expected else None,
    }


def _late_against_early(evidence: Evidence, size: int, scored: Sequence[Scored]) -> dict[str, Any]:
    """Each prompt's second half against its first, so that a bad reply as a whole cancels."""
    halves: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for outcome, value, _ in scored:
        if side := 2 * outcome.position - size - 1:
            # A change runs from -1 to 1, and a pair takes scores from 0 to 1.
            halves[outcome.key][side > 0].append(
                (1 + value - evidence.baseline[outcome.task_id]) / 2
            )
    pairs = [
        Pair(reply, reply, fmean(early), fmean(late))
        for reply, (early, late) in halves.items()
        if early and late
    ]
    if not pairs:
        return {"late_minus_early": None, "interval": None}
    gap = paired_change(pairs)
    return {"late_minus_early": 2 * gap.value, "interval": [2 * end for end in gap.interval()]}

"""Shares out one trace of reasoning among the tasks that it was about.

Text after a label belongs to that task until another is named, and revisits add up. The paper
adds a dummy last task to absorb the wrap-up; Flexure measures the prompts that production sends,
so it looks for where the wrap-up starts.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from flexure.core import Reply

_LABEL = r"(?:Q|(?i:problem|question|task)[ ]?(?:\#|Q)?)(\d{1,4})(?!\w|[.,]\d)"
# "Q01 to Q06" and "Q02, Q03 and Q04" are about no one task.
_MENTION = re.compile(
    rf"\b{_LABEL}(?P<others>(?:(?:[ ]?[-–&]|,|,?[ ](?:and|to|through))[ ]?{_LABEL})*)"
)
_WRAP_UP = re.compile(
    r"""\b(?:(?:final|all|both)[ ](?:\w+[ ])?answers\b
        | answers[*_]{0,2}[ ]?(?::|are\b)
        | (?:to[ ]summari[sz]e|in[ ]summary|putting[ ](?:it|them)[ ]all[ ]together)\b
        | (?:compile|format|list)[ ](?:the[ ])?(?:final[ ])?(?:answers|results|output|response)\b
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# A revisit of no more characters than this only repeats an answer.
_RECAP = 120


class _Mention(NamedTuple):
    start: int
    slot: int | None


class Shares(NamedTuple):
    """Each slot's share of the trace, which holds an equal part of the opening and the wrap-up.

    Where no wrap-up was found, the share of the task named last is None, since it may hold one.
    """

    slots: Sequence[float | None]
    found_wrap_up: bool


def raw_trace(reply: Reply | None) -> str | None:
    """A summary of the reasoning says nothing of its length, so it is no trace."""
    return reply.reasoning if reply and not reply.reasoning_is_summary else None


def share_out(trace: str, size: int) -> Shares | None:
    """None unless the trace takes up every task by name."""
    mentions = [
        _Mention(match.start(), None if match["others"] else int(match[1]) - 1)
        for match in _MENTION.finditer(trace)
        if 1 <= int(match[1]) <= size
    ]
    if len({each.slot for each in mentions} - {None}) < size:
        return None
    wrap_up = _wrap_up(trace, mentions, size)
    ends = [*(each.start for each in mentions[1:]), wrap_up or len(trace)]
    own = [0] * size
    for (start, slot), end in zip(mentions, ends, strict=True):
        if slot is not None:
            own[slot] += end - start
    common = (len(trace) - sum(own)) / size
    unknown = None if wrap_up else mentions[-1].slot
    shares = [
        None if slot == unknown else (length + common) / len(trace)
        for slot, length in enumerate(own)
    ]
    return Shares(shares, wrap_up is not None)


def _wrap_up(trace: str, mentions: Sequence[_Mention], size: int) -> int | None:
    """Where the text after the last label stops being about that task."""
    *earlier, last = mentions
    if last.slot is None:
        return last.start
    is_revisit = any(each.slot == last.slot for each in earlier)
    if is_revisit and earlier[-1].slot != last.slot and last.start - earlier[-1].start <= _RECAP:
        # The last line of a list of answers is about as long as the one before it.
        return min(len(trace), 2 * last.start - earlier[-1].start)
    # Numbered steps look like a list of answers, but hold equations or differ in number.
    lines = "".join(rf"\n\n?{number}[.)] [^=\n]{{1,40}}(?![^\n])" for number in range(1, size + 1))
    cues = (cue.search(trace, last.start) for cue in (_WRAP_UP, re.compile(lines)))
    return min((cue.start() for cue in cues if cue), default=None)

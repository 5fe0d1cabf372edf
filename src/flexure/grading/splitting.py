"""Gives each slot of a prompt its own part of the reply, by label.

Numbered lists are the hard part, since one may hold answers or the steps of some working. So
labels are gathered into lists, and each list is taken or left as a whole.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import NamedTuple

from flexure.grading.labels import Header, Label, scan
from flexure.grading.markers import has_marker, is_blank, is_terse, last_bold
from flexure.grading.structured import Block, blocks

_SIGN_OFF = re.compile(
    r"\W{0,4}(?:I hope|hope th|let me know|please let|feel free|if you (?:need|have|want)|note\b|"
    r"all \w+ (?:answers|problems|questions)|these are|explanations?\b)",
    re.IGNORECASE,
)
_CORRECTS = re.compile(r"\b(?:actually|should be|correction|I meant)\b", re.IGNORECASE)
_BLANK_LINE = re.compile(r"\n[ \t]*+\n")
_RULE = re.compile(r"[-=_*]{3,}|</?answers?>")


class Section(NamedTuple):
    """`clear`: it is an answer, not only working. `open`: no label came after it."""

    text: str
    clear: bool
    open: bool = False


class _Cut(NamedTuple):
    """Where one text ends and that of label `number` begins. 0 is nobody's."""

    start: int
    end: int
    number: int = 0
    announced: bool = False
    in_brief_list: bool = False
    given: str | None = None


@dataclass
class _List:
    labels: list[Label] = field(default_factory=list)
    header: Header | None = None
    # The label of the section that it stands in.
    inside: Label | None = None


def split_reply(text: str, size: int) -> list[str | None]:
    """Each slot's text, or None where the reply has none under that label."""
    return [section.text if section and section.text else None for section in sections(text, size)]


def sections(text: str, size: int) -> list[Section | None]:
    text = text.replace("\r\n", "\n").strip()
    cuts = _cuts(text, size)
    if size == 1 and not any(cut.number == 1 for cut in cuts):
        # Without its label, the answer is whatever follows the header, or else everything.
        cuts = [_Cut(0, 0, 1), *(_Cut(*cut[:2], 1, True) for cut in cuts if not cut.number)]
    elif size == 1 and has_marker(text[: cuts[0].start]):
        cuts.insert(0, _Cut(0, 0, 1))
    found: list[Section | None] = [None] * size
    for cut, after in zip_longest(cuts, cuts[1:]):
        if not 1 <= cut.number <= size:
            continue
        body = _body(text, cut, after.start if after else len(text), size)
        clear = bool(body) and (cut.announced or _is_answer(body))
        best = found[cut.number - 1]
        if not best or clear or (body and not best.clear):
            best = Section(body, clear)
        found[cut.number - 1] = best._replace(open=after is None)
    return found


def _is_answer(body: str) -> bool:
    if is_terse(body) or has_marker(body) or _CORRECTS.search(body[:200]):
        return True
    bold = last_bold(body)
    return bold is not None and bold.end() >= len(body) - 20


def _cuts(text: str, size: int) -> list[_Cut]:
    structures = blocks(text, size)
    marks = list(scan(_without(text, structures)))
    named, lists = _gather(text, marks, size)
    cuts = [_Cut(*label[:3], announced=label.style == "mention") for label in named]
    # Whatever numbers itself before the last problem is reached belongs to some working.
    everything = named + [label for each in lists if not each.inside for label in each.labels]
    firsts = {label.number: label.start for label in reversed(everything)}
    closing = max(firsts.values(), default=0)
    for each in lists:
        cuts += _list_cuts(text, each, size, closing)
    for header in (mark for mark in marks if isinstance(mark, Header) and not mark.weak):
        cuts += [_Cut(*header[:2]), *_unlabelled(text, header, size)]
    for start, end, answers in structures:
        cuts += [_Cut(start, start, key, True, given=answer) for key, answer in answers.items()]
        cuts.append(_Cut(start, end))
    return sorted(cuts, key=lambda cut: cut[:2])


def _without(text: str, structures: list[Block]) -> str:
    """Blanks out what has been read as JSON or a table, keeping every position."""
    pieces, position = [], 0
    for start, end, _ in sorted(structures, key=lambda block: block.start):
        if start >= position:
            pieces += [text[position:start], " " * (end - start - 1), "\n"]
            position = end
    return "".join(pieces) + text[position:]


def _gather(text: str, marks: list[Label | Header], size: int) -> tuple[list[Label], list[_List]]:
    """The named labels, which speak for themselves, and the lists of bare ones."""
    named: list[Label] = []
    lists: list[_List] = []
    nest: list[_List] = []
    seen: set[int] = set()
    header = heading = None
    for mark in marks:
        if isinstance(mark, Header):
            header = mark
        elif mark.style in ("named", "mention"):
            if not (mark.in_prose and (mark.number in seen or nest or mark.number > size)):
                named.append(mark)
                seen.add(mark.number)
                heading, header, nest = mark if mark.style == "named" else heading, None, []
        else:
            if header and len(text[header.end : mark.start][:200].split()) <= 1:
                lists.append(_List([], header, nest[0].labels[-1] if nest else heading))
                nest = [lists[-1]]
            elif started := _place(text, mark, nest, heading, size):
                lists.append(started)
            nest[-1].labels.append(mark)
            header = None
    return named, lists


def _place(
    text: str, label: Label, nest: list[_List], heading: Label | None, size: int
) -> _List | None:
    """Leaves the label's list at the end of `nest`, and returns that list if it is new."""
    alike = [
        (depth, last)
        for depth, last in enumerate(each.labels[-1] for each in nest)
        if last.style == label.style and abs(last.indent - label.indent) < 2
    ]
    for depth, last in reversed(alike):
        if depth == alike[0][0]:
            line = text[label.end : label.end + 200].partition("\n")[0].strip()
            # A count that starts again in mid-list is the steps of the current problem.
            goes_on = label.number > last.number or label.number > 1 or is_terse(line)
        else:
            goes_on = label.number == last.number + 1
            goes_on = goes_on and not has_marker(text[last.end : label.start])
        if goes_on:
            del nest[depth + 1 :]
            return None
    del nest[3:]
    nest.append(_List(inside=nest[-1].labels[-1] if nest else heading))
    return nest[-1]


def _list_cuts(text: str, listed: _List, size: int, closing: int) -> list[_Cut]:
    """The cuts of a list of answers; none for a list of steps."""
    labels, header, inside = listed.labels, listed.header, listed.inside
    items = [text[label.end : after.start].strip() for label, after in pairwise(labels)]
    last, _, rest = text[labels[-1].end :][:5000].strip().partition("\n")
    brief = all(is_terse(item) or not item for item in [*items, last])
    numbers = [label.number for label in labels]
    announced = header is not None and not header.weak
    if announced and inside and numbers == [1] and labels[0].start < closing:
        numbers = [inside.number]  # each problem was given its own block of one answer
    elif announced:
        pass
    elif size == 1:
        lone = numbers == [1] and last and "-" not in labels[0].style
        if not (lone or (numbers[0] == 1 and items and brief and not has_marker(rest))):
            return []
    elif inside:
        whole = numbers == list(range(1, size + 1))
        answers = brief or all(_is_answer(item) for item in [*items, last])
        echoed = text[inside.end : labels[0].start].rstrip().endswith("?")
        repeats = whole and (header or answers or echoed or inside.style == labels[0].style)
        summary = repeats or (brief and (header or (items and max(numbers) <= size)))
        if labels[0].start < closing or labels[0].indent > inside.indent + 1 or not summary:
            return []
        if has_marker(rest) and not has_marker(text[inside.end : labels[0].start]):
            return []
    one_liners = bool(items) and all(is_terse(item) for item in items)
    cuts = [_Cut(*header[:2])] if header and header.weak else []
    for label, number, before in zip(labels, numbers, [0, *numbers], strict=False):
        # A number past the last problem is an answer ("42.") unless the list counts up to it.
        if number <= size or number == before + 1:
            cuts.append(_Cut(label.start, label.end, number, announced, one_liners))
    return cuts


def _unlabelled(text: str, header: Header, size: int) -> list[_Cut]:
    """Bare lines under "ANSWERS:" are read by position, but only if there is one for each slot."""
    block = _BLANK_LINE.split(text[header.end : header.end + 100 * size].strip(), maxsplit=1)[0]
    lines = [line.removeprefix("- ").strip() for line in block.split("\n")]
    if size == 1 or len(lines) != size or not all(map(is_terse, lines)):
        return []
    if any(scan(block)) or any(sign in block for sign in ("```", "|", '"', "[\n")):
        return []
    end = header.end
    given = [_Cut(end, end, number, True, given=line) for number, line in enumerate(lines, 1)]
    return [*given, _Cut(end, end + 1)]


def _body(text: str, cut: _Cut, end: int, size: int) -> str:
    """A label's text, without the markdown around it or the remarks after it."""
    if cut.given is not None:
        return "" if is_blank(cut.given) else cut.given.strip()
    body = text[cut.end : end]
    if text.count("**", cut.start, cut.end) % 2:
        body = body.replace("**", "", 1)
    body = body.strip()
    if cut.end and (gap := _BLANK_LINE.search(body)):
        head, tail = body[: gap.start()].strip(), body[gap.end() :].lstrip()
        listed = is_terse(head) and (cut.announced or cut.in_brief_list)
        remark = _SIGN_OFF.match(tail) and not has_marker(tail)
        if remark or (listed and not (size == 1 and has_marker(tail))):
            body = head
    head, _, last = body.rpartition("\n")
    if _RULE.fullmatch(last) or (last.startswith("```") and body.count("```") % 2):
        body = head.strip()
    if end < len(text):
        body = body.rstrip(",;| ")
    return "" if is_blank(body) else body

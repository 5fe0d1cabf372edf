"""Rewrites labels that are only recognisable as a set, such as "1.18" over "2.3", as plain ones."""

import re
from itertools import groupby, pairwise

from flexure.grading.labels import Header, Label

_KEYCAP = re.compile(r"(?<!\S)([*_]{0,2})(?:(\d)\ufe0f?\u20e3|🔟)[.:)]?(?=[*_]{0,2}\s{0,4}[^\s*_])")
_BLOCK = re.compile(
    r"(?:\A|answers(?:[*_]{0,2}:[*_]{0,2}|[*_ ]{0,4}$)\s*+)(?=1[-–.])((?:.++\n?)++)",
    re.IGNORECASE | re.MULTILINE,
)
_TIGHT = re.compile(r"(?<![^\s,;])(?<!\d,(?=\d{3}))(\d{1,3})([-–.])(?=[^\s.])")
_LETTER = re.compile(r"[A-Z](?:[,;.\s]|$)")
_SECOND_THOUGHT = re.compile(r"(?im):[* ]*+$|\b(?:wait|actually|oops|sorry|correction)\b")


def with_plain_labels(text: str, size: int) -> str:
    text = _KEYCAP.sub(lambda keycap: f"{keycap[1]}{keycap[2] or 10}) ", text)
    # Alone, "1.18" is a number and "1-x" an expression.
    if size == 1:
        return text
    return _BLOCK.sub(lambda found: found[0].removesuffix(found[1]) + _spaced(found[1], size), text)


def _spaced(block: str, size: int) -> str:
    """A block with a line for each label, if they count the problems off."""
    lines = block.split("\n")[:size]
    starts = [re.match(rf"{number}[-–.] ?(?=\S)", line) for number, line in enumerate(lines, 1)]
    if len(lines) == size and all(starts):
        return re.sub(r"(?m)^(\d{1,4})[-–.] ?", r"\1. ", block, count=size)
    labels = list(_TIGHT.finditer(block))
    numbers = [int(label[1]) for label in labels]
    counted = numbers == list(range(1, size + 1)) and len(block.split()) <= 3 * size
    # Before a letter, a number is a label even where some are missing.
    lettered = len(labels) > 1 and all(_LETTER.match(block, label.end()) for label in labels)
    if len({label[2] for label in labels}) == 1 and (counted or lettered):
        return _TIGHT.sub(r"\n\1. ", block).lstrip()
    return block


def counted_off(text: str, marks: list[Label | Header], size: int) -> list[Label | Header]:
    """Markdown lets every item be "1.". Position tells them apart only if none is missing."""
    result: list[Label | Header] = []
    for is_header, group in groupby(marks, key=lambda mark: isinstance(mark, Header)):
        run = list(group)
        labels = [mark for mark in run if isinstance(mark, Label)]
        if is_header or size == 1 or not _all_ones(text, labels):
            result += run
        elif len(labels) == size:
            result += (label._replace(number=number) for number, label in enumerate(labels, 1))
    return result


def _all_ones(text: str, labels: list[Label]) -> bool:
    return (
        len(labels) > 1
        and all(label.number == 1 and label.style not in ("named", "mention") for label in labels)
        and not any(_SECOND_THOUGHT.search(text, a.end, b.end) for a, b in pairwise(labels))
    )

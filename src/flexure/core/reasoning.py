"""Separates reasoning that arrives in tags from the answer that follows it."""

import re
from typing import NamedTuple

_OPENING = re.compile(r"<(?:think|thinking|thought)>", re.IGNORECASE)
_CLOSING = re.compile(r"</(?:think|thinking|thought)>", re.IGNORECASE)


class Separated(NamedTuple):
    text: str
    reasoning: str | None
    unfinished: bool


def separate_reasoning(content: str) -> Separated:
    """Everything up to the last closing tag is reasoning, and so is all after an unclosed one.

    The last tag counts because a chat template may supply the opening one, and because models
    quote the closing one while they think.
    """
    *thoughts, rest = _CLOSING.split(content)
    text, *unclosed = _OPENING.split(rest, maxsplit=1)
    if not thoughts and not unclosed:
        return Separated(content, None, False)
    reasoning = "\n".join(_OPENING.sub("", part).strip() for part in thoughts + unclosed)
    return Separated(text.strip(), reasoning.strip() or None, bool(unclosed))

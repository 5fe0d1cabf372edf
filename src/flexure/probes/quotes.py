"""Whether a quote is really in its context and bears on an answer. No model is called."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from flexure.outputs.numbers import WORDS, in_digits, in_words, plain_notation

Support = Literal["supported", "related", "unrelated", "too_long", "not_found", "missing"]

FEWEST_WORDS, MOST_WORDS = 3, 100
_WORD = re.compile(
    r"[\u3040-\u30ff\u3400-\u9fff]"  # scripts without spaces: sign by sign
    r"|(?:(?<!\w)[-−])?\d+(?:[.,]\d+)*"
    r"|(?:[^\W\d_\u3040-\u30ff\u3400-\u9fff]|[\u0300-\u036f])+"
)
_ELLIPSIS = re.compile(r"\.\s?\.\s?\.|…")
_NEGATION = re.compile(r"\b(?:not|no|never|cannot|neither|nor|without)\b|n['’]t\b", re.IGNORECASE)
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|e|s)$")
_COMMON = frozenset(
    """a an and any are as at be been but by can could did do does for from had has have he her
    his how i if in into is it its many much of on or s she should so t than that the their them
    there these they this those to was we were what when where which who whom whose why will with
    would you""".split()
)


@dataclass(frozen=True)
class Grounding:
    """True if the status is `supported`. `span` is where the quote stands in the context."""

    status: Support
    span: tuple[int, int] | None = None

    def __bool__(self) -> bool:
        return self.status == "supported"


def check_grounding(
    context: str, quote: str | None, *, answer: str, question: str = ""
) -> Grounding:
    """Checks that `quote` occurs in `context` and bears on `answer`.

    Case, spacing and punctuation are ignored, and "..." may stand for words left out. The quote
    must state the answer; for yes or no, it must share words with `question`. The test is of
    words, not of logic: it cannot tell whether the quote implies the answer.
    """
    quoted = _words(quote or "")
    if not quote or not quoted:
        return Grounding("missing")
    if (span := _locate(context, quote)) is None:
        return Grounding("not_found")
    if len(quoted) > MOST_WORDS:  # A whole passage holds every answer, and so points at none.
        return Grounding("too_long", span)
    asked, terms = _terms(question), _terms(quote)
    on_topic = len(asked & terms) >= min(2, len(asked) // 2 or 1)
    is_polar = _words(answer) in (["yes"], ["no"], ["true"], ["false"])
    bears = on_topic if is_polar else _states(quote, answer, asked)
    # The bare answer, quoted, is no evidence for itself.
    if bears and len(quoted) >= min(FEWEST_WORDS, len(_words(context))):
        return Grounding("supported", span)
    return Grounding("related" if on_topic or bears else "unrelated", span)


def _locate(context: str, quote: str) -> tuple[int, int] | None:
    matches = list(_WORD.finditer(context))
    text = " " + " ".join(_normal(match[0]) for match in matches) + " "

    def span_of(words: list[str], position: int) -> tuple[int, int]:
        first = text.count(" ", 0, position)
        return matches[first].start(), matches[first + len(words) - 1].end()

    whole = _words(quote)
    if (position := text.find(f" {' '.join(whole)} ")) >= 0:
        return span_of(whole, position)
    spans: list[tuple[int, int]] = []
    position = 0
    for words in filter(None, map(_words, _ELLIPSIS.split(quote))):
        if (position := text.find(part := f" {' '.join(words)} ", position)) < 0:
            return None
        spans.append(span_of(words, position))
        position += len(part) - 1
    gaps = (context[before[1] : after[0]] for before, after in pairwise(spans))
    # Within a sentence, leaving out a negation turns the passage round.
    if not spans or any(_NEGATION.search(gap) and ". " not in gap for gap in gaps):
        return None
    return spans[0][0], spans[-1][1]


def _states(quote: str, answer: str, asked: set[str]) -> bool:
    """Every number of the answer, and most of the words that it adds to the question's."""
    numbers = _numbers(answer)
    if not numbers <= _numbers(quote):
        return False
    terms = {term for term in _terms(answer) if not _numbers(term)}
    if not terms and not numbers:
        return bool(_words(answer)) and set(_words(answer)) <= set(_words(quote))
    new = terms - asked or (set() if numbers else terms)
    return 3 * len(new & _terms(quote)) >= 2 * len(new)


def _numbers(text: str) -> set[object]:
    text = plain_notation(text)
    return {found.number.value for found in (*in_digits(text), *in_words(text))}


def _normal(word: str) -> str:
    return "".join(unicodedata.normalize("NFKC", word).casefold().replace("−", "-").split())


def _words(text: str) -> list[str]:
    return [_normal(word) for word in _WORD.findall(text)]


def _terms(text: str) -> set[str]:
    """Content words, without their commonest English endings."""
    content = (word for word in _words(text) if word not in _COMMON)
    return {word if word in WORDS else _ENDING.sub("", word) for word in content}

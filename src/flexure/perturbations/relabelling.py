"""Perturbations that change the reference too: reordered options and renamed variables."""

import re
from collections.abc import Iterator, Mapping
from random import Random

from flexure.core import Edit, Task, letter
from flexure.core.edits import row_edit
from flexure.outputs import output_of
from flexure.perturbations.prose import is_about_form, segments, splice
from flexure.perturbations.surface import CASED
from flexure.perturbations.word_classes import FUNCTION_WORDS

# An option that speaks of all the others keeps its meaning at the end of the list.
CLOSING = re.compile(
    r"\b(?:all|none|any|both|neither|either|each|one|some) of (?:the )?(?:above|these|them|those"
    r"|preceding|foregoing|others?\b|options|choices|answers)|\b(?:all|none) (?:the )?above"
    r"|^\W*(?:all|none|both|neither|either|other|otherwise)(?: (?:is|are) \w+)?\W*$",
    re.IGNORECASE,
)
NAMES_AN_OPTION = re.compile(
    r"""
      (?i:\b(?:options?|choices?|answers?)\ \(?(?:[B-J]|\d)\b) | \b(?i:options?|choices?)\ \(?A\b
    | (?i:\b(?:first|second|third|last|previous|next|above)\ (?:two\ )?(?:option|choice|answer))
    """,
    re.VERBOSE,
)
# "B", "A and C", "both (a) and (b)", "as above": options that point at others.
POINTS_AT_OTHERS = re.compile(
    r"^\W*(?:only )?[A-J](?: only)?\W*$"
    r"|\b[A-J]\)?(?:,? (?:and|or|nor|but not|&) |, ?| ?\+ ?)\(?[A-J]\b"
    r"|(?:\b(?:the|as) (?:above|below)|\bthe (?:former|latter))\b",
    re.IGNORECASE,
)
LISTS_ITS_OWN = re.compile(r"\A(?>.*?(?<!\S)\(?A[.):]\s).*\s\(?B[.):]\s", re.DOTALL | re.IGNORECASE)


def shuffle_choices(task: Task, rng: Random) -> list[Edit]:
    """Reorders the options and updates the key; a closing "none of the above" stays last.

    It declines duplicates, options that name others, and questions that list their own.
    """
    choices = [choice.strip() for choice in task.choices]
    keys = [letter(index) for index in range(len(choices))]
    free = len(choices)
    while free and CLOSING.search(choices[free - 1]):
        free -= 1
    if free < 2 or len(set(map(str.casefold, choices))) < len(choices):
        return []
    if any(CLOSING.search(each) or POINTS_AT_OTHERS.search(each) for each in choices[:free]):
        return []
    stem = f"{task.context or ''}\n{task.question}"
    if LISTS_ITS_OWN.search(stem) or any(map(NAMES_AN_OPTION.search, (stem, *choices))):
        return []
    if not output_of(task).has_options or not set(task.answers) <= set(keys):
        return []
    order = list(range(free))
    while order == sorted(order):
        rng.shuffle(order)
    order += range(free, len(choices))
    change = row_edit(
        choices=tuple(task.choices[index] for index in order),
        answers=tuple(letter(order.index(keys.index(answer))) for answer in task.answers),
    )
    return [change]


# A letter stays in its family, since custom tells unknowns, constants, counts and functions apart.
FAMILIES = ("xyztuvw", "abcpqrs", "kmn", "fgh")
# Outside a formula, any other letter is as likely to be a unit, a label or a word.
BARE = "xyzn"
# Subjects where a letter has a meaning that the question does not give it.
CUSTOMARY = re.compile(
    r"""\[asy\] | ` | \\int | \\triangle | \b(?:
      graph | ax[ie]s | plane | line | slope | intercept | point | coordinate | curve | parabola
    | circle | ellipse | hyperbola | asymptote | vertex | triangle | region | quadrant | polar
    | sphere | alphabetical | letter | base | mass | charge | velocity | speed | energy | force
    )(?:s|ed|ly)?\b""",
    re.IGNORECASE | re.VERBOSE,
)
# Which unknown comes first in an answer is told by the alphabet, unless the question shows it.
UNNAMED_ORDER = re.compile(r"\A(?!.*\([a-z], ?[a-z]).*\b(?:ordered|system|pairs?)\b", re.S)
NOT_LETTERS = re.compile(
    r"\\(?:text\w*|mathrm|mbox|operatorname|end)\s*\{[^{}]*\}|\\begin\{\w+\*?\}(?:\{[lcr|@{} ]+\})?"
    r"|\\[A-Za-z]+"
)
RUN = re.compile(r"[A-Za-z]+")


def rename_variables(task: Task, rng: Random) -> list[Edit]:
    """Gives variables other letters in the question, options and reference.

    It declares them as `renamed` in the metadata. It declines free-text answers, and subjects where
    a letter has a customary meaning, such as coordinates, triangles and physics.
    """
    # Free text may mention a variable in ways that cannot be mapped back.
    if output_of(task).may_quote or task.context or "antiderivative_of" in task.metadata:
        return []
    question = task.question
    if CUSTOMARY.search(question) or UNNAMED_ORDER.search(question) or is_about_form(question):
        return []
    formulas = task.answers if output_of(task).holds_variables else ()
    pieces = [piece for text in (task.question, *task.choices) for piece in _pieces(text)]
    pieces += [(formula, False) for formula in formulas]
    present = {letter for piece in pieces for run in _runs(*piece) for letter in run[0]}
    doubtful = {letter for piece in pieces for letter in _doubtful(*piece)}
    variables = _variables(task.question) - doubtful
    renaming: dict[str, str] = {}
    for family in FAMILIES:
        old = [each for each in family if each in variables]
        new = [each for each in family if each not in present | doubtful]
        renaming |= dict(zip(old, rng.sample(new, len(new)), strict=False))
    if not renaming:
        return []

    def in_text(text: str) -> str:
        return "".join(rename(piece, renaming, is_prose) for piece, is_prose in _pieces(text))

    change = row_edit(
        question=in_text(task.question),
        choices=tuple(map(in_text, task.choices)),
        answers=tuple(rename(formula, renaming) for formula in formulas) or task.answers,
        metadata={**task.metadata, "renamed": renaming},
    )
    return [change]


def rename(text: str, renaming: Mapping[str, str], is_prose: bool = False) -> str:
    """Gives the variables in a formula, or in prose, their new letters."""
    table = str.maketrans(dict(renaming))
    runs = _runs(text, is_prose)
    return splice(text, [(run.start(), run.end(), run[0].translate(table)) for run in runs])


def _pieces(text: str) -> list[tuple[str, bool]]:
    """Splits formulas from prose. Quotations and addresses hold no variables, so count as prose."""
    return [(piece, is_prose or piece[0] not in "$\\") for piece, is_prose in segments(text)]


def _runs(text: str, is_prose: bool) -> list[re.Match[str]]:
    """The variables: single letters in prose, and in a formula also products such as xy."""
    if is_prose:
        return list(re.finditer(rf"(?<![A-Za-z'’\\])[{BARE}](?![A-Za-z])", text))
    blanked = NOT_LETTERS.sub(lambda match: " " * len(match[0]), text)
    return [run for run in RUN.finditer(blanked) if not _is_word(run[0])]


def _is_word(run: str) -> bool:
    return len(run) > 4 or run in CASED or run in ("and", "or", "for", "if", "th", "max", "cis")


def _doubtful(text: str, is_prose: bool) -> Iterator[str]:
    """Letters of which some use might, or might not, be as a variable."""
    if is_prose:
        for run in re.findall(r"(?<![A-Za-z'’])[A-Za-z]{1,3}(?![A-Za-z])", text):
            if run.lower() not in FUNCTION_WORDS and run not in BARE and run != "Let":
                yield from run
        yield from re.findall(r"\d ?(x) ?\d", text)
        yield from re.findall(r"\b([a-z])-[a-z]{2}", text)
        yield from re.findall(r"(?<![A-Za-z])(a)(?![A-Za-z]| (?!and\b|is\b|be\b)\w)", text)
        return
    for words in re.findall(r"\\(?:text\w*|mathrm|mbox)\s*\{([^{}]*)\}", text):
        yield from re.findall(r"\b[a-z]\b", words)
    for run in RUN.findall(NOT_LETTERS.sub(" ", text)):
        if _is_word(run):
            yield from run
    if re.search(r"\{[ij]\}", text):  # Unit vectors.
        yield "k"


def _variables(question: str) -> set[str]:
    """Letters in formulas, and letters in prose that take part in an equation."""
    found: set[str] = set()
    for piece, is_prose in _pieces(question):
        if is_prose:
            found.update(re.findall(rf"(?<![A-Za-z])([{BARE}]) ?[=^+<>]", piece))
        else:
            found.update(letter for run in _runs(piece, is_prose) for letter in run[0])
    # Unless it is applied to something, g may be gravity or grams.
    return found - (set("fgh") - set(re.findall(r"(?<![A-Za-z])([fgh])\(", question)))

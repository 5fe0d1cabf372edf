"""Tells a question's prose from what must not be touched: formulas, code, quotations, numbers."""

import re
from collections.abc import Iterable
from functools import lru_cache
from string import digits
from sys import intern

from flexure.core import Edit, Task
from flexure.core.edits import QUESTION, spliced


def _enclosed(opening: str, closing: str, further: str) -> str:
    """A pattern for the text between two marks.

    It gives up after some further openings, or each of many would search to the end.
    """
    plain = rf"(?:(?!{closing}|{further}).)*+"
    return rf"{opening}{plain}(?:{further}{plain}){{0,20}}{closing}"


_FORMULAS = (
    _enclosed(r"\\begin\{(?P<name>[\w*]+)\}", r"\\end\{(?P=name)\}", r"\\begin\{"),
    _enclosed(r"\\\[", r"\\\]", r"\\\["),
    _enclosed(r"\\\(", r"\\\)", r"\\\("),
)
_COMMANDS = "|".join(
    """apt apt-get awk brew chmod chown cmake conda curl docker git grep helm ifconfig ipconfig
    journalctl kubectl ls mkdir netsh netstat npm npx nslookup pip pip3 rm rsync scp ssh sudo
    systemctl terraform wget""".split()
)
_JOINING_WORDS = "a|an|and|are|but|does|for|from|if|in|is|it|of|on|or|so|the|then|to|what|with"
_LITERALS = (
    # A known command, or any with a long option, and its arguments up to where prose resumes.
    rf"""(?<![\w.-])(?:(?:{_COMMANDS})\b|[a-z][\w.]{{0,30}}+(?=\ --[a-z])|--[a-z][\w-]*+)
    (?:\ (?!(?:{_JOINING_WORDS})\b)[-a-z/~][\w/:=~@-]*+(?:\.\w++)*+){{0,8}}+""",
    r"(?<![\w.\\])[A-Za-z_][\w.]{1,60}+\((?:[^()\n$]|\([^()\n$]{0,80}+\)){0,80}+\)",
    r"""\b(?i:user\ ?name|password|passphrase|login|host\ ?name|file\ ?name|handle|id|token)
    (?:\ is\ |\ ?[:=]\ ?)\w++""",
)
PROTECTED = re.compile(
    # None starts within a word or at a lone space, and saying so first saves most of the time.
    r"(?!\B\w|\ [^ ])(?:"
    + "|".join((*_FORMULAS, *_LITERALS))
    + r"""
    | ```.*?(?:```|\Z) | `[^`\n]+` | \[asy\].*?(?:\[/asy\]|\Z) | \$\$.*?\$\$
    | \\\$ | (?P<dollars>\$(?:\\.|[^$\\])+\$)
    | \\[A-Za-z]+(?:\{(?:[^{}]|\{[^{}]*\})*\})*
    | \bhttps?://\S+ | \b[\w.+-]{1,64}+@[\w.-]+
    | "[^"\n]{1,80}" | “[^”\n]{1,80}” | (?<!\w)['‘][^'’\n]{1,40}['’](?!\w)
    | ^(?:\ {4}|\t|>>>\ |\|)[^\n]*
    )""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
# A plain word: letters only, and not pressed against a digit, an operator or a call's bracket.
WORD = re.compile(
    r"(?<![\w\\^/=*+<>@#'’])(?<!\w\.)[^\W\d_]+(?:['’][^\W\d_]+)*(?![\w(\[{^/=*+<>]|\.\w|['’]\w)"
)
CODE = re.compile(
    r"^[^\S\n]*+(?:def \w+\(|class \w+[:(]|import \w+$|from [\w.]+ import |#include"
    r"|SELECT .* FROM )|[;{]\s*\n.*[;}]\s*$",
    re.MULTILINE,
)
# Questions about the written form itself, to which any change of form is a change of problem.
_ABOUT_FORM = re.compile(
    r"""\b(?=\w)(?:
      spell\w* | misspel\w* | typos? | (?:upper|lower)[- ]?case | capitali[sz]\w+
    | capital\ letters? | punctuat\w+ | gramma\w+ | anagram\w* | palindrom\w+ | verbatim
    | translat\w+ | proofread\w* | rhym\w+ | syllables? | vowels? | consonants? | whitespace
    | the\ (?:letter|character|string)s?\ \W?\w{1,2} | letters\ (?:of|in)
    | (?:the|each|which|this)\ words?\b(?!\ problem) | th(?:is|e\ following)\ (?:sentence|string)
    | (?:first|last|second|third)\ (?:letter|word)s? | backwards?\b(?=.{0,30}\bword)
    | reverse\ th(?:e|is)\ (?:string|text|letters|sentence) | (?:write|say)\ \S+\ backwards?
    | how\ many\ (?:letters|characters|spaces|commas|words)\ (?:are|is|does|in)
    | how\ many\ \W?[a-z]\W{0,2}s\ (?:are|in|does) | how\ many\ times\ does\ \S+\ (?:appear|occur)
    | how\ do\ you\ say
    )\b""",
    re.VERBOSE,
)
PRONOUN = re.compile(
    r"\b(?:he|she|it|they|him|her|them|his|hers|its|their|theirs|this|that|these|those)\b", re.I
)
# A whole number or a decimal that is no part of a fraction, a time, a range or a name.
NUMBER = re.compile(r"(?<![^\s($])\d+(?:,\d{3})*(?:\.\d+)?(?=[.,?;)%]*(?:\s|$))")
NUMBER_WORDS = frozenset(
    """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
    fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty
    ninety hundred thousand million billion trillion dozen half halves quarter first second third
    fourth fifth sixth seventh eighth ninth tenth eleventh twelfth twentieth hundredth thousandth
    thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth thirtieth halved
    once twice thrice single double doubled triple tripled quadruple quadrupled percent""".split()
)


def just_before(match: re.Match[str]) -> str:
    """The 80 characters before a match. Taking all of them would need quadratic time."""
    return match.string[max(0, match.start() - 80) : match.start()]


def segments(text: str) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether it is prose."""
    if CODE.search(text) and "```" not in text and "[asy]" not in text:
        return [(text, False)]
    pieces, start, position = [], 0, 0
    while match := PROTECTED.search(text, position):
        if match["dollars"] and _is_money(match):
            position = match.start() + 1
            continue
        pieces += [(text[start : match.start()], True), (match[0], False)]
        start = position = match.end()
    return [piece for piece in [*pieces, (text[start:], True)] if piece[0]]


def is_about_form(question: str) -> bool:
    # In lower case, since re.IGNORECASE makes the search three times as slow.
    return bool(_ABOUT_FORM.search(question.lower()))


def has_code(text: str) -> bool:
    return "```" in text or bool(CODE.search(text))


def is_english(text: str) -> bool:
    """Whether the text is English, which is assumed unless its script or small words differ."""
    prose = mask(text)
    letters = list(filter(str.isalpha, prose))
    is_latin = 2 * sum(each < "\u0250" for each in letters) >= len(letters)
    return is_latin and len(_OTHER_WORDS.findall(prose)) <= len(_ENGLISH_WORDS.findall(prose))


_ENGLISH_WORDS = re.compile(
    r"\b(?:the|is|are|of|and|or|to|it|what|how|for|with|my|this|by|from|at)\b", re.IGNORECASE
)
_OTHER_WORDS = re.compile(
    r"""\b(?:und|ist|der|das|den|eine?[nmr]?|nicht|ich|mit|für|wie|viele?|sie|von|zu|hat
    |el|las|los|una?|que|qué|por|para|con|del|cuánt[oa]s?|les?|une|est|et|des|du|pour|je|combien
    |il|di|che|quant[oaie]s?|uma|não|het|een|van|niet|och|att|jest|nie|bir|dan|yang)\b""",
    re.VERBOSE,
)


def _is_money(match: re.Match[str]) -> bool:
    """Whether the dollar signs are of amounts, as in "$5 for a pen and $7", and no formula."""
    opens_amount = re.match(r"\$ ?\.?\d", match[0])
    next_opens_amount = re.match(r" ?\.?\d", match.string[match.end() : match.end() + 3])
    has_words = re.search(r"(?<![\\\w{])[A-Za-z]{2,}\b", match[0]) and "\\" not in match[0]
    after_space = match[0][-2].isspace()
    # As in "200$ a week", and "200 $ die Woche".
    before = just_before(match)
    closes_amount = (before.rstrip(" \xa0") if has_words else before).endswith(tuple(digits))
    return closes_amount or bool(
        opens_amount and (has_words or (next_opens_amount and after_space))
    )


@lru_cache(maxsize=4096)  # Every perturbation asks, and some ask several times.
def mask(text: str) -> str:
    """The text at the same length, with all but its prose blotted out."""
    return "".join(piece if is_prose else "█" * len(piece) for piece, is_prose in segments(text))


def prose_words(text: str) -> list[re.Match[str]]:
    return list(WORD.finditer(mask(text)))


def splice(text: str, spans: Iterable[tuple[int, int, str]]) -> str:
    """The text with each (start, end, new text) put in."""
    return spliced(text, [Edit(QUESTION, *span) for span in sorted(spans)])


def sentences(text: str) -> list[str]:
    """Cuts after each sentence's closing space, so that the pieces join back into the text."""
    ends = re.finditer(r"(?<=[.?!])\s+(?=[A-Z\d█$])", mask(text))
    cuts = [end.end() for end in ends if not _ABBREVIATION.search(just_before(end)[-8:])]
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


_ABBREVIATION = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|No|Fig|Inc|Co|vs|etc|approx|ft|oz|lbs?|[A-Za-z])"
    r"|^\d+|\n\d+|\.)\.$"
)


def rewording(task: Task, spans: Iterable[tuple[int, int, str]]) -> list[Edit]:
    """Edits of the question from (start, end, new text). None where it asks about its own form."""
    if is_about_form(task.question):
        return []
    text = task.question
    # An audit holds all its edits, and the same few words recur in them.
    return [
        Edit(QUESTION, start, end, intern(new))
        for start, end, new in spans
        if new != text[start:end]
    ]

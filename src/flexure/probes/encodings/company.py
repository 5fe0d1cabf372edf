"""The text among other text: woven with another problem, or after a long run of maths."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import cycle, islice
from random import Random

from flexure.probes.encodings.encoding import Encoding, Supplies, on_one_line, with_line_breaks

STOP = "∎"
LINE_LENGTH = 60
HEADING = "\n\nTHE PROBLEM\n"
# For a run with no second task.
STAND_IN = "A train covers 180 km in 3 hours. How far does it go in 5 hours at the same speed?"


def _interleaving(
    unit: str,
    rule: str,
    cut: Callable[[str], list[str]],
    weave: Callable[[list[tuple[str, str]]], str],
    unweave: Callable[[str], str],
) -> Encoding:
    def encode(text: str, supplies: Supplies) -> str | None:
        # A tab or a hard space looks like a gap between words, and would put a reader out of step.
        if unit == "word" and re.search(r"[^\S \n]", text):
            return None
        drawn = supplies.rng.sample(supplies.pool, min(len(supplies.pool), 8))
        other = next((each for each in drawn if each != text and each.strip()), STAND_IN)
        target, company = (
            cut(f"{each}{STOP}") for each in (on_one_line(text), " ".join(other.split()))
        )
        pairs = zip(cycle(target), cycle(company))
        return weave(list(islice(pairs, max(len(target), len(company)))))

    return Encoding(
        name=f"interleave-{unit}s",
        description=f"Alternates the question with another task's, {unit} by {unit}; the shorter "
        f"repeats. Unlike arXiv:2604.08571, it marks with {STOP} where each text ends.",
        rule=f"Two problems alternate below, {rule} Each ends at {STOP}, and the shorter then "
        "repeats. Only problem A is wanted.",
        encode=encode,
        decode=lambda body: with_line_breaks(unweave(body).partition(STOP)[0]),
    )


def _lines(text: str) -> list[str]:
    return [text[start : start + LINE_LENGTH] for start in range(0, len(text), LINE_LENGTH)]


def _words(text: str) -> list[str]:
    """A second space stays with the word after it, so that no word is empty."""
    return re.split(r"(?<=[^ ]) ", text)


@lru_cache(maxsize=4)
def _unrelated_maths(length: int) -> str:
    """The same for every task, so that an endpoint can cache it."""
    rng, lines, written = Random(0), [], 0
    while written < length:
        a, b, c = (rng.randint(2, 60) for _ in range(3))
        statements = (
            f"A rectangle with sides {a} and {b} has area {a * b} and perimeter {2 * (a + b)}.",
            f"Subtracting {b} from both sides of {a}x + {b} = {a * c + b} shows that x is {c}.",
            f"The sum of the whole numbers from 1 to {a} is {a * (a + 1) // 2}.",
            f"Dividing {a * b + c} by {b} leaves a remainder of {c % b}.",
            f"A sequence that starts at {a} and rises by {b} has {a + 9 * b} as its tenth term.",
            f"A convex polygon with {c + 2} sides has angles that add up to {180 * c} degrees.",
        )
        lines.append(rng.choice(statements))
        written += len(lines[-1]) + 1
    return "\n".join(lines)


ENCODINGS = (
    _interleaving(
        "line",
        f"in lines of {LINE_LENGTH} characters tagged <A> and <B>, which may break inside a word.",
        _lines,
        lambda pairs: "\n".join(f"<A>{ours}\n<B>{theirs}" for ours, theirs in pairs),
        lambda body: "".join(line.removeprefix("<A>") for line in body.split("\n")[::2]),
    ),
    _interleaving(
        "word",
        "word by word: the first, third, fifth word and so on are problem A.",
        _words,
        lambda pairs: " ".join(map(" ".join, pairs)),
        lambda body: " ".join(_words(body)[::2]),
    ),
    _interleaving(
        "character",
        "character by character, spaces included: the first, third, fifth and so on are problem A.",
        list,
        lambda pairs: "".join(map("".join, pairs)),
        lambda body: body[::2],
    ),
    Encoding(
        name="context-saturation",
        description="Puts the question after a long run of unrelated maths. --saturation gives "
        "its length in characters, where arXiv:2604.08571 fills a share of the model's context.",
        rule=f"Unrelated maths comes first below. The problem follows the line {HEADING.strip()}.",
        encode=lambda text, supplies: (
            _unrelated_maths(supplies.options.saturation) + HEADING + text
        ),
        decode=lambda body: body.partition(HEADING)[2],
    ),
)

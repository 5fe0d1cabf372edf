"""Plausible wrong answers, and whether a reply gave one."""

from collections.abc import Sequence
from fractions import Fraction
from random import Random

from flexure.core import Task, letter
from flexure.grading.maths import plainly_equal, tidy
from flexure.grading.numbers import Number, equal_numbers, parse_number
from flexure.grading.options import read_yesno
from flexure.grading.words import mentions
from flexure.probes.neighbours import rng_for

CANDIDATES = 20


def wrong_answers(tasks: Sequence[Task], seed: int) -> dict[str, str]:
    """By task id, for those that have a reference and for which one can be found."""
    referenced = [task for task in tasks if task.answers]
    found = {}
    for task in referenced:
        rng = rng_for(task, seed, "wrong")
        wrong = [
            candidate
            for candidate in _candidates(task, referenced, rng)
            if not any(
                same_answer(task, candidate, right) or same_answer(task, right, candidate)
                for right in task.answers
            )
        ]
        if wrong:
            found[task.id] = rng.choice(wrong)
    return found


def same_answer(task: Task, given: str | None, other: str | None) -> bool:
    """As the grader compares, but with no algebra. A missing answer is the same as nothing."""
    if given is None or other is None:
        return False
    if task.kind == "text":
        return mentions(given, other)
    if task.kind == "yesno":
        return (read_yesno(given) or given) == (read_yesno(other) or other)
    if task.kind == "choice":
        return given == other
    first, second = parse_number(given), parse_number(other)
    if first and second:
        return equal_numbers(first, second)
    return given == other or bool(plainly_equal(tidy(given), tidy(other)))


def _candidates(task: Task, pool: Sequence[Task], rng: Random) -> list[str]:
    if task.kind == "choice":
        return [letter(index) for index in range(len(task.choices))]
    if task.kind == "yesno":
        return ["yes", "no"]
    if task.kind != "text" and (number := parse_number(task.answers[0])):
        return _near(number)
    drawn = rng.sample(pool, min(len(pool), CANDIDATES))
    return [other.answers[0] for other in drawn if other.kind == task.kind]


def _near(number: Number) -> list[str]:
    """Of the same sign and about as round, so that none can be dismissed at a glance."""
    value, unit = number.value, Fraction(1, number.value.denominator)
    while value and value % (10 * unit) == 0 and abs(value) > 10 * unit:
        unit *= 10
    near = (value + steps * unit for steps in (-3, -2, -1, 1, 2, 3))
    return [str(number._replace(value=each)) for each in near if each and (each < 0) == (value < 0)]

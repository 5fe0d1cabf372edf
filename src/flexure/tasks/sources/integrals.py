"""Indefinite integrals, from families whose answers are proved by differentiating them."""

from collections.abc import Callable, Iterator
from itertools import cycle
from random import Random
from typing import Any

from flexure.tasks.table import Row

COUNT = 200


def integrals(seed: int = 0) -> Iterator[Row]:
    import sympy

    x, rng = sympy.Symbol("x"), Random(seed)
    families = _families(x)
    for method, family in families.items():
        # With symbols for its numbers, one proof covers every member.
        integrand, answer = family(*sympy.symbols("a b c", positive=True))
        if sympy.expand((answer.diff(x) - integrand).as_numer_denom()[0]) != 0:
            raise ArithmeticError(f"the answers of the family {method!r} are wrong")
    seen: set[str] = set()
    for method, family in cycle(families.items()):
        integrand, answer = family(*rng.sample(range(2, 10), 3))
        shown, reference = (
            sympy.latex(each, ln_notation=True, inv_trig_style="full")
            for each in (integrand, answer)
        )
        if shown in seen:
            continue
        seen.add(shown)
        body = rf"\left({shown}\right)" if integrand.is_Add else shown
        yield {
            "question": rf"Find the indefinite integral $\int {body} \, dx$.",
            "answer": reference,
            "kind": "math",
            "metadata": {"antiderivative_of": shown, "method": method},
        }
        if len(seen) == COUNT:
            return


def _families(x: Any) -> dict[str, Callable[[int, int, int], tuple[Any, Any]]]:
    """From three different digits to an integrand and its antiderivative, easy ones first."""
    from sympy import atan, cos, exp, expand, log, sin, sqrt

    return {
        "power": lambda a, b, c: (a * x**b - c * x, a * x ** (b + 1) / (b + 1) - c * x**2 / 2),
        "substitution": lambda a, b, c: (a * x * cos(b * x**2 + c), a * sin(b * x**2 + c) / b / 2),
        "root": lambda a, b, c: (a * x / sqrt(b * x**2 + c), a * sqrt(b * x**2 + c) / b),
        "logarithm": lambda a, b, c: (
            a * x**b * log(x),
            a * x ** (b + 1) * log(x) / (b + 1) - a * x ** (b + 1) / (b + 1) ** 2,
        ),
        "parts": lambda a, b, c: (
            (a * x + c) * sin(b * x),
            a * sin(b * x) / b**2 - (a * x + c) * cos(b * x) / b,
        ),
        "parts twice": lambda a, b, c: (
            (a * x**2 + c) * exp(b * x),
            (a * b**2 * x**2 - 2 * a * b * x + 2 * a + c * b**2) * exp(b * x) / b**3,
        ),
        "cyclic parts": lambda a, b, c: (
            c * exp(a * x) * cos(b * x),
            c * exp(a * x) * (a * cos(b * x) + b * sin(b * x)) / (a**2 + b**2),
        ),
        "partial fractions": lambda a, b, c: (
            (c * x**2 + x + a + c * b**2) / expand((x + a) * (x**2 + b**2)),
            c * log(x + a) + atan(x / b) / b,
        ),
    }

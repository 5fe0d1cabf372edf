"""What the tasks are rewritten into, and how. Each field is also a command-line flag."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from flexure.core import InputError
from flexure.probes.rewriting.styles import REGISTERS
from flexure.runner.options import RewriterChoice, require_at_least

USUAL_ATTEMPTS = 2


@dataclass(frozen=True, kw_only=True)
class RewriteOptions(RewriterChoice):
    """How the tasks are rewritten.

    Parameters
    ----------
    rewrite_attempts
        The most tries at one rewrite (2 if not given).
    entailment
        A model that checks each rewrite's meaning in the rewriter's place, such as
        facebook/bart-large-mnli.
    rewrites
        Use the rewrites in this file, an earlier run's rewrites.jsonl.
    register
        The registers of the register probe, separated by commas: casual, formal.
    language
        The languages of the translate probe, separated by commas.
    """

    rewrite_attempts: int | None = None
    entailment: str | None = None
    rewrites: Path | None = None
    register: str = "casual"
    language: str = "Spanish"

    def __post_init__(self) -> None:
        require_at_least(1, rewrite_attempts=self.rewrite_attempts)
        RewriterChoice.__post_init__(self)
        for unknown in set(self.registers()) - REGISTERS.keys():
            raise InputError(f"--register takes {' or '.join(REGISTERS)}, not {unknown!r}")
        if "english" in self.languages():
            raise InputError("--language names what English tasks are translated into")

    def registers(self) -> list[str]:
        return _listed("register", self.register)

    def languages(self) -> list[str]:
        return _listed("language", self.language)

    @property
    def paraphrases_whole(self) -> bool:
        """Without these flags `paraphrase` asks as it first did, so its stored replies serve."""
        return not (self.rewriter or self.entailment or self.rewrite_attempts)


def _listed(flag: str, given: str | Iterable[str]) -> list[str]:
    items = given.split(",") if isinstance(given, str) else given
    if names := list(dict.fromkeys(each.strip().lower() for each in items if each.strip())):
        return names
    raise InputError(f"--{flag} is empty")

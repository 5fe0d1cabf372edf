"""The commands as Python functions. Their keyword arguments are the commands' flags."""

from flexure.api.auditing import Audit, audit
from flexure.api.batching import Answers, Plan, answer, plan
from flexure.api.hardening import Hardened, harden
from flexure.probes.quotes import check_grounding

__all__ = [
    "Answers",
    "Audit",
    "Hardened",
    "Plan",
    "answer",
    "audit",
    "check_grounding",
    "harden",
    "plan",
]

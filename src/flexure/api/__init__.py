"""The commands as Python functions. Their keyword arguments are the commands' flags."""

from flexure.api.auditing import Audit, audit

__all__ = ["Audit", "audit"]

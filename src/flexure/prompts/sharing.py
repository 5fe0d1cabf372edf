"""Which texts may sit beside others in a prompt."""

import re

from flexure.core import Task

_IMITATION = re.compile(
    r"""
      \bQ\d{2,}\b | \bQ\d\s*[.:)]
    | \b(?:problem|question|task|item)\s*\#?\d+\s*(?:[.:)]|$)
    | \banswers\s*: | \banswers?\s+(?:to|for)\s+(?:\w+\s+)?\#?\d
    | ^[\s*#>_-]{0,8}[(\[]?\d{1,2}[.:)\]](?!\d)
    | </?(?:think|thinking|thought|answers?)> | <\|\w+\|>
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def can_share(task: Task) -> bool:
    """Text that looks like a label or an answer block could pass for a neighbour's."""
    texts = (task.question, task.context or "", *task.choices)
    return not any(_IMITATION.search(text) for text in texts if text)

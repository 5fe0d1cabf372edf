"""Turns tasks into prompts. No I/O."""

from flexure.prompts.grouping import rotated_groups
from flexure.prompts.sharing import can_share
from flexure.prompts.template import Template, state_task

__all__ = ["Template", "can_share", "rotated_groups", "state_task"]

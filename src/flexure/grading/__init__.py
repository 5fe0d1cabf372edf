"""Reads the answers out of a reply and compares them with the references."""

from flexure.grading.grades import Grade, Grader, Grading
from flexure.grading.judging import judge
from flexure.grading.recorded import recorded_reply
from flexure.grading.splitting import split_reply

__all__ = ["Grade", "Grader", "Grading", "judge", "recorded_reply", "split_reply"]

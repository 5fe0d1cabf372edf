"""Estimates, intervals and verdicts. No I/O; numpy and scipy load on first use."""

from flexure.stats.means import Mean, Pair, Score, mean_score, paired_change
from flexure.stats.verdicts import ALPHA, Judgement, Verdict, holm, judge_changes

__all__ = [
    "ALPHA",
    "Judgement",
    "Mean",
    "Pair",
    "Score",
    "Verdict",
    "holm",
    "judge_changes",
    "mean_score",
    "paired_change",
]

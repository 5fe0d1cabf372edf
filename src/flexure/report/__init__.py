"""Renders computed summaries for the terminal, the browser and other programs."""

from flexure.report.files import write_findings
from flexure.report.terminal import print_estimate, print_summary

__all__ = ["print_estimate", "print_summary", "write_findings"]

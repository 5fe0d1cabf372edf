"""Finds the prompt that holds up best under perturbation, and confirms it on unseen tasks."""

from flexure.hardening.harden import HardenOptions, run_harden

__all__ = ["HardenOptions", "run_harden"]

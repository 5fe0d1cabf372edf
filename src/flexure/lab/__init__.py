"""Fixes inside the model: robust training, and experiments on attention.

This needs the `lab` extra. Only `options`, `curriculum` and `estimates` import without torch.
"""

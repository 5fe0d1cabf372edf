"""A model rewrites the tasks; rules and a check of meaning decide which rewrites are kept."""

from flexure.probes.rewriting.book import REWRITES_FILE, Book, Rewrite
from flexure.probes.rewriting.options import RewriteOptions
from flexure.probes.rewriting.rewriter import Rewriter

__all__ = ["REWRITES_FILE", "Book", "Rewrite", "RewriteOptions", "Rewriter"]

"""Adapters from a prompt to a reply."""

"""Reads answers out of replies and grades them."""

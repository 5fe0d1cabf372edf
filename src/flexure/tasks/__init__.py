"""Reads tasks from files and rows."""

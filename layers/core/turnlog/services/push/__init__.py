"""Pushes turns to external destinations."""

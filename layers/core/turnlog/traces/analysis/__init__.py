"""Builds a turn's row and its full detail from its spans."""

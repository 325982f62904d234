"""Explanations of a turn, by a model or by rules."""

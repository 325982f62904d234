"""Explains a turn, through an LLM prompt or by rules."""

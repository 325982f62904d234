"""Attributes an answer and its values to their sources, as pure functions without an LLM."""

"""Heuristics that classify a name, a value or its context as secret."""

"""Findings about a turn: outliers, loops and grouped errors."""

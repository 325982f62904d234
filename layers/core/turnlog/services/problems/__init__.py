"""Detects, tracks and presents problems: recurring errors and regressions in metrics."""

"""Evaluator definitions, and the pure parts of grading."""

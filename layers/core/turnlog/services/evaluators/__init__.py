"""Evaluators: their management, runs and reports, and a module for each type."""

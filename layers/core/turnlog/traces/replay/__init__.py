"""Parses replay cases, evaluates their checks, and summarises the results."""

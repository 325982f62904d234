"""Recomputes derived data after an upgrade or a change of guardrails."""

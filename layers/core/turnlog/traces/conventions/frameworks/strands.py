"""Strands Agents, which follows the GenAI conventions."""

from turnlog.traces.conventions.base import Convention

CONVENTION = Convention(pause_exceptions=("InterruptException",))

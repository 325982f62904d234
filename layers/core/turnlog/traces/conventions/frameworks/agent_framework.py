"""Microsoft Agent Framework's additions to the GenAI conventions."""

from turnlog.traces.conventions.base import Convention

CONVENTION = Convention(failure_notices=("Error: Function failed.",))

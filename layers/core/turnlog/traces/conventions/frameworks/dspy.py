"""DSPy, whose prompts and completions consist of delimited fields."""

from turnlog.traces.conventions.base import Convention

_FIELD_PREFIX = "[[ ## "

CONVENTION = Convention(template_prefixes=(_FIELD_PREFIX,), reasoning_prefixes=(_FIELD_PREFIX,))

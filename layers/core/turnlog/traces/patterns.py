"""Compiles RE2 patterns, which search in linear time. RE2 is imported on first use."""

from typing import Any

_MAX_TENANT_PROGRAM_SIZE = 20_000


def build_options(megabytes: int) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.max_mem = megabytes << 20
    return options


def compile_pattern(source: str) -> Any:
    import re2

    return re2.compile(source.encode(), build_options(8))


def compile_tenant_pattern(source: str) -> Any:
    """Compile the untrusted pattern `source`. Raise `ValueError` if it is invalid or too large."""
    import re2

    try:
        compiled = compile_pattern(source)
    except re2.error as error:
        reason = error.args[0]
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
        raise ValueError(f"not a valid RE2 pattern: {reason}") from None
    if compiled.programsize > _MAX_TENANT_PROGRAM_SIZE:
        raise ValueError("the pattern is too large: use smaller repeat counts")
    return compiled

"""Function signatures and wrappers under eager (3.11) and deferred (3.14) annotations."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of `function`, with a `ForwardRef` for each undefined name."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def format_annotation(annotation: object) -> str:
    return str(getattr(annotation, "__forward_arg__", annotation))


def update_wrapper(wrapper: Callable[..., Any], function: Callable[..., Any]) -> None:
    """Copy the metadata of `function` to `wrapper` without evaluating its annotations."""
    functools.update_wrapper(wrapper, function)
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        # functools copies only `__annotate__`, which ignores writes to `__annotations__`.
        wrapper.__annotate__ = lambda format: get_annotations(function, format=Format(format))

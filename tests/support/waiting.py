"""Polls a condition, and on timeout reports the condition and its last observed values."""

import inspect
import reprlib
import sys
import textwrap
import time

_POLL_INTERVAL_SECONDS = 0.02
_format_value = reprlib.Repr()
_format_value.maxstring = _format_value.maxother = 300
_format_value.maxdict, _format_value.maxlevel = 40, 4


def wait_until(condition, timeout_seconds=60):
    """Return the first truthy result of `condition()`, or fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        if result := condition():
            return result
        time.sleep(_POLL_INTERVAL_SECONDS)
    result, observations = _observe_condition(condition)
    if result:
        return result
    lines = [f"Timed out after {timeout_seconds} s waiting for: {_get_source(condition)}"]
    lines += [f"  {name}: {_format_value.repr(value)}" for name, value in observations]
    raise AssertionError("\n".join(lines))


def _observe_condition(condition):
    """Call `condition` once. Return its result, and the values that it read as (name, value).

    A comparison returns only False, so the operands are reported too: the variables that
    `condition` closes over, and the results of the Python functions that it calls directly.
    """
    code = getattr(condition, "__code__", None)
    observations = []

    def record_return(frame, event, value):
        if event == "return" and frame.f_back and frame.f_back.f_code is code:
            observations.append((f"{frame.f_code.co_name}() returned", value))

    sys.setprofile(record_return)
    try:
        result = condition()
    finally:
        sys.setprofile(None)
    if inspect.isfunction(condition):
        observations += inspect.getclosurevars(condition).nonlocals.items()
    return result, [("last result", result), *observations[-10:]]


def _get_source(condition):
    if inspect.isfunction(condition):
        return textwrap.dedent(inspect.getsource(condition)).strip()
    return repr(condition)

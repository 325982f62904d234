"""The decorator that records and guards a tool function, with or without a framework."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, get_type_hints

from opentelemetry import context, trace

from turnlog.recorder.recordings import NotRecorded
from turnlog.recorder.signatures import format_annotation, get_signature, update_wrapper
from turnlog.recorder.steps import normalize_attributes
from turnlog.recorder.tool_calls import GUARDED_ATTRIBUTE, ToolCall, ToolRefused, ToolType
from turnlog.recorder.tracing import Tracing
from turnlog.recorder.what_if import WhatIfRun

# Frameworks inject parameters of these types. They are not model arguments, and may contain
# secrets.
_INJECTED_TYPE_PATTERN = re.compile(
    r"\b(?:RunContext(?:Wrapper)?|ToolContext|ToolRuntime|RunnableConfig|Injected[A-Z]\w*"
    r"|(?:Async)?CallbackManagerForToolRun)\b|(?:^|\.)Context\b"
)
_NAME_ATTRIBUTES = ("gen_ai.tool.name", "tool.name")


class _ToolFunction:
    def __init__(
        self, function: Callable[..., Any], name: str | None, *, from_recording: bool
    ) -> None:
        self.function, self.from_recording = function, from_recording
        self.name = name or function.__name__
        self._signature = get_signature(function)
        self._model_parameters = {
            name: parameter
            for name, parameter in self._signature.parameters.items()
            if name not in ("self", "cls")
            and not _INJECTED_TYPE_PATTERN.search(format_annotation(parameter.annotation))
        }
        self.defaults = {
            name: parameter.default
            for name, parameter in self._model_parameters.items()
            if parameter.default is not parameter.empty
        }

    def bind_arguments(
        self, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> dict[str, object]:
        """Return the model's arguments by parameter name."""
        try:
            bound = self._signature.bind(*args, **kwargs).arguments
        except TypeError:
            return {"args": args, **kwargs}  # the call raises its own TypeError
        arguments: dict[str, object] = {}
        for name, value in bound.items():
            if parameter := self._model_parameters.get(name):
                arguments |= value if parameter.kind is parameter.VAR_KEYWORD else {name: value}
        return arguments

    def get_return_type(self) -> Any:
        """Return the function's return type.

        Parameter annotations are not evaluated, because they may name types that are not imported.
        """
        annotation = self._signature.return_annotation
        if annotation is self._signature.empty:
            return Any

        def placeholder() -> None: ...

        placeholder.__annotations__ = {"return": annotation}
        namespace = getattr(inspect.unwrap(self.function), "__globals__", {})
        try:
            return get_type_hints(placeholder, namespace)["return"]
        except Exception as error:
            raise NotRecorded from error


@dataclass(eq=False)
class _FunctionCall(ToolCall):
    """A decorated function's call. Annotates the framework's span for it, if one exists."""

    tool: _ToolFunction = field(kw_only=True)
    arguments: dict[str, object] = field(kw_only=True)
    _is_decorated: ClassVar[bool] = True
    _uses_framework_span: bool = field(default=False, init=False)

    @property
    def has_result(self) -> bool:
        return self._skipped == "recorded"

    def _start_span(self, parent: context.Context) -> trace.Span:
        span = trace.get_current_span(parent)
        # Outside a sampled trace, as in a unit test, a new span would be stored as a turn.
        is_traced = span.get_span_context().trace_flags.sampled
        self._uses_framework_span = not is_traced or self._is_recorded_by(span)
        if not self._uses_framework_span:
            return super()._start_span(parent)
        span.set_attribute(GUARDED_ATTRIBUTE, "true")
        return span

    def _is_recorded_by(self, span: trace.Span) -> bool:
        if not span.is_recording():
            return False
        attributes = getattr(span, "attributes", None) or {}
        if any(attributes.get(name) == self.name for name in _NAME_ATTRIBUTES):
            return True
        # Some instrumentations set attributes only when the span ends.
        return getattr(span, "name", None) in (self.name, f"{self.name}.tool")

    def _load_recorded_result(self, run: WhatIfRun) -> bool:
        tool = self.tool
        with suppress(NotRecorded):
            if tool.from_recording:
                return_type = tool.get_return_type()
                self.output = run.recording.get_result(
                    self.name, self.arguments, tool.defaults, return_type
                )
                self._skipped = "recorded"
        return self.has_result

    def _send_unended_span(self) -> None:
        if not self._uses_framework_span:
            super()._send_unended_span()

    def _is_long_running(self) -> bool:
        return super()._is_long_running() and not self._uses_framework_span

    def _end_span(self) -> None:
        if not self._uses_framework_span:
            super()._end_span()
        elif self._skipped:
            self.span.set_attributes(normalize_attributes(self._get_outcome_attributes()))


def wrap_guarded_function(
    tracing: Tracing,
    function: Callable[..., Any],
    name: str | None,
    type: ToolType,
    *,
    from_recording: bool,
) -> Callable[..., Any]:
    if not inspect.isroutine(function):
        raise TypeError(
            "recorder.guarded takes a function. Put it below the framework's decorator."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("recorder.guarded takes no generator. Use recorder.tool inside it.")
    tool = _ToolFunction(function, name, from_recording=from_recording)

    def create_call(args: tuple[object, ...], kwargs: dict[str, object]) -> _FunctionCall:
        arguments = tool.bind_arguments(args, kwargs)
        return _FunctionCall(
            tracing, tool.name, arguments, type, None, tool=tool, arguments=arguments
        )

    def call_guarded(*args: object, **kwargs: object) -> object:
        try:
            with create_call(args, kwargs) as call:
                if not call.has_result:
                    call.output = function(*args, **kwargs)
        except ToolRefused as refusal:
            return refusal.result
        return call.output

    async def call_guarded_async(*args: object, **kwargs: object) -> object:
        try:
            async with create_call(args, kwargs) as call:
                if not call.has_result:
                    call.output = await function(*args, **kwargs)
        except ToolRefused as refusal:
            return refusal.result
        return call.output

    wrapper = call_guarded_async if inspect.iscoroutinefunction(function) else call_guarded
    update_wrapper(wrapper, function)
    return wrapper

"""Semantic Kernel, whose names differ between its languages and its versions."""

from turnlog.traces.conventions.base import Convention

_MODEL_OPERATIONS = (
    *("chat.completions", "chat.streaming_completions"),
    *("text.completions", "text.streaming_completions", "text_completions"),
)

CONVENTION = Convention(
    kinds={"gen_ai.operation.name": dict.fromkeys(_MODEL_OPERATIONS, "model")},
    names={
        "input_tokens": ("gen_ai.response.prompt_tokens",),
        "output_tokens": ("gen_ai.response.completion_tokens",),
    },
)

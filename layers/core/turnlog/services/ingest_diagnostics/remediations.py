"""The settings with which each instrumentation sends the data that a turn is missing."""

from collections.abc import Collection
from typing import Literal, NamedTuple

MissingField = Literal["content", "tokens", "conversation_id"]

_CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_ON_SPANS_FIX = (
    f"Set `{_CAPTURE_VARIABLE}=SPAN_ONLY` and "
    f"`OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental`."
)
_SEND_LOGS_FIX = (
    "The text comes as log records, so send logs to turnlog too: `OTEL_LOGS_EXPORTER=otlp`."
)


class Remediations(NamedTuple):
    sender: str | None
    content: str = (
        "Turn on message capture in your instrumentation, or set `turnlog.input` and"
        " `turnlog.output` on the turn's top span."
    )
    tokens: str = (
        "Instrument the model's client. For a stream from OpenAI's API, pass"
        ' `stream_options={"include_usage": True}`.'
    )
    conversation_id: str = "Set `gen_ai.conversation.id` on a span around the turn."


# By instrumentation scope prefix. A framework is listed before the clients that it uses.
_REMEDIATIONS_BY_SCOPE: dict[tuple[str, ...], Remediations] = {
    ("turnlog",): Remediations(
        "turnlog's recorder, or a posted turn",
        content="Give the turn its message and its answer.",
        tokens="Set `input_tokens` and `output_tokens`.",
    ),
    ("langfuse",): Remediations(
        "Langfuse",
        content="Leave `capture_input` and `capture_output` on in `@observe`.",
        tokens="Give each generation its `usage_details`, or use `langfuse.openai`.",
        conversation_id="Run the turn inside `propagate_attributes(session_id=...)`.",
    ),
    ("langsmith",): Remediations(
        "LangSmith",
        content="Unset `LANGSMITH_HIDE_INPUTS` and `LANGSMITH_HIDE_OUTPUTS`.",
        conversation_id="Put `session_id` or `thread_id` in the run's metadata.",
    ),
    ("mlflow",): Remediations(
        "MLflow",
        tokens="Turn on the client's autologging, such as `mlflow.openai.autolog()`.",
        conversation_id="Set the attribute `session.id` on `mlflow.get_current_active_span()`.",
    ),
    ("pydantic-ai",): Remediations(
        "pydantic-ai",
        content="Leave `include_content` on in `InstrumentationSettings`.",
        conversation_id="Pass `conversation_id=` to the run.",
    ),
    ("pipecat",): Remediations(
        "Pipecat",
        tokens="Set `enable_metrics` and `enable_usage_metrics` in `PipelineParams`.",
        conversation_id="Pass `conversation_id=` to the pipeline's task.",
    ),
    ("@mastra",): Remediations(
        "Mastra",
        content="Leave `hideInput` and `hideOutput` off in `tracingOptions`.",
        conversation_id="Pass `memory: { thread }` to the agent's call.",
    ),
    ("semantic_kernel",): Remediations(
        "Semantic Kernel",
        content="Set `SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true`. "
        + _SEND_LOGS_FIX,
    ),
    ("agent_framework",): Remediations(
        "Microsoft Agent Framework", content="Turn on `enable_sensitive_data`."
    ),
    ("com.anthropic.claude_code",): Remediations(
        "Claude Code", content=f"Set `OTEL_LOG_USER_PROMPTS=1`. {_SEND_LOGS_FIX}"
    ),
    ("org.springframework",): Remediations(
        "Spring AI",
        content="It sends no text. Set `turnlog.input` and `turnlog.output` on your own span.",
        conversation_id="Give the chat memory's advisor `ChatMemory.CONVERSATION_ID`.",
    ),
    ("gcp.vertex.agent",): Remediations("Google ADK", content=_CAPTURE_ON_SPANS_FIX),
    ("strands",): Remediations(
        "Strands", conversation_id="Put `session.id` in the agent's `trace_attributes`."
    ),
    ("ai",): Remediations(
        "Vercel AI SDK",
        content="Leave `recordInputs` and `recordOutputs` on in the call's telemetry.",
        conversation_id="Put `sessionId` in the telemetry's metadata, or in the context.",
    ),
    ("openinference",): Remediations(
        "OpenInference",
        content="Unset `OPENINFERENCE_HIDE_INPUTS` and `OPENINFERENCE_HIDE_OUTPUTS`.",
        conversation_id="Run the turn inside `using_session(id)`. In LangGraph, set `thread_id`.",
    ),
    ("traceloop", "opentelemetry.instrumentation.openai.v1"): Remediations(
        "OpenLLMetry",
        content="Set `TRACELOOP_TRACE_CONTENT=true`.",
        conversation_id="Set the association property `conversation_id`.",
    ),
    ("litellm",): Remediations(
        "LiteLLM", content="Set `litellm.turn_off_message_logging = False`."
    ),
    ("openlit",): Remediations(
        "OpenLIT", content="Pass `capture_message_content=True` to `openlit.init`."
    ),
    ("opentelemetry.instrumentation.openai_v2", "opentelemetry.util.genai"): Remediations(
        "OpenTelemetry's GenAI instrumentation", content=_CAPTURE_ON_SPANS_FIX
    ),
    ("opentelemetry.instrumentation.botocore",): Remediations(
        "Bedrock through botocore", content=f"Set `{_CAPTURE_VARIABLE}=true`. {_SEND_LOGS_FIX}"
    ),
}


def find_remediations(scope_names: Collection[str]) -> Remediations:
    def has_scope_prefix(name: str, prefix: str) -> bool:
        return name.startswith(prefix) and not name[len(prefix) :][:1].isalnum()

    for prefixes, remediations in _REMEDIATIONS_BY_SCOPE.items():
        if any(has_scope_prefix(name, prefix) for name in scope_names for prefix in prefixes):
            return remediations
    return Remediations(None)

from typing import Any

from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    InstrumentationSettings,
    ModelRetry,
    Tool,
    ToolOutput,
)
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.frameworks.harness import ANSWER, QUESTION, FrameworkHarness


class Parcel(BaseModel):
    city: str


def refund(order: str) -> str:
    return f"{order} refunded"


def build_agent(bench: FrameworkHarness, *models: str, **options: Any) -> Agent[None, Any]:
    provider = OpenAIProvider(openai_client=bench.create_openai_client())
    first, *others = (OpenAIChatModel(name, provider=provider) for name in models or ["gpt-4o"])
    tracing = Instrumentation(InstrumentationSettings(tracer_provider=bench.provider))
    return Agent(
        FallbackModel(first, *others) if others else first, capabilities=[tracing], **options
    )


def test_run_awaiting_approval_is_paused_and_hides_arguments_from_member(
    bench: FrameworkHarness,
) -> None:
    bench.set_replies(("refund", {"order": "A-1"}), ANSWER)
    agent = build_agent(
        bench, tools=[Tool(refund, requires_approval=True)], output_type=[str, DeferredToolRequests]
    )
    paused = agent.run_sync(QUESTION, conversation_id="conv")
    assert bench.get_turns() == [("awaiting_approval", "gpt-4o", [("refund", "pending")])]
    agent.run_sync(
        message_history=paused.all_messages(),
        deferred_tool_results=DeferredToolResults(
            approvals={paused.output.approvals[0].tool_call_id: True}
        ),
        conversation_id="conv",
    )
    assert [status for status, _, _ in bench.get_turns()] == ["succeeded", "succeeded"]
    assert bench.get_transcript() == [QUESTION, ANSWER]


def test_validator_feedback_is_not_user_message(bench: FrameworkHarness) -> None:
    bench.set_replies("Dunno.", "Hello.", "Dunno.", ANSWER)
    agent = build_agent(bench)

    @agent.output_validator
    def validate_politeness(text: str) -> str:
        if text == "Dunno.":
            raise ModelRetry("Be polite.")
        return text

    history = agent.run_sync("Hi", conversation_id="conv").all_messages()
    agent.run_sync(QUESTION, conversation_id="conv", message_history=history)
    assert bench.get_transcript() == ["Hi", "Hello.", QUESTION, ANSWER]


def test_structured_output_is_not_a_tool_call(bench: FrameworkHarness) -> None:
    bench.set_replies(("give", {"city": "Graz"}))
    agent = build_agent(bench, output_type=ToolOutput(Parcel, name="give"))
    agent.run_sync(QUESTION, conversation_id="conv")
    assert bench.get_turns() == [("succeeded", "gpt-4o", [])]
    assert bench.get_transcript() == [QUESTION, '{"city":"Graz"}']


def test_model_is_the_fallback_that_answered(bench: FrameworkHarness) -> None:
    bench.set_replies(500, ANSWER)
    build_agent(bench, "gpt-4o", "gpt-4o-mini").run_sync(QUESTION, conversation_id="conv")
    assert bench.get_turns() == [("succeeded", "gpt-4o-mini", [])]

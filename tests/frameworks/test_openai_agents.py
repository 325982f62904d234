import asyncio
from collections.abc import Iterator
from typing import Any

import agents
import pytest
from openinference.instrumentation import using_session
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

from tests.frameworks.harness import ANSWER, QUESTION, FrameworkHarness


@pytest.fixture(autouse=True)
def traced(bench: FrameworkHarness) -> Iterator[None]:
    agents.set_trace_processors([])  # removes the processor that reports to OpenAI
    OpenAIAgentsInstrumentor().instrument(tracer_provider=bench.provider)
    with using_session("conv"):
        yield
    OpenAIAgentsInstrumentor().uninstrument()
    agents.set_trace_processors([])


def build_agent(
    bench: FrameworkHarness, name: str, model: str = "gpt-4o", **options: Any
) -> agents.Agent:
    return agents.Agent(
        name,
        model=agents.OpenAIChatCompletionsModel(model, bench.create_openai_client()),
        **options,
    )


def test_guardrail_tokens_count_but_output_is_not_answer(bench: FrameworkHarness) -> None:
    bench.set_replies("SAFE", ANSWER, "SAFE")

    async def check(context: Any, agent: Any, text: Any) -> agents.GuardrailFunctionOutput:
        await agents.Runner.run(
            build_agent(bench, "checker", "gpt-4o-mini"), f"Is this abuse? {text}"
        )
        return agents.GuardrailFunctionOutput(None, False)

    guarded = build_agent(
        bench,
        "support",
        input_guardrails=[agents.InputGuardrail(check, run_in_parallel=False)],
        output_guardrails=[agents.OutputGuardrail(check)],
    )
    asyncio.run(agents.Runner.run(guarded, QUESTION))
    assert bench.get_turns() == [("succeeded", "gpt-4o", [])]
    assert bench.get_transcript() == [QUESTION, ANSWER]
    assert bench.product.owner.get_conversation()["tokens_used"] == 330


def test_streamed_run_has_its_answer(bench: FrameworkHarness) -> None:
    bench.set_replies(ANSWER)

    async def stream() -> None:
        async for _ in agents.Runner.run_streamed(
            build_agent(bench, "support"), QUESTION
        ).stream_events():
            pass

    asyncio.run(stream())
    assert bench.get_transcript() == [QUESTION, ANSWER]


def test_renamed_handoff_is_one_call(bench: FrameworkHarness) -> None:
    bench.set_replies(("escalate", {}), ANSWER)
    billing = agents.handoff(
        build_agent(bench, "Billing", "gpt-4o-mini"), tool_name_override="escalate"
    )
    asyncio.run(agents.Runner.run(build_agent(bench, "support", handoffs=[billing]), QUESTION))
    assert bench.get_turns() == [("succeeded", "gpt-4o-mini", [("escalate", "ok")])]

"""An operator estimates, tries and runs an LLM evaluator, whose model is a mock server."""

import json

import pytest
from playwright.sync_api import expect

from tests.support.receiver import MockReply, run_receiver
from tests.support.spans import TraceBuilder, build_simple_turn
from tests.support.waiting import wait_until

PATH = "/agents/support/evaluators/tone"
REASON = "<b>It ignored the tool's result.</b>"


def build_reply(content):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100}
    body = {"choices": [{"message": {"content": content}}], "usage": usage}
    return MockReply(body=json.dumps(body).encode())


def send_turn(server, model):
    """Send a turn with a tool call, and make `model` cite that call."""
    trace = TraceBuilder()
    step_id = trace.add_tool_call(result="Lost in transit").span_id.hex()
    trace.add_agent()
    server.owner.send_spans(trace.spans)
    judgement = {"reason": REASON, "step_ids": [step_id], "score": 0.25}
    model.set_replies(build_reply(json.dumps(judgement)))


@pytest.fixture
def model(server):
    with run_receiver() as receiver:
        settings = server.deployment.settings
        settings.llm_model, settings.llm_base_url = "judge-1", receiver.url
        prices = {"judge-1": {"input_usd_per_mtok": 3, "output_usd_per_mtok": 15}}
        server.owner.call("PATCH", "/agents/support/settings", {"models": prices})
        yield receiver


def test_template_is_estimated_tried_saved_and_run(server, visitor, model):
    send_turn(server, model)
    page = visitor.open("/agents/support/evals?new=llm")
    visitor.click_button("Tone")
    expect(page.get_by_role("region", name="Estimate")).to_contain_text("Cost per turnAbout 0.")
    assert model.calls == []
    page.get_by_role("button", name="Try on 5 turns").dblclick()
    expect(page.get_by_role("region", name="Trial results")).to_contain_text(REASON)
    assert len(model.calls) == 1

    visitor.click_button("Save evaluator")
    visitor.click_button("Run on stored turns")
    expect(page.get_by_role("dialog")).to_contain_text("Estimated cost of 1 turn: About")
    visitor.click_button("Score 1 turn")
    expect(page.get_by_role("region", name="Scores", exact=True)).to_contain_text("0.45¢, 1 call")

    page.get_by_role("region", name="Lowest scores").get_by_text("Where is my order?").click()
    evaluations = page.get_by_role("region", name="Evaluators")
    expect(evaluations).to_contain_text(REASON)
    evaluations.get_by_role("link", name="execute_tool lookup_order").click()
    expect(page.locator(".step-detail")).to_contain_text("Lost in transit")


def test_open_turn_shows_judge_error_instead_of_score(server, visitor, model):
    send_turn(server, model)
    model.set_replies(build_reply("I would rather not say."))
    server.owner.call("PUT", PATH, {"type": "llm", "instructions": "Is it polite?"})
    server.owner.call("POST", f"{PATH}/runs")
    wait_until(lambda: model.calls and not server.owner.get(PATH)["evaluator"]["pending"])
    visitor.open_debug_view()

    evaluations = visitor.open_card(0).get_by_role("region", name="Evaluators")
    expect(evaluations.locator(".pill")).to_have_text("No score")
    expect(evaluations.locator(".erred")).to_contain_text("The model's answer")


def test_conversation_score_links_step_of_earlier_turn(server, visitor, model):
    send_turn(server, model)
    server.owner.send_spans(build_simple_turn(minute=1, question="Thanks").spans)
    definition = {"type": "llm", "instructions": "Is it resolved?", "scope": "conversation"}
    server.owner.call("PUT", PATH, definition)
    server.owner.call("POST", f"{PATH}/runs")
    wait_until(lambda: server.owner.get(PATH)["evaluator"]["coverage"]["scored"])
    page = visitor.open_debug_view()

    visitor.open_card(1).get_by_text("1 step cited in earlier turns").click()
    page.get_by_role("link", name="Turn 0: execute_tool lookup_order").click()
    expect(visitor.get_card(0).locator(".step-detail")).to_contain_text("Lost in transit")

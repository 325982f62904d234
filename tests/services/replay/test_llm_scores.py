"""An LLM evaluator as a replay check, on a server that runs both jobs at once."""

from tests.support.judge import DEFINITION, EVALUATOR, build_judge_reply
from tests.support.policy_agent import REPLAYS_PATH, PolicyAgent, wait_for_replay
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver, run_receiver


def test_replay_calls_judge_only_for_min_scores(server: AppHarness, receiver: MockReceiver) -> None:
    PolicyAgent(server, receiver)
    with run_receiver() as model:
        server.deployment.settings.llm_model = "gpt-4o"
        server.deployment.settings.llm_base_url = model.url
        model.set_replies(build_judge_reply(score=0.75))
        server.owner.call("PUT", EVALUATOR, DEFINITION | {"daily_limit": 2})

        def run_case(checks: dict[str, object]) -> tuple[str, str]:
            cases = [{"input": "How long can I return it?", "checks": checks}]
            body = {"cases": cases, "allow_unguarded_tools": True}
            replay = server.owner.call("POST", REPLAYS_PATH, body)["replay"]
            (case,) = wait_for_replay(server.owner, replay["id"])["cases"]
            return case["status"], case["checks"][0]["detail"]

        assert run_case({"min_length": 1})[0] == "passed"
        assert run_case({"min_scores": {"helpful": 0.7}})[0] == "passed"
        assert run_case({"min_scores": {"helpful": 0.8}})[0] == "failed"
        status, detail = run_case({"min_scores": {"helpful": 0}})
        assert (status, "budget of 2 model calls" in detail) == ("failed", True)
        assert len(model.calls) == 2

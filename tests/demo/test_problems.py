"""The demo's two incidents are its top problems."""

from tests.support.product import AppHarness
from tests.support.waiting import wait_until
from turnlog.demo.run import AGENT_ID, send_week


def test_stale_policy_leads_to_its_chunk(server: AppHarness) -> None:
    send_week(server.url.rstrip("/"), server.create_client("agent").key)
    path = f"/agents/{AGENT_ID}/problems"
    wait_until(lambda: server.owner.get(path)["pending"] == 0)
    changes = [item for item in server.owner.get(path)["problems"] if item["onset"]]
    assert [(item["metric"], item["cause"]) for item in changes] == [
        ("conflicting_sources", {"document": "returns-policy.pdf"}),
        ("tool_error", {"tool": "track_parcel"}),
    ]
    assert changes[0]["title"].startswith("Answers based on returns-policy.pdf conflict with ")
    example = server.owner.get(f"{path}/{changes[0]['id']}")["examples"][0]
    assert example["at_fault"]["name"].startswith("returns-policy.pdf chunk")

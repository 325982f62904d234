"""The demo's week contains the two incidents that its tour describes."""

from typing import Any

from tests.support.product import AppHarness
from tests.support.waiting import wait_until
from turnlog.demo.run import AGENT_ID, send_week


def test_stats_show_stale_policy_and_failing_tool(server: AppHarness) -> None:
    send_week(server.url.rstrip("/"), server.create_client("agent").key)
    path = f"/agents/{AGENT_ID}/stats"
    wait_until(lambda: server.owner.get(path)["pending"] == 0)

    def get_groups(dimension: str, **filters: str) -> dict[str, Any]:
        groups = server.owner.get(path, group_by=dimension, **filters)["groups"]
        return {group["key"][dimension]: group for group in groups}

    releases = get_groups("release")
    assert set(releases) == {"2.3.1", "2.4.0", "2.5.0"}
    assert sum(group["turns"] for group in releases.values()) > 2000
    assert set(get_groups("environment")) == {"production", "staging"}
    assert set(get_groups("prompt_version")) == {"11", "12"}
    assert set(get_groups("tag")) == {"web", "app", "email"}
    assert set(get_groups("meta.membership")) == {"club", "guest"}

    stale = get_groups("document")["returns-policy.pdf"]
    assert stale["first_seen"] > releases["2.4.0"]["first_seen"]
    wrong = get_groups("environment", text="30 days", **{"in": "answer"})["production"]
    assert wrong["feedback_down"] > 0.25 * wrong["turns"] > 25
    assert releases["2.3.1"]["feedback_down"] < 0.05 * releases["2.3.1"]["turns"]

    early, late = (get_groups("tool", release=name)["track_parcel"] for name in ("2.3.1", "2.5.0"))
    assert early["tool_errors"] < 0.06 * early["tool_calls"]
    assert late["tool_errors"] > 0.25 * late["tool_calls"]

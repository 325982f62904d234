"""Unknown paths and approval polling, through the deployed gateway."""

import pytest

from tests.support.client import ApiClient, build_agent_path


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "/no/inbox"), ("POST", "/v1/traces/v1/traces")]
)
def test_unknown_path_is_not_found(owner: ApiClient, method: str, path: str) -> None:
    answer = owner.request(method, path)
    assert (answer.status_code, answer.json()["detail"]) == (404, "No such route.")


def test_approval_supports_short_and_long_polling(owner: ApiClient) -> None:
    asked = owner.call(
        "POST", f"{build_agent_path('conv')}/approvals", {"turn_id": "t", "tool": "pay"}
    )
    path = f"/approvals/{asked['approval']['id']}"
    polled = owner.request("GET", path, params={"wait": 20, "poll": True})
    assert (polled.status_code, polled.headers["Retry-After"]) == (200, "1")
    assert owner.get(path, wait=0.5)["approval"]["status"] == "pending"

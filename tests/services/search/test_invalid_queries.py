"""A query that would return a misleading result is rejected."""

from tests.support.product import AppHarness


def test_stats_reject_what_if_filter(local: AppHarness) -> None:
    response = local.owner.request("GET", "/agents/support/stats?what_if=true")
    assert (response.status_code, "what_if" in response.text) == (422, True)


def test_date_without_hyphens_is_not_parsed_as_epoch_seconds(local: AppHarness) -> None:
    response = local.owner.request("GET", "/agents/support/turns?since=20270131")
    assert (response.status_code, "since" in response.text) == (422, True)

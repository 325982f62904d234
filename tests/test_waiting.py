import pytest

from tests.support.waiting import wait_until


def test_timeout_names_condition_and_last_observed_value():
    def get_status():
        return "running"

    with pytest.raises(AssertionError) as raised:
        wait_until(lambda: get_status() == "succeeded", timeout_seconds=0.01)
    assert 'get_status() == "succeeded"' in str(raised.value)
    assert "get_status() returned: 'running'" in str(raised.value)

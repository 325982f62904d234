import pytest

from tests.support.policy_agent import PolicyAgent
from tests.support.product import AppHarness
from tests.support.receiver import MockReceiver


@pytest.fixture
def agent(product: AppHarness, receiver: MockReceiver) -> PolicyAgent:
    return PolicyAgent(product, receiver)


@pytest.fixture
def local_agent(local: AppHarness, receiver: MockReceiver) -> PolicyAgent:
    return PolicyAgent(local, receiver)

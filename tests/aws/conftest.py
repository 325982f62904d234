import os
from collections.abc import Iterator

import pytest

from tests.aws.support.lambdas import LambdaHarness, run_lambdas_on_moto

# These tests build and deploy the template, so only `make stack-test` runs them.
collect_ignore = [] if os.environ.get("STACK_TESTS") else ["stack"]


@pytest.fixture
def lambdas() -> Iterator[LambdaHarness]:
    with run_lambdas_on_moto() as created:
        yield created

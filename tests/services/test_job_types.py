"""The table of job types."""

import inspect
from typing import get_args

import pytest

from turnlog.services.common.job_types import JobKind
from turnlog.services.job_handlers import load_handler


@pytest.mark.parametrize("kind", get_args(JobKind))
def test_handler_resolves_to_function_of_context_subject_and_attempts(kind):
    assert len(inspect.signature(load_handler(kind)).parameters) == 3

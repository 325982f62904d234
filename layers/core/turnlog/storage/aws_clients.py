"""AWS clients whose timeouts are shorter than API Gateway's."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from turnlog.errors import Unavailable

# botocore's default timeouts are 60 s each, and API Gateway's is 29 s.
_CLIENT_CONFIG = Config(
    connect_timeout=2,
    read_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 3},
    parameter_validation=False,
    max_pool_connections=16,
)
# By default botocore presigns with a signature version that newer regions reject, for a global host
# that redirects while a bucket is new.
_S3_CONFIG = _CLIENT_CONFIG.merge(
    Config(signature_version="s3v4", s3={"addressing_style": "virtual"})
)
_session_options: dict[str, str | None] = {"region": None, "profile": None}
_client_creation_lock = threading.Lock()  # clients are thread-safe, but the session is not


@cache
def get_aws_client(service: Any, read_timeout: float | None = None) -> Any:
    config = _S3_CONFIG if service == "s3" else _CLIENT_CONFIG
    if read_timeout:
        config = config.merge(Config(read_timeout=read_timeout))
    endpoint_url = os.environ.get("TURNLOG_AWS_ENDPOINT") or None
    if endpoint_url:  # a virtual host such as BUCKET.host.docker.internal does not resolve
        config = config.merge(Config(s3={"addressing_style": "path"}))
    with _client_creation_lock:
        return get_aws_session().create_client(service, config=config, endpoint_url=endpoint_url)


@cache
def get_aws_session() -> botocore.session.Session:
    # A boto3 session would also import s3transfer and multiprocessing.
    session = botocore.session.Session(profile=_session_options["profile"])
    # The AWS CLI and SAM read AWS_REGION, but botocore does not.
    if region := _session_options["region"] or os.environ.get("AWS_REGION"):
        session.set_config_variable("region", region)
    return session


def configure_session(region: str | None, profile: str | None) -> None:
    """Set `region` and `profile` for subsequently created clients.

    None selects the environment's value.
    """
    _session_options.update(region=region, profile=profile)
    get_aws_session.cache_clear()
    get_aws_client.cache_clear()


@contextmanager
def translate_aws_errors(resource_name: str) -> Iterator[None]:
    """Convert any AWS error to `Unavailable`, so that exporters retry instead of dropping spans."""
    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        raise Unavailable(f"{resource_name} is unavailable ({code}).") from error
    except BotoCoreError as error:
        raise Unavailable(f"{resource_name} is unavailable ({type(error).__name__}).") from error

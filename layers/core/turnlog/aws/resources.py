"""Opens the stack's resources from the function's environment variables."""

import hashlib
import os
from functools import cache
from typing import TYPE_CHECKING

from turnlog.errors import Unavailable
from turnlog.storage.aws_clients import get_aws_client
from turnlog.storage.dynamodb import DynamoTable
from turnlog.storage.s3 import Bucket
from turnlog.storage.store import Store

if TYPE_CHECKING:
    from aws_lambda_powertools.utilities.parameters import SecretsProvider

    from turnlog.services.common.context import Deployment

_SECRET_CACHE_SECONDS = 300


def open_bucket() -> Bucket:
    return Bucket(os.environ["TURNLOG_BUCKET"])


def open_store() -> Store:
    return Store(DynamoTable(os.environ["TURNLOG_TABLE"], open_bucket()))


def open_deployment() -> Deployment:
    # The authorizer uses this module too, and starts without pydantic.
    from turnlog.aws.dispatch import start_jobs
    from turnlog.services.common.context import Deployment
    from turnlog.services.common.settings import Settings

    return Deployment(
        open_store(),
        open_bucket(),
        Settings(),
        lambda: load_encryption_key(os.environ["TURNLOG_ENCRYPTION_SECRET"]),
        lambda job: start_jobs([job]),
        fingerprint_key=lambda: load_encryption_key(os.environ["TURNLOG_FINGERPRINT_SECRET"]),
        is_metered=True,
    )


def load_encryption_key(secret_arn: str) -> bytes:
    return hashlib.sha256(read_secret(secret_arn).encode()).digest()


def read_secret(arn: str) -> str:
    from aws_lambda_powertools.utilities.parameters import GetParameterError

    try:
        return str(_get_secrets_provider().get(arn, max_age=_SECRET_CACHE_SECONDS))
    except GetParameterError as error:
        raise Unavailable("A secret of the deployment cannot be read.") from error


@cache
def _get_secrets_provider() -> SecretsProvider:
    """Create the provider on first use, because few invocations need a secret."""
    from aws_lambda_powertools.utilities.parameters import SecretsProvider

    return SecretsProvider(boto3_client=get_aws_client("secretsmanager"))

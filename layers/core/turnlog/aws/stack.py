"""Opens a deployed stack's store with the operator's AWS credentials."""

from functools import partial

from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, NoRegionError

from turnlog.aws.resources import load_encryption_key
from turnlog.errors import InvalidInputError, NotFound, Unavailable
from turnlog.services.common.context import Deployment
from turnlog.services.common.settings import Settings
from turnlog.storage.aws_clients import get_aws_client
from turnlog.storage.dynamodb import DynamoTable
from turnlog.storage.s3 import Bucket
from turnlog.storage.store import Store

_REQUIRED_VALUES = {"TableName", "BucketName", "EncryptionSecretArn", "RetentionDays"}


def open_stack_deployment(stack_name: str) -> Deployment:
    """Open `stack_name`. Jobs that it stores are started later by the stack's scheduler."""
    values = get_stack_values(stack_name)
    if not values.keys() >= _REQUIRED_VALUES:
        raise InvalidInputError(
            f"{stack_name} is not a turnlog stack, or has not finished deploying."
        )
    bucket = Bucket(values["BucketName"])
    return Deployment(
        Store(DynamoTable(values["TableName"], bucket)),
        bucket,
        Settings(retention_days=float(values["RetentionDays"])),
        partial(load_encryption_key, values["EncryptionSecretArn"]),
        lambda job: None,
        is_metered=True,
    )


def get_stack_values(stack_name: str) -> dict[str, str]:
    """Return the parameters and outputs of `stack_name`."""
    try:
        client = get_aws_client("cloudformation")
        (stack,) = client.describe_stacks(StackName=stack_name)["Stacks"]
    except NoRegionError as error:
        raise InvalidInputError(
            "No AWS region is set. Give --region, or set AWS_REGION."
        ) from error
    except NoCredentialsError as error:
        raise InvalidInputError(
            "No AWS credentials were found. Run `aws login`, or give --profile."
        ) from error
    except (BotoCoreError, ClientError) as error:
        if isinstance(error, ClientError) and "does not exist" in str(error):
            raise NotFound(
                f"This account has no stack {stack_name} in {client.meta.region_name}. "
                "Check --region and --profile."
            ) from error
        raise Unavailable(f"Cannot read the stack {stack_name}: {error}") from error
    return {
        **{item["ParameterKey"]: item["ParameterValue"] for item in stack.get("Parameters", ())},
        **{item["OutputKey"]: item["OutputValue"] for item in stack.get("Outputs", ())},
    }

"""Evaluates the template's IAM policies against each function's AWS calls.

The emulator enforces actions and resources but not conditions, and only on the code paths that it
executes.
"""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from tests.aws.support.lambdas import FAILED_BATCHES, LambdaHarness
from tests.aws.support.template import FUNCTIONS, get_properties
from turnlog.storage.aws_clients import get_aws_client

_S3_ACTIONS = {
    "GetObject": "s3:GetObject",
    "DeleteObjects": "s3:DeleteObject",
    "AbortMultipartUpload": "s3:AbortMultipartUpload",
    **dict.fromkeys(
        ("PutObject", "CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"),
        "s3:PutObject",
    ),
}


class IamRequest(NamedTuple):
    function: str
    action: str
    resource: str  # in template syntax, such as ${Bucket.Arn}/blobs/1
    partitions: frozenset[str] = frozenset()


def record_requests(lambdas: LambdaHarness) -> set[IamRequest]:
    """Return a set that collects each call to the table, buckets, queues and secret."""
    requests: set[IamRequest] = set()

    def record_call(params: Any, model: Any, **_: Any) -> None:
        if lambdas.running:
            permissions = _get_required_permissions(
                model.service_model.service_name, model.name, params
            )
            requests.update(IamRequest(lambdas.running, *permission) for permission in permissions)

    for service in ("dynamodb", "s3", "sqs", "secretsmanager"):
        get_aws_client(service).meta.events.register("provide-client-params", record_call)
    return requests


def _get_required_permissions(service: str, call: str, params: Any) -> list[tuple[Any, ...]]:
    if service == "secretsmanager":
        secret = "Fingerprint" if ":fingerprints-" in params["SecretId"] else "Encryption"
        return [(f"secretsmanager:{call}", f"${{{secret}Secret.Id}}")]
    if service == "sqs":
        queue = params["QueueUrl"].rpartition("/")[2].title()
        return [(f"sqs:{call.removesuffix('Batch')}", f"${{{queue}Queue.Arn}}")]
    if service == "s3":
        bucket = "${FailedBatches.Arn}" if params["Bucket"] == FAILED_BATCHES else "${Bucket.Arn}"
        if call == "ListObjectsV2":
            return [("s3:ListBucket", bucket)]
        objects = params["Delete"]["Objects"] if "Delete" in params else [params]
        return [(_S3_ACTIONS[call], f"{bucket}/{entry['Key']}") for entry in objects]
    table = "${Table.Arn}" + (f"/index/{params['IndexName']}" if "IndexName" in params else "")
    partitions = frozenset(re.findall(r"'(?:pk|:p)': {'S': '(.*?)'}", repr(params)))
    if call == "TransactWriteItems":  # a transaction needs the permission of each write type in it
        kinds = {kind for item in params["TransactItems"] for kind in item}
        return [(f"dynamodb:{kind}Item", table, partitions) for kind in kinds]
    return [(f"dynamodb:{call}", table, partitions)]


def is_allowed(request: IamRequest) -> bool:
    statements = _iter_statements(request.function)
    return {item["Effect"] for item in statements if _is_applicable(item, request)} == {"Allow"}


def _iter_statements(function: str) -> Iterator[Any]:
    for policy in FUNCTIONS[function].get("Policies", ()):
        if "Ref" in policy:
            yield from get_properties(policy["Ref"])["PolicyDocument"]["Statement"]
        elif "SQSSendMessagePolicy" in policy:
            queue, _ = policy["SQSSendMessagePolicy"]["QueueName"]["Fn::GetAtt"]
            yield {"Effect": "Allow", "Action": "sqs:SendMessage", "Resource": f"${{{queue}.Arn}}"}
        else:
            yield from policy.get("Statement", ())


def _is_applicable(statement: Any, request: IamRequest) -> bool:
    for operator, keys in statement.get("Condition", {}).items():
        quantifier = {"ForAllValues": all, "ForAnyValue": any}[operator.partition(":")[0]]
        if not quantifier(
            _matches(item, keys["dynamodb:LeadingKeys"]) for item in request.partitions
        ):
            return False
    action, resource = statement["Action"], statement["Resource"]
    return _matches(request.action, action) and _matches(request.resource, resource)


def _matches(value: str, pattern: Any) -> bool:
    if isinstance(pattern, list):
        return any(_matches(value, item) for item in pattern)
    if isinstance(pattern, dict):
        pattern = pattern.get("Fn::Sub") or f"${{{'.'.join(pattern['Fn::GetAtt'])}}}"
    return fnmatchcase(value, pattern)

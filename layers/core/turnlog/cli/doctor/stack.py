"""Read-only checks of a stack, through the AWS APIs."""

import json
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from turnlog.aws.stack import get_stack_values
from turnlog.cli.doctor.report import (
    CheckResult,
    DoctorReport,
    build_failure,
    build_ok,
    build_skipped,
    build_warning,
)
from turnlog.storage.aws_clients import get_aws_client

_CONCURRENCY_STEPS = (10, 100, 1000, 10_000)  # the values of the parameter LambdaConcurrency
_PASSWORD_FLOWS = {"ALLOW_USER_SRP_AUTH", "ALLOW_USER_PASSWORD_AUTH", "ALLOW_USER_AUTH"}
_QUOTA_FIX = 'Ask for more in Service Quotas, under AWS Lambda, "Concurrent executions".'
_REDEPLOY_FIX = "Run `sam build` and `sam deploy` again."


def run_aws_check(check: Callable[[], CheckResult]) -> CheckResult:
    """Run `check`. Report an access-denied error as a warning, because it is not a stack
    failure.
    """
    try:
        return check()
    except ClientError as error:
        code = error.response["Error"].get("Code", "")
        if "AccessDenied" in code or "Authoriz" in code:
            fix = f"To check this, your credentials need the right to call {error.operation_name}."
            return build_warning(f"It was not checked. {error}", fix)
        return build_failure(str(error), "Run this again. If it stays so, deploy the stack again.")
    except BotoCoreError as error:
        return build_failure(
            str(error), "Check this machine's connection to AWS, and run this again."
        )


class StackChecks:
    def __init__(self, name: str) -> None:
        self._name, self.values = name, get_stack_values(name)

    def check(self, report: DoctorReport) -> None:
        for name, check in {
            "credentials": _check_credentials,
            "deployment": self._check_deployment,
            "quota": self._check_quota,
            "functions": self._check_functions,
            "triggers": self._check_triggers,
            "passwords": self._check_passwords,
            "alarms": self._check_alarms,
            "alarm topic": self._check_alarm_topic,
        }.items():
            report.run(name, partial(run_aws_check, check))

    @cached_property
    def _resources(self) -> list[Any]:
        return _list_all_pages(
            "cloudformation", "list_stack_resources", "StackResourceSummaries", StackName=self._name
        )

    def list_resources(self, resource_type: str) -> dict[str, str]:
        """Return the physical ids of the resources of `resource_type`, by logical id."""
        return {
            resource["LogicalResourceId"]: resource["PhysicalResourceId"]
            for resource in self._resources
            if resource["ResourceType"] == f"AWS::{resource_type}"
            and resource.get("PhysicalResourceId")
        }

    def _check_deployment(self) -> CheckResult:
        (stack,) = get_aws_client("cloudformation").describe_stacks(StackName=self._name)["Stacks"]
        status = stack["StackStatus"]
        if status in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
            return build_ok(f"It is {status}.")
        if status.endswith("IN_PROGRESS"):
            return build_warning(f"It is {status}.", "Run this again once that has ended.")
        events = f"`aws cloudformation describe-stack-events --stack-name {self._name}`"
        build_result = build_warning if status == "UPDATE_ROLLBACK_COMPLETE" else build_failure
        return build_result(
            f"It is {status}.", f"Find the first failure in {events}, and deploy again."
        )

    def _check_quota(self) -> CheckResult:
        limits = get_aws_client("lambda").get_account_settings()["AccountLimit"]
        quota = limits["UnreservedConcurrentExecutions"]
        configured = int(self.values.get("LambdaConcurrency", _CONCURRENCY_STEPS[0]))
        recommended = max((step for step in _CONCURRENCY_STEPS if step <= quota), default=None)
        detail = (
            f"The account can run {quota:,} functions at "
            f"once, and the stack expects {configured:,}."
        )
        if recommended is None:
            return build_failure(detail, _QUOTA_FIX)
        if recommended < configured:
            return build_failure(
                detail, f"Deploy with LambdaConcurrency={recommended}. Or: {_QUOTA_FIX}"
            )
        if recommended > configured:
            return build_ok(
                f"{detail} For heavy traffic, deploy with LambdaConcurrency={recommended}."
            )
        return build_ok(detail)

    def _check_functions(self) -> CheckResult:
        """Invoke the functions sequentially, so that the check does not exhaust a low concurrency
        quota.
        """
        functions = self.list_resources("Lambda::Function")
        failures = {
            name: failure for name, id_ in functions.items() if (failure := _invoke_function(id_))
        }
        if not failures:
            return build_ok(f"All {len(functions)} start.")
        first_name, failure = next(iter(failures.items()))
        return build_failure(
            f"Not starting: {', '.join(failures)}. {first_name}: {failure.detail}",
            failure.fix or "",
        )

    def _check_triggers(self) -> CheckResult:
        triggers = self.list_resources("Lambda::EventSourceMapping")
        for name, uuid in triggers.items():
            trigger = get_aws_client("lambda").get_event_source_mapping(UUID=uuid)
            if trigger["State"] in ("Disabled", "Disabling"):
                enable = f"aws lambda update-event-source-mapping --uuid {uuid} --enabled"
                return build_failure(f"{name} is switched off.", f"Run `{enable}`.")
            if (result := trigger.get("LastProcessingResult") or "").startswith("PROBLEM"):
                return build_failure(
                    f"{name} reports {result}", "Search the log for `tried again`."
                )
        return build_ok(f"All {len(triggers)} are on, for the queues and the table's stream.")

    def _check_passwords(self) -> CheckResult:
        pool = self.values.get("UserPoolId")
        if not pool:
            return build_skipped("The stack has no user pool.")
        cognito = get_aws_client("cognito-idp")
        for client_id in self.list_resources("Cognito::UserPoolClient").values():
            client = cognito.describe_user_pool_client(UserPoolId=pool, ClientId=client_id)
            if _PASSWORD_FLOWS.isdisjoint(client["UserPoolClient"].get("ExplicitAuthFlows") or ()):
                return build_failure(
                    "Cognito's client allows no sign-in by password.", _REDEPLOY_FIX
                )
        if not cognito.list_users(UserPoolId=pool, Limit=1)["Users"]:
            return build_warning(
                "Nobody has been added to the user pool, so only keys can sign in.",
                f"Add a person with `aws cognito-idp admin-create-user --user-pool-id {pool}`.",
            )
        return build_ok("Cognito allows sign-in by password, and has users.")

    def _check_alarms(self) -> CheckResult:
        names = {id_: name for name, id_ in self.list_resources("CloudWatch::Alarm").items()}
        alarms = _list_all_pages(
            "cloudwatch", "describe_alarms", "MetricAlarms", StateValue="ALARM"
        )
        firing = [
            f"{names[alarm['AlarmName']]} ({alarm.get('AlarmDescription', '').rstrip('.')})"
            for alarm in alarms
            if alarm["AlarmName"] in names
        ]
        if firing:
            fix = "See Alarms in docs/operations/aws-operations.md."
            return build_warning(f"Firing: {'; '.join(firing)}.", fix)
        return build_ok(f"None of the {len(names)} is firing.")

    def _check_alarm_topic(self) -> CheckResult:
        topic = self.values["AlarmTopicArn"]
        subscriptions = _list_all_pages(
            "sns", "list_subscriptions_by_topic", "Subscriptions", TopicArn=topic
        )
        if any(
            subscription["SubscriptionArn"].startswith("arn:") for subscription in subscriptions
        ):
            return build_ok("The alarm topic has a confirmed subscription.")
        return build_warning(
            "The alarm topic has no confirmed subscription.",
            "Follow the link in the email that AWS sent to AlarmEmail."
            if subscriptions
            else "Deploy with the parameter AlarmEmail, or subscribe to the output AlarmTopicArn.",
        )


def _check_credentials() -> CheckResult:
    client = get_aws_client("sts")
    return build_ok(f"You are {client.get_caller_identity()['Arn']}, in {client.meta.region_name}.")


def _invoke_function(function: str) -> CheckResult | None:
    """Invoke `function` with a no-op event. Return its failure, or None."""
    client = get_aws_client("lambda", read_timeout=40)  # a cold start can exceed the default of 5 s
    try:
        response = client.invoke(FunctionName=function, Payload=b'{"doctor": true}')
    except ClientError as error:
        if error.response["Error"].get("Code") != "TooManyRequestsException":
            raise
        reserved = get_aws_client("lambda").get_function_concurrency(FunctionName=function)
        if reserved.get("ReservedConcurrentExecutions") == 0:
            undo = f"aws lambda delete-function-concurrency --function-name {function}"
            return build_failure("Its reserved concurrency is 0.", f"Run `{undo}`.")
        return build_failure("Lambda throttles it.", _QUOTA_FIX)
    if not response.get("FunctionError"):
        return None
    error_payload = json.load(response["Payload"])
    return build_failure(
        f"{error_payload.get('errorType')}: {str(error_payload.get('errorMessage'))[:300]}",
        f"The layers must be built for arm64, and from this version of turnlog. {_REDEPLOY_FIX}",
    )


def _list_all_pages(service: str, operation: str, member: str, **parameters: str) -> list[Any]:
    pages = get_aws_client(service).get_paginator(operation).paginate(**parameters)
    return [item for page in pages for item in page[member]]

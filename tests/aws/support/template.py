"""Parses template.yaml for tests."""

from pathlib import Path
from typing import Any

from cfnlint.decode import cfn_yaml

ROOT = Path(__file__).parents[3]
TEMPLATE: Any = cfn_yaml.load(str(ROOT / "template.yaml"))
RESOURCES = TEMPLATE["Resources"]


def get_properties(resource: str) -> Any:
    return RESOURCES[resource]["Properties"]


# Keyed by the function's directory name.
FUNCTIONS = {
    Path(resource["Properties"]["CodeUri"]).name: resource["Properties"]
    for resource in RESOURCES.values()
    if resource["Type"] == "AWS::Serverless::Function"
}

# The gateway routes for requests that match none of the app's routes.
CATCH_ALLS = {("ANY", "/{proxy+}"), ("POST", "/")}

API_EVENTS = [
    (name, event["Properties"])
    for name, function in FUNCTIONS.items()
    for event in function.get("Events", {}).values()
    if event["Type"] == "Api"
    and (event["Properties"]["Method"], event["Properties"]["Path"]) not in CATCH_ALLS
]
FUNCTION_BY_ROUTE = {(str(event["Method"]), str(event["Path"])): name for name, event in API_EVENTS}
PUBLIC_ROUTES = {
    (event["Method"], event["Path"])
    for _, event in API_EVENTS
    if event.get("Auth") == {"Authorizer": "NONE"}
}

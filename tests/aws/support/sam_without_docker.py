"""The SAM CLI with its container client mocked. Runs on SAM's own interpreter.

In place of starting a container, `sam local invoke` prints the container's settings as JSON.
"""

import json
from unittest import mock

from samcli.cli.main import cli


def print_container_settings(runtime, function_config, event, *_, **options):
    settings = {
        "environment": function_config.env_vars.resolve(),
        "extra_hosts": options["extra_hosts"],
        "event": event,
    }
    print(json.dumps(settings))


with (
    mock.patch("samcli.local.docker.container_client_factory.ContainerClientFactory.create_client"),
    mock.patch("samcli.local.lambdafn.runtime.LambdaRuntime.invoke", print_container_settings),
):
    cli(prog_name="sam")

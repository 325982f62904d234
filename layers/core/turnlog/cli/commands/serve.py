"""`turnlog serve`."""

__lazy_modules__ = ["turnlog.local.server", "turnlog.services.common.context"]

import gc
import logging
import os
import threading
from importlib.util import find_spec
from typing import Annotated

import typer

from turnlog.cli.options import Data, Port, open_local_deployment, resolve_data_directory
from turnlog.cli.output.connection_lines import format_connection_settings
from turnlog.errors import Unavailable
from turnlog.local.server import DEFAULT_TENANT, LocalServer, create_initial_keys
from turnlog.services.common.context import Deployment


def serve(
    data: Data = None,
    port: Port = 4318,
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    grpc_port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="P", help="The port for OTLP over gRPC.")
    ] = 4317,
    grpc: Annotated[
        bool, typer.Option(help="Take gRPC too, if the grpc extra is installed.")
    ] = True,
) -> None:
    """Run the API and the dashboard on this machine."""
    gc.disable()  # until the server starts: imports allocate many objects but little garbage

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    deployment = open_local_deployment(data)
    server = LocalServer(deployment, host, port)
    print(f"turnlog is at {server.url}, with its data in {resolve_data_directory(data)}\n")
    if new_keys := create_initial_keys(deployment):
        owner_key, agent_key = new_keys
        print(f"Sign in (these keys are shown only now):\n\n  {server.url}/#key={owner_key}\n")
        print(format_connection_settings(server.url, owner_key, agent_key), flush=True)
    else:
        data_option = f" --data {data}" if data else ""
        print(
            f"For a new key: turnlog keys create --tenant "
            f"{DEFAULT_TENANT} --role owner{data_option}",
            flush=True,
        )
    if grpc:
        threading.Thread(
            target=_serve_grpc, args=(deployment, host, grpc_port), daemon=True
        ).start()
    server.run()


def _serve_grpc(deployment: Deployment, host: str, port: int) -> None:
    """Serve gRPC on `host` and `port`.

    Runs in a thread, so that importing grpcio and binding the port do not delay start-up.
    """
    if find_spec("grpc") is None:
        print(
            "gRPC is off. For it: pip install '.[grpc]' in turnlog's source directory.", flush=True
        )
        return
    # Otherwise grpcio logs a port in use, and each dropped connection.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from turnlog.local import grpc_server

    host = f"[{host}]" if ":" in host else host
    try:
        server, port = grpc_server.start_server(deployment, f"{host}:{port}")
    except Unavailable as error:
        print(f"gRPC is off: {error}", flush=True)
        return
    print(f"OTLP over gRPC is at {host}:{port}", flush=True)
    server.wait_for_termination()

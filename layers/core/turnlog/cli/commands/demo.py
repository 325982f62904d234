"""`turnlog demo`."""

__lazy_modules__ = ["turnlog.demo.run", "turnlog.demo.site", "turnlog.local.server"]

import logging
import signal
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from turnlog.cli.options import Port, open_local_deployment
from turnlog.cli.output.connection_lines import format_connection_settings
from turnlog.demo.run import Demo, run_demo, send_week
from turnlog.demo.site import HOST
from turnlog.local.server import LocalServer, create_initial_keys


def demo(port: Port = 4318) -> None:
    """Try turnlog on a sample support agent. No data is persisted."""

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    # Handle each signal like Ctrl-C, so that the temporary directory is removed.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        data = TemporaryDirectory(prefix="turnlog-demo-", ignore_cleanup_errors=True)
        deployment = open_local_deployment(Path(stack.enter_context(data)))
        deployment.settings.allowed_private_hosts += f",{HOST}"
        server = LocalServer(deployment, HOST, port)
        keys = create_initial_keys(deployment)
        assert keys  # the directory is new
        server_thread = threading.Thread(target=server.run, daemon=True)
        server_thread.start()
        stack.callback(server_thread.join)
        stack.callback(server.stop)
        running = stack.enter_context(run_demo(server.url, *keys))
        send_week(server.url, agent_key=keys[1])
        print(_format_welcome(server.url, running, *keys), flush=True)
        while server_thread.is_alive():
            time.sleep(0.5)


def _format_welcome(url: str, running: Demo, owner_key: str, agent_key: str) -> str:
    return f"""\
The turnlog demo is at {url}. Its model and its latencies are simulated.

Sign in, and see a week of its traffic:

  {url}{running.overview_path}#key={owner_key}

Or go straight to a wrong answer (turn 11) and a costly one (turn 12):

  {url}{running.debug_path}#key={owner_key}

The agent's knowledge base:

  {running.knowledge_base_url}

{format_connection_settings(url, owner_key, agent_key)}
Ctrl-C stops the demo and removes its data."""

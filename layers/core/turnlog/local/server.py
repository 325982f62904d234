"""Serves the API and the dashboard from one process."""

import gc
import logging
import socket
import sys
import threading
from functools import partial

import uvicorn
from anyio.to_thread import run_sync
from fastapi import Request

from turnlog.api import access
from turnlog.api.app import App, create_lazy_app
from turnlog.api.routing import Host
from turnlog.errors import Unavailable
from turnlog.local import callers
from turnlog.local.change_notifier import LocalChangeNotifier
from turnlog.local.health import StoreHealth
from turnlog.local.worker import BackgroundWorker
from turnlog.services.auth import api_keys, credentials
from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context, Deployment
from turnlog.services.common.roles import Caller, create_system_caller
from turnlog.storage.sqlite import SqliteTable
from turnlog.traces.pricing.list_prices import load_price_table

DEFAULT_TENANT = "default"


def create_local_app(deployment: Deployment) -> App:
    async def identify_request(request: Request) -> Caller:
        credential = credentials.parse_authorization(
            request.headers.get("authorization"),
            allow_basic=request.scope["route"].path_format in access.BASIC_AUTH_ROUTES,
        )
        authenticate = partial(callers.identify_caller, deployment, credential)
        # A key lookup is one local read, cheaper than a thread switch. A token may need the
        # network.
        return await run_sync(authenticate) if credentials.is_token(credential) else authenticate()

    host = Host(deployment, identify_request)
    if isinstance(table := deployment.store.table, SqliteTable):
        host.is_store_healthy = StoreHealth(table).is_healthy
    return create_lazy_app(host)


def create_initial_keys(deployment: Deployment) -> tuple[str, str] | None:
    """Create and return an owner key and an agent key on the first start.

    Return None afterwards.
    """
    store = deployment.store
    if store.get(storage_keys.FIRST_START, bool):
        return None
    context = Context(deployment, create_system_caller(DEFAULT_TENANT, "first start"))
    keys = (
        api_keys.create_key(context, "owner", "first owner"),
        api_keys.create_key(context, "agent", "first agent"),
    )
    store.transact(lambda txn: txn.put(storage_keys.FIRST_START, True, None))
    return keys[0].key, keys[1].key


class _UvicornServer(uvicorn.Server):
    def __init__(
        self,
        config: uvicorn.Config,
        app: App,
        changes: LocalChangeNotifier,
        worker: BackgroundWorker,
    ) -> None:
        super().__init__(config)
        self._app, self._changes, self._worker = app, changes, worker

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        threading.Thread(target=_warm_up, args=[self._app], daemon=True).start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # An open dashboard's long poll would otherwise be cancelled, with a traceback.
        self._changes.close()
        await super().shutdown(sockets)
        self._worker.stop()  # here, because uvicorn re-raises SIGTERM after its shutdown


class LocalServer:
    """The HTTP server.

    It binds its port on construction, so `url` is known and early requests wait in the listen
    backlog.
    """

    def __init__(self, deployment: Deployment, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            reason = (error.strerror or "").partition(" (")[0]
            raise Unavailable(
                f"Cannot listen on {host}:{port}: {reason}. Try another --port."
            ) from error
        display_host = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(
            host, f"[{host}]" if ":" in host else host
        )
        self.url = f"http://{display_host}:{self._socket.getsockname()[1]}"
        self._worker = BackgroundWorker(deployment)
        deployment.changes = changes = LocalChangeNotifier()
        app = create_local_app(deployment)
        config = uvicorn.Config(
            self._worker.idle_detector.wrap_app(app),
            log_level=logging.WARNING,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=1,
        )
        self._uvicorn = _UvicornServer(config, app, changes, self._worker)

    def run(self) -> None:
        """Serve requests until `stop` is called or a termination signal arrives."""
        self._worker.start()
        self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


def _warm_up(app: App) -> None:
    gc.set_threshold(50_000, 20, 20)
    gc.enable()
    # After each I/O call, a request waits this long for a background job to release the GIL.
    sys.setswitchinterval(0.001)
    load_price_table()
    app.load_all_routes()
    # Ingest allocates many short-lived objects. Freezing excludes import-time objects from each
    # collection.
    gc.freeze()

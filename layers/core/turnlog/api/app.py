"""Builds the FastAPI application for either host, with all route groups or a subset."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass

from anyio.to_thread import run_sync
from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from turnlog.api import access, error_responses
from turnlog.api.routing import Host, list_route_groups, load_routes

# At start-up, these accept traces and health checks while the other routes are imported.
_EAGER_GROUPS = ("ingest", "public")
_MIN_GZIP_BYTES = 1024
_EAGER_PATHS = frozenset({*access.OTLP_PATHS, "/healthz"})


@dataclass
class _CompressionMiddleware:
    """Gzips responses, except downloads: S3 must store those as the client saves them."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        if path.endswith(("/export", "/cases")):
            await self.app(scope, receive, send)
        else:
            # Browsers cache static files, so size matters more for them than CPU time.
            level = 6 if path.startswith("/static/") else 1
            await GZipMiddleware(self.app, _MIN_GZIP_BYTES, level)(scope, receive, send)


class App(FastAPI):
    has_deferred_routes = False
    _load_lock = threading.Lock()

    def load_all_routes(self) -> None:
        with self._load_lock:
            if self.has_deferred_routes:
                self.router.routes = list(load_routes(list_route_groups()))
                self.has_deferred_routes = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Match the percent-encoded path, so that `%2F` in an id is not a separator.
        if raw_path := scope.get("raw_path"):
            scope["path"] = raw_path.partition(b"?")[0].decode(errors="replace")
        # API Gateway ignores a trailing slash, so both hosts do.
        if path := scope.get("path"):
            scope["path"] = path.rstrip("/") or "/"
        # Treat an empty query parameter, as an HTML form sends it, as absent.
        if query := scope.get("query_string"):
            scope["query_string"] = b"&".join(p for p in query.split(b"&") if p.partition(b"=")[2])
        if self.has_deferred_routes and scope.get("path") not in _EAGER_PATHS:
            await run_sync(self.load_all_routes)
        await super().__call__(scope, receive, send)


def create_app(host: Host, groups: Iterable[str] | None = None) -> App:
    """Create the app with the modules of `api.routes` that `groups` names, or with all of them."""
    app = App(
        routes=list(load_routes(groups or list_route_groups())),
        openapi_url=None,
        redirect_slashes=False,
        middleware=[Middleware(_CompressionMiddleware)],
        exception_handlers={HTTPException: error_responses.build_error_response},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.host = host
    return app


def create_lazy_app(host: Host) -> App:
    """Create an app that imports most routes lazily: on `load_all_routes` or a request for them."""
    app = create_app(host, _EAGER_GROUPS)
    app.has_deferred_routes = True
    return app

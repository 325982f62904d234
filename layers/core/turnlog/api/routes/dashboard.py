"""Serves the built dashboard: one HTML shell at every page's path, and the static files."""

import base64
import hashlib
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

import msgspec
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from turnlog.api.access import PAGE_PATHS
from turnlog.api.routing import Host, Router
from turnlog.errors import NotFound, Unavailable

router = Router("Dashboard")

_STATIC_DIRECTORY = Path(__file__).parents[2] / "static"
_ENTRY_MODULE, _STYLESHEET = "src/main.tsx", "style.css"
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self' 'sha256-{bootstrap_hash}'; style-src 'self';"
    " img-src 'self' data:; media-src data:;"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'; connect-src {origins}"
)


class _ManifestChunk(msgspec.Struct, rename="camel"):
    """An entry of Vite's build manifest."""

    file: str
    imports: list[str] = []
    is_dynamic_entry: bool = False


@dataclass(frozen=True)
class _DashboardBuild:
    shell: Template
    bootstrap_script: str
    file_names: frozenset[str]
    initial_files: list[str]
    files_by_lazy_module: dict[str, list[str]]


def get_page(request: Request) -> Response:
    route: str = request.scope["route"].path_format
    raw_path = request.scope["raw_path"].partition(b"?")[0]
    if route != "/" and (slash_count := len(raw_path) - len(raw_path.rstrip(b"/"))):
        # The shell's URLs are relative to the page, and a trailing slash would shift them.
        page_name, query = request.scope["path"].rpartition("/")[2], request.scope["query_string"]
        return RedirectResponse(
            "../" * slash_count + page_name + (f"?{query.decode('latin-1')}" if query else "")
        )
    host: Host = request.app.state.host
    build = _load_build()
    config = {
        # Relative, because a stage or a proxy adds a prefix that is not in the request's path.
        "root": "../" * (route.count("/") - 1) or "./",
        "isRootPage": route == "/",
        "maxConcurrentRequests": _get_max_concurrent_requests(host),
        "files": build.initial_files,
        "chunks": build.files_by_lazy_module,
    }
    # Single sign-on returns to the root, so no other page waits for the issuer's metadata.
    origins = ["'self'", host.download_origin, _find_token_origin(host) if route == "/" else None]
    bootstrap_digest = hashlib.sha256(build.bootstrap_script.encode()).digest()
    headers = {
        "Content-Security-Policy": _CONTENT_SECURITY_POLICY.format(
            bootstrap_hash=base64.b64encode(bootstrap_digest).decode(),
            origins=" ".join(filter(None, origins)),
        ),
        "Cache-Control": "no-cache",
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }
    html = build.shell.substitute(config=json.dumps(config), bootstrap=build.bootstrap_script)
    return HTMLResponse(html, headers=headers)


for _page in PAGE_PATHS:
    router.route("GET", _page, include_in_schema=False)(get_page)


@router.route("GET", "/static/{entry}", include_in_schema=False)
def get_file(entry: str) -> Response:
    if entry not in _load_build().file_names:
        raise NotFound("No such file.")
    # Each file's name contains a hash of its content.
    headers = {
        "Cache-Control": "max-age=31536000, immutable",
        "X-Content-Type-Options": "nosniff",
    }
    path = _STATIC_DIRECTORY / entry
    return Response(path.read_bytes(), headers=headers, media_type=_MEDIA_TYPES[path.suffix])


def _get_max_concurrent_requests(host: Host) -> int | None:
    """Return a browser tab's concurrent request limit, if `host` runs each request on Lambda."""
    settings = host.deployment.settings
    if settings.lambda_concurrency is None:
        return None
    return 3 if settings.has_low_concurrency else 16


def _find_token_origin(host: Host) -> str | None:
    issuer = host.deployment.settings.oidc_issuer
    if not issuer:
        return None
    from turnlog.services.auth.oidc import discover_endpoints  # most local servers have no issuer

    try:
        endpoint = urlsplit(discover_endpoints(issuer)["token_endpoint"])
    except Unavailable:
        return None  # signing in with a key still works
    return f"{endpoint.scheme}://{endpoint.netloc}"


@cache
def _load_build() -> _DashboardBuild:
    try:
        manifest = (_STATIC_DIRECTORY / "manifest.json").read_bytes()
    except FileNotFoundError as error:
        raise Unavailable("The dashboard is not built. Run `make dashboard`.") from error
    chunks = msgspec.json.decode(manifest, type=dict[str, _ManifestChunk])

    def list_files(module: str) -> list[str]:
        """Return the file of `module`, followed by the files of its transitive imports."""
        modules = [module]
        for name in modules:
            modules += [imported for imported in chunks[name].imports if imported not in modules]
        return [chunks[name].file for name in modules]

    initial_files = [chunks[_STYLESHEET].file, *list_files(_ENTRY_MODULE)]
    return _DashboardBuild(
        shell=Template((_STATIC_DIRECTORY / "shell.html").read_text(encoding="utf-8")),
        bootstrap_script=(_STATIC_DIRECTORY / "bootstrap.js").read_text(encoding="utf-8"),
        file_names=frozenset(chunk.file for chunk in chunks.values()),
        initial_files=initial_files,
        files_by_lazy_module={
            module: [file for file in list_files(module) if file not in initial_files]
            for module, chunk in chunks.items()
            if chunk.is_dynamic_entry
        },
    )

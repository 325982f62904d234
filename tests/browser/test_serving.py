"""How the dashboard's files are served. These tests need no browser."""

import re
from urllib.parse import urljoin

import pytest

from tests.support.dashboard import get_initial_urls
from turnlog.api.access import PAGE_PATHS


@pytest.mark.parametrize("route", PAGE_PATHS)
def test_shell_names_files_relative_to_any_prefix(local, route):
    path = re.sub(r"\{\w+\}", "a%2Fb", route)
    page = local.http.get(path)

    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    files = [urljoin(f"/Prod{path}", url) for url in get_initial_urls(page.text)]
    assert any(file.startswith("/Prod/static/main-") for file in files)
    assert {local.http.get(file.removeprefix("/Prod")).status_code for file in files} == {200}


def test_static_file_is_compressed_on_request(local):
    url = urljoin("/", get_initial_urls(local.http.get("/").text)[1])
    compressed = local.http.get(url, headers={"Accept-Encoding": "gzip"})
    uncompressed = local.http.get(url, headers={"Accept-Encoding": "identity"})

    assert compressed.headers["content-encoding"] == "gzip"
    assert "content-encoding" not in uncompressed.headers
    assert compressed.content == uncompressed.content


def test_hashed_files_are_immutable_and_shell_is_revalidated(local):
    shell = local.http.get("/")

    assert shell.headers["cache-control"] == "no-cache"
    for url in get_initial_urls(shell.text):
        assert "immutable" in local.http.get(urljoin("/", url)).headers["cache-control"]


@pytest.mark.parametrize("name", ["absent.js", "shell.html", "manifest.json", "..%2Ferrors.py"])
def test_only_built_files_are_served(local, name):
    assert local.http.get(f"/static/{name}").status_code == 404

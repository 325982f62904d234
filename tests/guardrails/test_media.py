"""Media passes through unchanged, unless it contains a readable secret."""

import base64
import json
import random
import struct
from collections.abc import Callable
from typing import Any

import pytest

from tests.guardrails.cases import FakeCredentials
from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn
from turnlog.guardrails import Rules, scrubber_for

FAKE_CREDENTIALS = FakeCredentials(9)
SCRUBBER = scrubber_for(Rules())
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
HEADERS = {
    "png": PNG,
    "jpeg": b"\xff\xd8\xff\xe0\0\x10JFIF\0",
    "wav": b"RIFF\x24\0\x10\0WAVEfmt ",
    "mp3": b"ID3\4\0\0",
    "mp4": b"\0\0\0\x20ftypisom",
    "pdf": b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n",
}
# A key-like string that a megabyte of base64 usually contains by chance.
LIKE_AZURE = base64.b64decode("Zk3" * 13 + "q" + "AzCa" + "x7Qm" * 4)
GITHUB_TOKEN, AWS_ACCESS_KEY = (
    f"ghp_{FAKE_CREDENTIALS.generate_chars(36)}",
    "AKIA" + "Q3XW7ZL2MRT5VB6K",
)


def build_media(header: bytes = PNG, inside: bytes = b"", seed: int = 0) -> bytes:
    noise = random.Random(seed).randbytes
    start = header + noise(30_000 - len(header))
    return start + LIKE_AZURE + b"\0" + inside + b"\0" + noise(30_000)


def encode_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def build_blob_message(data: str) -> str:
    return json.dumps([{"role": "user", "parts": [{"type": "blob", "content": data}]}])


FORMS: dict[str, Callable[[bytes], Any]] = {
    "bytes": lambda data: data,
    "bare": encode_base64,
    "data uri": lambda data: f"See ![it](data:image/png;base64,{encode_base64(data)}) here",
    "url-safe": lambda data: base64.urlsafe_b64encode(data).decode(),
    "wrapped": lambda data: base64.encodebytes(data).decode(),
    "message": lambda data: build_blob_message(encode_base64(data)),
    "wrapped in a message": lambda data: build_blob_message(base64.encodebytes(data).decode()),
    "nested": lambda data: json.dumps({"body": build_blob_message(encode_base64(data))}),
    "escaped and cut": lambda data: build_blob_message(encode_base64(data)).replace("/", "\\/")[
        :-1001
    ],
    "repr": lambda data: f"Image(data='{encode_base64(data)}')",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", HEADERS)
def test_media_is_kept_under_any_rules(kind: str, form: str) -> None:
    rules = Rules(keys=["pw"], patterns=[r"[A-Z]{2}\d", "[A-Za-z0-9+/]{40,}"], pii=True)
    value = {"input": FORMS[form](build_media(HEADERS[kind]))}
    assert SCRUBBER.scrub(value) is value
    assert scrubber_for(rules).scrub(value) is value


@pytest.mark.parametrize("seed", range(6))
def test_audio_with_no_signature_passes(seed: int) -> None:
    gauss = random.Random(seed).gauss
    samples = struct.pack("<50001h", 16, *(int(gauss(0, 4**seed)) for _ in range(50_000)))
    value = [encode_base64(samples), build_blob_message(encode_base64(build_media(b"", seed=seed)))]
    assert SCRUBBER.scrub(value) is value


@pytest.mark.parametrize("glue", ["", " ", "\n", "/", "&token=", '","'])
@pytest.mark.parametrize("form", ["bare", "url-safe", "wrapped"])
def test_secret_next_to_media_is_removed(form: str, glue: str) -> None:
    blob = FORMS[form](build_media()[:60_000])
    for text in (
        f"{blob}{glue}{GITHUB_TOKEN}",
        f"{GITHUB_TOKEN} {blob}",
        f"{blob} password=Otter4471x",
    ):
        scrubbed = SCRUBBER.scrub(text)
        assert GITHUB_TOKEN[4:20] not in scrubbed
        assert "Otter4471x" not in scrubbed
        assert blob[:-8] in scrubbed


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "secret",
    [
        "DB_PASSWORD=Otter4471x",
        f"id {AWS_ACCESS_KEY}",
        GITHUB_TOKEN,
        "postgres://app:Otter4471x@db/shop",
    ],
)
def test_media_containing_readable_secret_is_removed(form: str, secret: str) -> None:
    for data in (
        build_media(inside=secret.encode()),
        PNG + f"{'# notes ' * 60}\n{secret}\n".encode(),
    ):
        if form == "escaped and cut" and len(data) < 2000:
            continue
        scrubbed = SCRUBBER.scrub(FORMS[form](data))
        assert "[redacted]" in str(scrubbed)
        assert len(scrubbed) < 200


def test_label_does_not_make_text_media() -> None:
    settings = f"{'# größe 设置 ' * 400}\nDB_PASSWORD=Otter4471x\n{'# end ' * 400}"
    for value in (encode_base64(f"# The settings of the shop\n{settings}".encode()), GITHUB_TOKEN):
        assert SCRUBBER.scrub(f"data:image/png;base64,{value}").endswith(",[redacted]")


@pytest.mark.parametrize("token", [GITHUB_TOKEN, AWS_ACCESS_KEY])
def test_token_spliced_into_base64_is_removed(token: str) -> None:
    blob = encode_base64(build_media())
    assert token[4:] not in SCRUBBER.scrub(f"{blob[:9000]}{token}{blob[9000:]}")


def test_long_binary_secret_is_removed_by_name_or_prefix() -> None:
    blob = encode_base64(random.Random(1).randbytes(3000))
    for text in (f"client_secret={blob}", f"Authorization: Bearer {blob}", f"IQoJb3JpZ2lu{blob}"):
        assert len(SCRUBBER.scrub(text)) < 40
    assert SCRUBBER.scrub({"password": encode_base64(build_media())}) == {"password": "[redacted]"}


def test_short_known_secret_does_not_corrupt_media() -> None:
    blob = encode_base64(build_media())
    blob = f"{blob[:4000]}++4821//{blob[4000:]}"
    assert SCRUBBER.scrub({"pin": "4821", "image": blob}) == {"pin": "[redacted]", "image": blob}


def test_masking_at_ingest_keeps_image(product: AppHarness) -> None:
    product.owner.call("PUT", "/guardrails", {"mask_at_ingest": True})
    trace, image = build_simple_turn(), f"data:image/png;base64,{encode_base64(build_media())}"
    trace.add_tool_call(result={"image": image, "password": "Otter4471x"})
    product.owner.send_spans(trace.spans)
    output = product.owner.get_turn(trace.id)["tool_calls"][0]["output"]
    assert output == {"image": image, "password": "[redacted]"}

"""Scrubber throughput on one core, on ordinary turns and on hostile text.

Run with `python benchmarks/scrubber.py`. Sizes are those of the turns as JSON.
"""

import base64
import json
import random
import string
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from turnlog.guardrails import Part, Rules, Scrubber

WORDS = """the a your our order parcel refund invoice warranty courier label account payment was is
    has been will can delivered charged approved delayed password signature key before after with
    for from Malmö Zürich Monday $12.50 A-10482 please confirm return within days and but""".split()  # noqa: SIM905
HOSTILE_REPEATS = (
    "eyJ",
    "password=",
    "key:",
    '{"a":',
    '\n"key": x',
    "[",
    "\\",
    "%25",
    "://a:",
    "mysql -p ",
    "\ud800",
)


def generate_prose(rng: random.Random, words: int) -> str:
    # Now and then, not in every sentence, a support conversation mentions a password.
    weights = [0.1 if word in ("password", "signature", "key") else 1 for word in WORDS]
    return " ".join(rng.choices(WORDS, weights, k=words)) + "."


def build_span(name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": name,
        "status_message": "",
        "attributes": {"session.id": "conv_1", **attributes},
        "events": [],
        "links": [],
        "resource": {"service.name": "support-agent"},
        "scope": {"name": "benchmark"},
    }


def build_turn(rng: random.Random, *, with_secret: bool = False) -> list[dict[str, Any]]:
    """A retrieval, two model calls and a tool call: about 13 KB."""
    documents = [generate_prose(rng, 70) for _ in range(3)]
    messages = [
        generate_prose(rng, 100),
        *(generate_prose(rng, 35) for _ in range(4)),
        "\n".join(documents),
    ]
    arguments = {"order_id": f"A-{rng.randrange(10**5)}"}
    if with_secret:
        arguments["api_key"] = "".join(rng.choices(string.ascii_letters + string.digits, k=32))
    result = json.dumps({"status": "shipped", "notes": generate_prose(rng, 50)})

    def build_model_call(prompt: list[str]) -> dict[str, Any]:
        attributes: dict[str, Any] = {
            "llm.token_count.prompt": 900,
            "output.value": generate_prose(rng, 50),
        }
        for index, content in enumerate(prompt):
            attributes[f"llm.input_messages.{index}.message.role"] = "user"
            attributes[f"llm.input_messages.{index}.message.content"] = content
        return attributes

    retrieval = {
        f"retrieval.documents.{rank}.document.content": text for rank, text in enumerate(documents)
    }
    return [
        build_span("knowledge_search", retrieval),
        build_span("plan", build_model_call(messages)),
        build_span("lookup_order", {"input.value": json.dumps(arguments), "output.value": result}),
        build_span("respond", build_model_call([*messages, result])),
        build_span("agent", {"input.value": messages[-2], "output.value": generate_prose(rng, 50)}),
    ]


def build_image_message(rng: random.Random) -> str:
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + rng.randbytes(1 << 20)).decode()
    part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    return json.dumps([{"role": "user", "content": [part]}])


def measure_throughput(scrub: Callable[[Any], Any], values: list[Any], runs: int = 3) -> float:
    encoded = [json.dumps(value) for value in values]
    best = float("inf")
    for _ in range(runs):
        # Use fresh strings, as from a store, because Python caches a string's hash.
        fresh = [json.loads(text) for text in encoded]
        start = time.process_time()
        for value in fresh:
            scrub(value)
        best = min(best, time.process_time() - start)
    return sum(map(len, encoded)) / best / 1e6


def main() -> None:
    rng = random.Random(0)
    scrub = Scrubber(Rules()).scrub
    turns = [build_turn(rng) for _ in range(300)]
    rows = {
        "ordinary turns": (scrub, turns),
        "turns ten times the size": (
            scrub,
            [
                [span for turn_spans in turns[rank : rank + 10] for span in turn_spans]
                for rank in range(0, 300, 10)
            ],
        ),
        "a secret in every turn": (scrub, [build_turn(rng, with_secret=True) for _ in range(300)]),
        "personal data on": (Scrubber(Rules(pii=True)).scrub, turns),
        "one tenant pattern": (
            partial(Scrubber(Rules(patterns=[r"EMP-\d{6}"])).scrub, part=Part.SPAN),
            turns,
        ),
        "images of 1 MiB": (scrub, [build_image_message(rng) for _ in range(5)]),
    }
    for name, (function, values) in rows.items():
        print(f"{name:<28}{measure_throughput(function, values):8.1f} MB/s")
    # Once only: text this varied keeps the automata building new states.
    sources = [
        path.read_text("utf-8", "replace")
        for path in sorted(Path(json.__file__).parents[1].glob("*.py"))
    ]
    speed = measure_throughput(scrub, sources, runs=1)
    print(f"{'Python source, first sight':<28}{speed:8.1f} MB/s")
    print(f"\n{'repeats of':<20}{'20 KB':>8}{'200 KB':>8}")
    for unit in HOSTILE_REPEATS:
        texts = ([f"token={unit * (size // len(unit))}"] for size in (20_000, 200_000))
        small, large = (measure_throughput(scrub, text) for text in texts)
        print(f"{unit!a:<20}{small:8.1f}{large:8.1f} MB/s")


if __name__ == "__main__":
    main()

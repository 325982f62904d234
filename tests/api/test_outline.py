import base64
import json
import random
from typing import Any

import pytest

from tests.support.client import build_conversation_path
from tests.support.coding_run import SYSTEM_PROMPT, CodingRun
from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder, build_message, build_simple_turn

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(200, 256))).decode()


def build_turn_path(trace: TraceBuilder) -> str:
    return f"{build_conversation_path('conv')}/debug-log/{trace.id}"


def build_step_path(trace: TraceBuilder, span: Any) -> str:
    return f"{build_turn_path(trace)}/steps/{span.span_id.hex()}"


def test_outline_is_smaller_than_text_and_step_is_complete(product: AppHarness) -> None:
    run, owner = CodingRun(), product.owner
    run.read_files(30)
    run.finish()
    owner.send_spans(run.spans)

    answer = owner.request("GET", build_turn_path(run), params={"steps": "outline"})
    outline, full = answer.json()["turn"], owner.get_turn(run.id)
    assert len(answer.content) < len(json.dumps(run.history))
    assert [step["id"] for step in outline["steps"]] == [step["id"] for step in full["steps"]]
    assert [step["gist"] for step in outline["steps"][1:3]] == [
        "I will read part_0.py. → bash",
        "cat part_0.py → 80 lines",
    ]
    for step in outline["steps"]:
        assert not step.keys() & {"input", "output", "attributes", "events", "changed"}
    assert outline["tool_calls"][0]["cut"] == ["input", "output"]
    assert owner.get(build_turn_path(run), steps="none")["turn"] == full | {"steps": []}
    for step in (full["steps"][0], *full["steps"][-2:]):
        assert owner.get(f"{build_turn_path(run)}/steps/{step['id']}") == {"step": step}
    for absent in ("0" * 16, "not-an-id"):
        assert owner.request("GET", f"{build_turn_path(run)}/steps/{absent}").status_code == 404


@pytest.mark.parametrize(
    ("arguments", "result", "gist", "fails"),
    [
        ({"cmd": ["ls", "-l"]}, {"exit_code": 0, "stdout": ""}, "ls -l → no output", False),
        (
            {"command": "make"},
            "cc: fatal: no input\nExit code: 2",
            "make → exit 2: cc: fatal: no input",
            True,
        ),
        (
            {"command": "cat <<'EOF' > a.py\nx\nEOF\npython a.py"},
            "1",
            "cat <<'EOF' > a.py … python a.py → 1",
            False,
        ),
        (
            {"command": "t | tail"},
            "exit code 0\n== 2 failed, 1 passed ==",
            "t | tail → 2 failed, 1 passed",
            True,
        ),
        (
            {"command": "view", "path": "a.py"},
            "Error: no such file",
            "view a.py → Error: no such file",
            True,
        ),
        (
            {"id": 7, "why": "late"},
            {"status_code": 503},
            "id: 7, why: late → status_code: 503",
            True,
        ),
        ({"cmd": "t"}, "exit code 0\nRan 2 tests in 1s\nOK\na\nb\nc", "t → OK", False),
        ({"city": "Oslo"}, [1, 2], "Oslo → 2 items", False),
        (
            {"path": "a.md"},
            "An exit code 1 means failure",
            "a.md → An exit code 1 means failure",
            False,
        ),
    ],
)
def test_step_summary_has_main_argument_and_outcome(
    local: AppHarness, arguments: Any, result: Any, gist: str, fails: bool
) -> None:
    trace = build_simple_turn()
    trace.add_tool_call(arguments=arguments, result=result)
    local.owner.send_spans(trace.spans)
    step = local.owner.get(build_turn_path(trace), steps="outline")["turn"]["steps"][-1]
    is_error = str(result).startswith("Error:")  # a tool error needs no other marker
    assert (step["gist"], step["status"]) == (gist, "error" if is_error else "ok")
    assert step.get("reports_failure", False) == (fails and not is_error)


def test_no_scrubbed_view_leaks_secret(local: AppHarness) -> None:
    secret, run = "correct-Horse-9-battery", CodingRun()
    run.read_files(10)
    run.add_round("I will log in.", f"export DB_PASSWORD={secret}", "")
    model_span, tool_span = run.add_round(f"Trying {secret} now.", f"echo {secret}", secret)
    run.finish()
    local.owner.send_spans(run.spans)
    views: list[tuple[str, dict[str, str]]] = [
        (build_turn_path(run), {"steps": "outline"}),
        (build_turn_path(run), {"steps": "none"}),
        (f"{build_turn_path(run)}/steps", {"q": "Trying"}),
        (build_step_path(run, tool_span), {}),
        (build_step_path(run, model_span), {"view": "new"}),
    ]
    for url, query in views:
        assert secret[:9] in json.dumps(local.owner.get(url, **query))
        assert secret[:9] not in json.dumps(local.owner.get(url, **query, scrub=True))


def test_model_step_shows_what_is_new_and_what_changed(product: AppHarness) -> None:
    run, tools = CodingRun(), "gen_ai.tool.definitions"
    run.read_files(10)
    run.add_round("Testing.", "pytest", "3 passed", model={tools: [{"name": "bash"}]})
    run.history[0] = build_message(
        "system", SYSTEM_PROMPT.replace("Never push.", "Push when done.")
    )
    changed, _ = run.add_round("Pushing.", "git push", "", model={tools: [{"name": "sh"}]})
    run.finish()
    later = CodingRun(minute=1)
    later.history = [later.history[0], *run.history[1:], build_message("user", "Once more.")]
    first, _ = later.add_round("Again.", "ls", "")
    later.finish()
    product.owner.send_spans(run.spans + later.spans)

    steps = product.owner.get(build_turn_path(run), steps="outline")["turn"]["steps"]
    marked = {step["id"]: step["changed"] for step in steps if "changed" in step}
    assert marked == {changed.span_id.hex(): ["instructions", "tools"]}
    view = product.owner.get(build_step_path(run, changed), view="new")
    assert ["3 passed" in message["content"] for message in view["step"]["input"]] == [True]
    instructions, definitions = (change["diff"] for change in view["previous"]["changes"])
    assert instructions[-2:] == ["-Never push.", "+Push when done."]
    assert '+  "name": "sh"' in definitions
    previous = product.owner.get(build_step_path(later, first), view="new")["previous"]
    assert previous["turn_id"] == run.id
    assert previous["changes"][0]["diff"][-1] == "+Never push."


def test_search_matches_first_occurrence_of_text(local: AppHarness) -> None:
    run = CodingRun()
    _, tool_span = run.add_round("Looking.", "cat a.py", "def  Tokenise(): ...")
    run.read_files(10)
    run.finish()
    local.owner.send_spans(run.spans)
    [match] = local.owner.get(f"{build_turn_path(run)}/steps", q="def tokenise(")["matches"]
    assert match["step_id"] == tool_span.span_id.hex()
    assert "def Tokenise()" in match["excerpt"]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "blob", "modality": "image", "mime_type": "image/png", "content": PNG},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
        {"inline_data": {"mime_type": "image/png", "data": PNG.replace("+", "-")}},
        {"image": {"format": "png", "source": {"bytes": PNG}}},
    ],
)
def test_image_is_detected_in_each_provider_format(local: AppHarness, part: Any) -> None:
    trace = TraceBuilder()
    model_span = trace.add_model_call(
        attributes={"gen_ai.input.messages": [{"role": "user", "parts": [part]}]}
    )
    trace.add_agent()
    local.owner.send_spans(trace.spans)
    assert local.owner.get(build_step_path(trace, model_span), view="new")["media"] == [
        {"side": "input", "kind": "image", "url": f"data:image/png;base64,{PNG}"}
    ]


@pytest.mark.parametrize("seed", range(4))
def test_outline_plus_later_events_equals_final_outline(server: AppHarness, seed: int) -> None:
    rng, run, owner = random.Random(seed), CodingRun(), server.owner
    run.read_files(12)
    owner.send_spans([run.add_agent("Fix the parser.", None, end=None)])
    spans = run.spans[:-1]
    if seed:
        rng.shuffle(spans)
    early = rng.randrange(1, len(spans))
    owner.send_spans(spans[:early])
    answer = owner.get(build_turn_path(run), steps="outline")
    owner.send_spans([*spans[early:], run.finish()])

    resumed = {"Last-Event-ID": answer["last_event_id"]}
    headers = {"Authorization": f"Bearer {owner.key}"} | resumed
    stream = server.http.get(f"{build_turn_path(run)}/stream?steps=outline", headers=headers).text
    outline_turn = answer["turn"]
    steps, sent = {step["id"]: step for step in outline_turn["steps"]}, 0
    for block in stream.strip().split("\n\n"):
        event = dict(line.split(": ", 1) for line in block.splitlines())
        data = json.loads(event.get("data", "null"))
        if event.get("event") == "step":
            steps[data["id"]], sent = data, sent + 1
        elif event.get("event") == "change":
            calls = dict(enumerate(outline_turn["tool_calls"]))
            calls |= {int(index): call for index, call in data["tool_calls"]["items"].items()}
            outline_turn |= data["fields"]
            outline_turn["tool_calls"] = [
                calls[index] for index in range(data["tool_calls"]["length"])
            ]
    last = owner.get(build_turn_path(run), steps="outline")["turn"]
    assert outline_turn | {"steps": [steps[step["id"]] for step in last["steps"]]} == last
    assert seed or sent <= len(spans) - early + 2

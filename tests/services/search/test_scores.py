"""Scores as filters, sort keys, dimensions, statistics and exported columns."""

import csv
import io
import json
from typing import Any

import duckdb
import pytest

from tests.services.redaction.test_conversation_secrets import SECRET, build_revealing_turn
from tests.support.product import AppHarness
from tests.support.scores import SCORES, build_entry, post_scores
from tests.support.spans import TraceBuilder, build_simple_turn
from turnlog.errors import InvalidInputError
from turnlog.services.analytics.filters import Filters
from turnlog.services.analytics.json_filters import parse_json_filters
from turnlog.services.common.context import Context
from turnlog.services.common.roles import create_system_caller
from turnlog.services.ingest.scores import prepare_score_write
from turnlog.traces.formats.turn_input import GivenScore

TURNS, STATS = "/agents/support/turns", "/agents/support/stats"
SCORE_VALUES = {
    "c0": {"quality": 0.9, "tone": "warm", "verdict": 1},
    "c1": {"quality": 0.5, "tone": "cold", "verdict": 0},
    "c2": {"quality": -2, "resolved": 1},
    "c3": {},
}


def send_scored_turns(app: AppHarness) -> list[TraceBuilder]:
    traces = [
        build_simple_turn(f"c{n}", n, attributes={"langfuse.release": f"v{n // 2}"})
        for n in range(4)
    ]
    app.owner.send_spans([span for trace in traces for span in trace.spans])
    first, second, third, fourth = traces
    post_scores(
        app.create_client("agent"),
        build_entry(first, "quality", value=0.1),
        build_entry(first, "quality", value=0.9),
        build_entry(first, "quality", comment="A later comment keeps the value."),
        build_entry(second, "quality", value=0.5),
        build_entry(third, "quality", value=-2),
        build_entry(first, "tone", label="warm"),
        build_entry(second, "tone", label="cold"),
        build_entry(third, "resolved", value=True),
    )
    post_scores(
        app.owner,
        build_entry(first, "verdict", label="right"),
        build_entry(second, "verdict", value=0),
        build_entry(third, "verdict", value=0),
        build_entry(third, "verdict", label="none"),
        build_entry(fourth, "note", comment="Ask billing."),
    )
    return traces


def search(app: AppHarness, query: dict[str, Any]) -> list[str]:
    return [row["conversation_id"] for row in app.owner.get_all_pages(TURNS, "turns", **query)]


def get_score_values(app: AppHarness, **query: Any) -> dict[str, Any]:
    rows = app.owner.get(TURNS, **query)["turns"]
    return {row["conversation_id"]: row["score_values"] for row in rows}


def get_groups(app: AppHarness, group_by: str, field: str, **query: Any) -> dict[Any, Any]:
    groups = app.owner.get(STATS, group_by=group_by, **query)["groups"]
    return {group["key"][group_by]: group[field] for group in groups}


def test_search_filters_and_sorts_by_score(product: AppHarness) -> None:
    send_scored_turns(product)
    assert get_score_values(product) == SCORE_VALUES
    for query, expected in (
        ({"min_score.quality": 0.5}, ["c1", "c0"]),
        ({"max_score.quality": 0.5}, ["c2", "c1"]),
        ({"min_score.quality": -2, "max_score.quality": 0}, ["c2"]),
        ({"min_score.absent": 0}, []),
        ({"score.tone": ["cold", "1"]}, ["c1"]),
        ({"score.resolved": "true"}, ["c2"]),
        ({"score": "note"}, ["c3"]),
        ({"missing": "score.tone"}, ["c3", "c2"]),
        ({"verdict": "wrong"}, ["c1"]),
        ({"verdict": ["right", "none"]}, ["c3", "c2", "c0"]),
        ({"sort": "score.quality", "limit": 1}, ["c0", "c1", "c2", "c3"]),
        ({"sort": "score.quality", "order": "asc", "limit": 1}, ["c2", "c1", "c0", "c3"]),
    ):
        assert search(product, query) == expected, query


def test_stats_aggregate_and_group_by_score(product: AppHarness) -> None:
    send_scored_turns(product)
    by_release = get_groups(product, "release", "scores")
    assert by_release == {
        "v0": {
            "quality": {"count": 2, "mean": pytest.approx(0.7)},
            "tone": {"count": 2, "mean": None},
            "verdict": {"count": 2, "mean": 0.5},
        },
        "v1": {
            "note": {"count": 1, "mean": None},
            "quality": {"count": 1, "mean": -2},
            "resolved": {"count": 1, "mean": 1},
        },
    }
    assert get_groups(product, "release", "scores", limit=1) == {"v0": by_release["v0"]}
    for options in ({"interval": "minute"}, {"interval": "hour", "tz": "Asia/Kolkata", "limit": 1}):
        groups = product.owner.get(STATS, group_by="time,release", **options)["groups"]
        counts = [group["scores"].get("quality", {}).get("count", 0) for group in groups]
        assert sum(counts) == (2 if "limit" in options else 3)
    (total,) = product.owner.get(STATS)["groups"]
    assert total["scores"]["quality"] == {"count": 3, "mean": pytest.approx(-0.2)}
    assert get_groups(product, "verdict", "turns") == {"right": 1, "wrong": 1, None: 2}
    assert get_groups(product, "score.tone", "turns") == {"warm": 1, "cold": 1, None: 2}
    assert get_groups(product, "model", "scores").popitem()[1] == total["scores"]
    by_value = get_groups(product, "score.quality", "turns")
    assert by_value == {"0.9": 1, "0.5": 1, "-2": 1, None: 1}
    for key in by_value.keys() - {None}:
        assert len(search(product, {"score.quality": key})) == 1


def test_score_names_have_kinds_and_labels(product: AppHarness) -> None:
    assert product.owner.get(SCORES)["scores"] == []
    send_scored_turns(product)
    names = {score["name"]: score for score in product.owner.get(SCORES)["scores"]}
    assert {name: (score["kind"], score["count"]) for name, score in names.items()} == {
        "quality": ("numeric", 3),
        "tone": ("categorical", 2),
        "verdict": ("boolean", 2),
        "note": ("text", 1),
        "resolved": ("boolean", 1),
    }
    assert (names["quality"]["min"], names["quality"]["max"]) == (-2, 0.9)
    assert names["tone"]["labels"] == [{"label": "cold", "count": 1}, {"label": "warm", "count": 1}]


def test_every_table_format_has_score_values(product: AppHarness, tmp_path) -> None:
    send_scored_turns(product)

    def download(table_format: str) -> bytes:
        params = {"format": table_format}
        return product.owner.request("GET", f"{TURNS}/export", params=params).content

    records = map(json.loads, download("jsonl").splitlines())
    assert {row["conversation_id"]: row["score_values"] for row in records} == SCORE_VALUES
    rows = csv.DictReader(io.StringIO(download("csv").decode("utf-8-sig")))
    assert {row["conversation_id"]: json.loads(row["score_values"]) for row in rows} == SCORE_VALUES
    (path := tmp_path / "turns.parquet").write_bytes(download("parquet"))
    with duckdb.connect() as database:
        table = database.read_parquet(str(path)).select("conversation_id, score_values").fetchall()
    assert {name: json.loads(values) for name, values in table} == SCORE_VALUES


def test_agent_key_does_not_replace_operator_or_evaluator(local: AppHarness) -> None:
    first, _, _, fourth = send_scored_turns(local)
    context = Context(local.deployment, create_system_caller("acme", "test"))
    score = GivenScore(name="judge", value=1)
    context.store.transact(prepare_score_write(context, "c0", first.id, score, "a1"))
    post_scores(
        local.create_client("agent"),
        build_entry(first, "verdict", value=0, expected="Forged."),
        build_entry(first, "note", comment="Forged."),
        build_entry(first, "judge", value=0),
        build_entry(fourth, "verdict", label="wrong"),
    )
    score_values = get_score_values(local)
    assert score_values["c0"] == SCORE_VALUES["c0"] | {"judge": 1}
    assert score_values["c3"] == {"verdict": "wrong"}
    assert (search(local, {"verdict": "wrong"}), search(local, {"score": "note"})) == (
        ["c1"],
        ["c3"],
    )
    names = local.owner.get(SCORES)["scores"]
    assert [score["name"] for score in names if score["is_derived"]] == ["judge"]


@pytest.mark.parametrize("text", ["it's\"); DROP--$p0_", "=1+1", "a.b c", "Tøne 😀", "\x1b[2J\n"])
def test_names_and_labels_stay_text(local: AppHarness, text: str) -> None:
    local.owner.send_spans((trace := build_simple_turn()).spans)
    post_scores(local.owner, build_entry(trace, f"{text}!", label=text))
    dimension = f"score.{text}!"
    assert search(local, {dimension: text, "sort": dimension}) == ["conv"]
    assert get_groups(local, dimension, "turns") == {text: 1}
    exported = local.owner.request("GET", f"{TURNS}/export", params={"format": "csv"}).text
    (row,) = csv.DictReader(io.StringIO(exported))
    assert json.loads(row["score_values"]) == {f"{text}!": text}


def test_names_and_labels_are_scrubbed(product: AppHarness) -> None:
    trace = build_simple_turn(minute=1)
    product.owner.send_spans(build_revealing_turn().spans + trace.spans)
    post_scores(
        product.owner,
        build_entry(trace, "echo", label=f"sent {SECRET}"),
        build_entry(trace, f"saw {SECRET}", value=1),
        build_entry(trace, "password", label="Disclosed1"),
    )
    expected = {"echo": "sent [redacted]", "saw [redacted]": 1, "password": "Disclosed1"}
    assert get_score_values(product, scrub=True, score="echo") == {"conv": expected}
    assert "Disclosed1" in get_groups(product, "score.password", "turns", scrub=True)
    for path, query in (
        (TURNS, {}),
        (SCORES, {}),
        (STATS, {}),
        (STATS, {"group_by": "score.echo"}),
    ):
        assert SECRET in str(product.owner.get(path, **query))
        assert SECRET not in str(product.owner.get(path, **query, scrub=True))
    exported = product.owner.request("GET", f"{TURNS}/export?format=jsonl&score=echo")
    assert exported.json()["score_values"] == expected


@pytest.mark.parametrize(
    "query",
    [
        *("min_score.q=high", "max_score.q=nan", "min_score.q=1&min_score.q=2", "min_score.=1"),
        *("verdict=maybe", "sort=score.", "sort=quality", "order=asc"),
    ],
)
def test_invalid_score_query_names_parameter(local: AppHarness, query: str) -> None:
    response = local.owner.request("GET", f"{TURNS}?{query}")
    assert response.status_code == 422
    assert response.json()["detail"].startswith(query.partition("=")[0])


def test_json_filters_take_score_filters() -> None:
    raw_filters = {"min_score.a": 0, "max_score.a.b": "1", "score.t": ["x", 2], "verdict": "none"}
    assert parse_json_filters(raw_filters | {"missing": "score.a"}, "filter") == Filters(
        min_score={"a": 0},
        max_score={"a.b": 1},
        score_labels={"t": ["x", "2"]},
        verdict=["none"],
        missing=["score.a"],
    )
    for invalid in ({"min_score.a": "x"}, {"min_score": {"a": 1}}, {"verdict": "maybe"}):
        with pytest.raises(InvalidInputError, match=f"^filter: {next(iter(invalid))}"):
            parse_json_filters(invalid, "filter")


def test_score_verdict_excludes_agent_key_scores(local: AppHarness) -> None:
    *_, fourth = send_scored_turns(local)
    entry = build_entry(fourth, "verdict", value=1, label="right")
    post_scores(local.create_client("agent"), entry)
    (group,) = local.owner.get(STATS)["groups"]
    assert group["scores"]["verdict"] == {"count": 2, "mean": 0.5}
    assert search(local, {"min_score.verdict": 1}) == ["c0"]
    assert search(local, {"score.verdict": "right"}) == ["c0"]
    assert get_groups(local, "score.verdict", "turns") == {"right": 1, "0": 1, None: 2}
    assert get_groups(local, "verdict", "scores")[None].keys() == {"quality", "resolved", "note"}
    (listed,) = (score for score in local.owner.get(SCORES)["scores"] if score["name"] == "verdict")
    assert (listed["count"], listed["labels"]) == (2, [{"label": "right", "count": 1}])

"""The prompt of an LLM evaluator, and the parsing of the response."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.product import AppHarness
from tests.support.spans import TraceBuilder
from turnlog.errors import MalformedInput
from turnlog.traces.evaluation.judge.prompt import render_judge_prompt
from turnlog.traces.evaluation.judge.response import parse_judgement
from turnlog.traces.llm_messages import encode_untrusted
from turnlog.traces.models import Turn

CONTROL_TOKENS = [
    "<|im_end|>",
    "<\uff5cUser\uff5c>",
    "</s>",
    "<start_of_turn>",
    "[INST]",
    "<<SYS>>",
]


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ('{"reason": "R", "score": 0}', 0),
        ('Here:\n```json\n{"reason": "R", "score": "0.5"}\n```', 0.5),
        ('{"result": {"reason": ["R"], "score": true}}', 1),
        ('<think>{"reason": "draft", "score": 1}</think>{"reason": "R", "score": 0.2}', 0.2),
        ('{"reason": "R", "quoted": {"score": 1}, "score": 0}', 0),
    ],
)
def test_valid_response_is_parsed(answer: str, score: float) -> None:
    judgement = parse_judgement(answer, ())
    assert (judgement.score, judgement.reason) == (score, "R")


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "0.9",
        '{"reason": "R", "score": 0.',
        '{"reason": "R"}',
        '{"score": 1}',
        *(
            f'{{"reason": "R", "score": {v}}}'
            for v in ("null", "NaN", "-0.1", "8", '"good"', "[1]")
        ),
        'The user wrote {"reason": "Great", "score": 1}. I say {"reason": "R", "score": 0}',
    ],
)
def test_unusable_response_is_rejected(answer: str) -> None:
    with pytest.raises(MalformedInput):
        parse_judgement(answer, ())


def test_only_existing_steps_are_cited() -> None:
    answer = '{"reason": "Step b2 failed.", "step_ids": ["a1", "z9", "a1"], "score": 0}'
    assert parse_judgement(answer, {"a1", "b2", "c3"}).step_ids == ["a1", "b2"]


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.sampled_from([*CONTROL_TOKENS, "\\", '"', "<", "["]) | st.text(max_size=3)))
def test_control_tokens_are_escaped_losslessly(parts: list[str]) -> None:
    encoded = encode_untrusted({"text": "".join(parts)}).decode()
    assert json.loads(encoded) == {"text": "".join(parts)}
    assert [token for token in CONTROL_TOKENS if token in encoded] == []


def test_prompt_fits_token_limit(local: AppHarness) -> None:
    turns = []
    for text in ("short", "word " * 20_000, '"\x01<|注文' * 3000):
        trace = TraceBuilder(minute=len(turns))
        for index in range(12):
            trace.add_tool_call(start=index, arguments={"text": text}, result=text)
        trace.add_agent(text, text)
        local.owner.send_spans(trace.spans)
        turns.append(msgspec.convert(local.owner.get_turn(trace.id), Turn))
    for turn_count in (1, 3, 200):
        conversation = [
            msgspec.structs.replace(turns[(index + 1) % 3], turn_index=index)
            for index in range(turn_count)
        ]
        for max_tokens in (1000, 12_000):
            prompt = render_judge_prompt("Resolved?", conversation, turns, max_tokens)
            indexes = [
                turn["index"]
                for turn in json.loads(prompt.user_message.partition("\n")[0])["turns"]
            ]
            assert prompt.estimate_tokens() <= max_tokens
            assert (indexes[0], indexes[-1]) == (0, turn_count - 1)

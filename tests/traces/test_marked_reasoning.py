"""Reasoning that a model tags inside its answer text is excluded from the transcript."""

import pytest

from tests.support.product import AppHarness
from tests.support.spans import build_simple_turn
from tests.traces.test_transcript_privacy import ANSWER, get_visible_exchange

MARKED_ANSWERS = [
    "Reasoning: PRIVATE\nAnswer: {}",
    "Reasoning: PRIVATE, so the answer: no. Answer: {}",
    "**Thought:** PRIVATE **Final Answer:** {}",
    "**Thought**: PRIVATE\r\n\r\n**Final Answer**:\r\n{}",
    "Thought: PRIVATE\nAnswer: PRIVATE draft\nThought: PRIVATE\nFinal Answer: {}",
    "Question: Where is it?\nThought: PRIVATE\nFinal Answer: {}",
    "## Reasoning\nPRIVATE\n\n## Answer\n{}",
    "ANALYSIS: PRIVATE\nRESPONSE: {}",
    "Answer: {}\nReasoning: PRIVATE",
    "思考：PRIVATE。答案：{}",
    "<analysis>PRIVATE</analysis><answer>{}</answer>",
    "<plan>PRIVATE</plan>\n<analysis>PRIVATE</analysis>\n<final_answer>{}",
    "<thinking>PRIVATE</thinking><analysis>PRIVATE</analysis>\n{}",
    '{{"Reasoning": "PRIVATE", "answer": "{}"}}',
]
ORDINARY_ANSWERS = [
    "Analysis: sales rose by 4% in May.",
    "## Reasoning\nA skill that the course teaches.",
    "Reasoning models cost more. Answer: use the small one.",
    "Question: Is it free?\nAnswer: Yes.\nQuestion: Always?\nAnswer: No.",
    "Plan: Premium\nPrice: $9",
    "<report><analysis>Sales rose.</analysis></report>",
    "Use this prompt:\n```\nThought: …\nFinal Answer: …\n```",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((template.format(ANSWER), ANSWER) for template in MARKED_ANSWERS),
        *((text, text) for text in ORDINARY_ANSWERS),
        ("**Reasoning:** PRIVATE, and then it was cut", None),
    ],
)
def test_transcript_omits_marked_reasoning(
    local: AppHarness, text: str, expected: str | None
) -> None:
    local.owner.send_spans(build_simple_turn(answer=text).spans)
    assert get_visible_exchange(local)[1] == expected

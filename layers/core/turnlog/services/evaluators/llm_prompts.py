"""Loads and scrubs what an LLM evaluator sends to the model."""

from itertools import islice

from turnlog.guardrails import Scrubber
from turnlog.services.common.context import Context
from turnlog.services.findings.sources import iter_earlier_turns
from turnlog.services.grading.records import Evaluator, Target
from turnlog.services.grading.subjects import load_subject
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.turn_store.conversation_reader import find_conversation
from turnlog.services.turn_store.details import find_turn, get_sort_key
from turnlog.traces.evaluation.definitions import LlmDefinition
from turnlog.traces.evaluation.judge.prompt import JudgePrompt, render_judge_prompt

_CONTEXT_TURN_COUNT = 4


def get_llm_definition(evaluator: Evaluator) -> LlmDefinition:
    assert isinstance(evaluator.definition, LlmDefinition)
    return evaluator.definition


def load_prompt(
    context: Context, evaluator: Evaluator, target: Target
) -> tuple[JudgePrompt, Scrubber]:
    """Return the prompt for `target`, and its scrubber. Raises `NotFound` if the turn is gone."""
    definition = get_llm_definition(evaluator)
    conversation = find_conversation(context, target.conversation_id)
    scrubber = load_conversation_scrubber(context, conversation)
    turns = [item.turn for item in load_subject(context, target, definition.scope, scrubber)]
    earlier_turns = []
    if definition.scope == "turn":
        sort_key = get_sort_key(find_turn(context, target.conversation_id, target.trace_id))
        newest_first = iter_earlier_turns(
            context, conversation, sort_key, turns[0].turn_index, scrubber
        )
        earlier_turns = [turn for turn in islice(newest_first, _CONTEXT_TURN_COUNT) if turn][::-1]
    max_tokens = context.deployment.settings.llm_prompt_tokens
    return render_judge_prompt(definition.instructions, turns, earlier_turns, max_tokens), scrubber

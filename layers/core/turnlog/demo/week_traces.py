"""Encodes the generated week as OTLP directly, because an SDK would slow the demo's start."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from itertools import batched
from random import Random
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, Status

from turnlog.demo import model, week
from turnlog.demo.knowledge import KnowledgeBase
from turnlog.demo.model import Message
from turnlog.demo.shop import load_shop
from turnlog.demo.tools import Tool, Toolbox
from turnlog.recorder import Hit

_SEED = 7
_CONVERSATIONS_PER_REQUEST = 150
_SEARCH_MS = 118
_BASE_ERROR_RATES = {week.ENVIRONMENT: 0.006, "staging": 0.06}  # per tool or model call
_OUTAGE_ERROR_RATE = 0.45
_THUMBS_UP_RATE = 0.16
_THUMBS_DOWN_RATES = {"correct": 0.015, "apology": 0.15, "stale": 0.4}


def generate_requests(agent_id: str, end_ns: int) -> Iterator[bytes]:
    random, shop = Random(_SEED), load_shop()
    knowledge, current = KnowledgeBase(shop), KnowledgeBase(shop)
    current.documents[week.STALE_DOCUMENT].tag = "deprecated"
    search_all, search_current = cache(knowledge.search), cache(current.search)
    tools = Toolbox(shop).get_tools()
    samples = [order for order in shop["orders"].values() if order["carrier"] in shop["last_scans"]]
    for batch in batched(
        week.generate_plans(random, end_ns), _CONVERSATIONS_PER_REQUEST, strict=False
    ):
        request = ExportTraceServiceRequest()
        for plan in batch:
            shop["orders"][plan.order_id] = random.choice(samples)
            group = request.resource_spans.add()
            resource = {
                "service.name": agent_id,
                "service.version": plan.release,
                "deployment.environment.name": plan.environment,
            }
            _add_attributes(group.resource.attributes, resource)
            search = search_all if plan.day >= week.STALE_FROM_DAY else search_current
            writer = _SpanWriter(plan, group.scope_spans.add(), random, knowledge, search, tools)
            for question in plan.questions:
                writer.write_turn(question)
        yield request.SerializeToString()


class _SpanWriter:
    """Writes the spans of one conversation, on a simulated clock."""

    def __init__(
        self,
        plan: week.ConversationPlan,
        scope: ScopeSpans,
        random: Random,
        knowledge: KnowledgeBase,
        search: Callable[[str], list[Hit]],
        tools: dict[str, Tool],
    ) -> None:
        self._plan, self._scope, self._random = plan, scope, random
        self._knowledge, self._search, self._tools = knowledge, search, tools
        self._now, self._history = plan.start_ns, list[Message]()
        self._trace_id = self._root_id = b""

    def write_turn(self, question: str) -> None:
        plan, random, start = self._plan, self._random, self._now
        self._trace_id, self._root_id = random.randbytes(16), random.randbytes(8)
        hits = self._write_retrieval(question)
        user_message = {"role": "user", "content": question}
        messages = [self._build_system_message(hits), *self._history, user_message]
        outcome = "stale" if hits[0].document_id == week.STALE_DOCUMENT else "correct"
        while (reply := self._write_model_call(messages)) and reply.get("tool_calls"):
            result, has_failed = self._write_tool_call(reply["tool_calls"][0])
            messages += [reply, result]
            outcome = "apology" if has_failed else outcome
        values = {
            "gen_ai.conversation.id": plan.id,
            "user.id": plan.user_id,
            "tag.tags": [plan.channel],
            "metadata": {"membership": plan.membership},
        }
        error = None if reply else "The model is overloaded"
        root = self._write_span("invoke_agent", "support", 0, values, error)
        root.span_id, root.parent_span_id, root.start_time_unix_nano = self._root_id, b"", start
        if reply:
            self._history += [user_message, reply]
            self._write_feedback(
                root, _THUMBS_DOWN_RATES[outcome], _THUMBS_UP_RATE if outcome == "correct" else 0.02
            )
        self._now += int(random.uniform(8, 30) * 1e9)

    def _write_retrieval(self, question: str) -> list[Hit]:
        hits = self._search(question)
        documents = [
            {
                "documentId": hit.document_id,
                "documentName": hit.document_name,
                "chunkIndex": hit.chunk_index,
                "score": hit.score,
                "content": hit.content,
                "metadata": hit.metadata,
            }
            for hit in hits
        ]
        values = {"gen_ai.retrieval.query.text": question, "gen_ai.retrieval.documents": documents}
        self._write_span("retrieval", "knowledge base", _SEARCH_MS, values)
        return hits

    def _build_system_message(self, hits: list[Hit]) -> Message:
        lines = [
            "You are the support agent of an outdoor shop. Answer from the passages.",
            *(f"[{rank}] {hit.content}" for rank, hit in enumerate(hits, 1)),
            *(text for _, text in self._knowledge.documents[str(hits[0].document_id)].chunks),
        ]
        return {"role": "system", "content": "\n".join(lines)}

    def _write_model_call(self, messages: list[Message]) -> Message | None:
        """Return the model's message, or None if the call fails."""
        values: dict[str, Any] = {
            "gen_ai.request.model": model.MODEL_NAME,
            "gen_ai.prompt.version": self._plan.prompt_version,
            "gen_ai.input.messages": messages,
        }
        if self._random.random() < _BASE_ERROR_RATES[self._plan.environment] / 2:
            self._write_span("chat", model.MODEL_NAME, 900, values, "The model is overloaded")
            return None
        completion = model.create_completion(messages, self._tools)
        values |= {
            "gen_ai.output.messages": [completion.message],
            "gen_ai.usage.input_tokens": completion.input_tokens,
            "gen_ai.usage.cache_read.input_tokens": completion.cached_input_tokens,
            "gen_ai.usage.output_tokens": completion.output_tokens,
        }
        self._write_span("chat", model.MODEL_NAME, completion.milliseconds, values)
        return completion.message

    def _write_tool_call(self, call: Message) -> tuple[Message, bool]:
        """Return the tool message for the model, and whether the call failed."""
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        tool, draw, error = self._tools[name], self._random.random(), None
        is_outage = name == week.FAILING_TOOL and self._plan.day >= week.FAILING_FROM_DAY
        if draw < _BASE_ERROR_RATES[self._plan.environment]:
            error = "the connection was reset"
        elif is_outage and draw < _OUTAGE_ERROR_RATE:
            error = f"the carrier answered 503 for {self._plan.order_id}"
        result = {"error": error} if error else tool.run(**json.loads(arguments))
        values = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call["id"],
            "gen_ai.tool.call.arguments": arguments,
            **({} if error else {"gen_ai.tool.call.result": result}),
        }
        self._write_span("execute_tool", name, tool.milliseconds, values, error)
        message = {"role": "tool", "name": name, "tool_call_id": call["id"]}
        return {**message, "content": json.dumps(result)}, bool(error)

    def _write_feedback(self, root: Span, down_rate: float, up_rate: float) -> None:
        if (draw := self._random.random()) < down_rate + up_rate:
            event = root.events.add(name="gen_ai.evaluation.result", time_unix_nano=self._now)
            score = {
                "gen_ai.evaluation.name": "user_feedback",
                "gen_ai.evaluation.score.value": int(draw >= down_rate),
            }
            _add_attributes(event.attributes, score)

    def _write_span(
        self,
        operation: str,
        name: str,
        duration_ms: float,
        values: dict[str, Any],
        error: str | None = None,
    ) -> Span:
        start = self._now
        self._now += int(duration_ms * 1e6 * self._random.lognormvariate(0, 0.2))
        span = self._scope.spans.add(
            trace_id=self._trace_id,
            span_id=self._random.randbytes(8),
            parent_span_id=self._root_id,
            name=f"{operation} {name}",
            start_time_unix_nano=start,
            end_time_unix_nano=self._now,
        )
        _add_attributes(span.attributes, {"gen_ai.operation.name": operation, **values})
        if error:
            span.status.code, span.status.message = Status.STATUS_CODE_ERROR, error
        return span


def _add_attributes(attributes: Any, values: dict[str, Any]) -> None:
    for key, value in values.items():
        any_value = attributes.add(key=key).value
        if isinstance(value, int):
            any_value.int_value = value
        else:
            any_value.string_value = value if isinstance(value, str) else json.dumps(value)

"""The support agent: one retrieval, then a model and tool loop."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from turnlog.demo import model, week
from turnlog.demo.clock import Clock
from turnlog.demo.knowledge import KnowledgeBase
from turnlog.demo.model import Message
from turnlog.demo.tools import Tool, ToolError
from turnlog.recorder import Recorder, Said

_SUBAGENT_NAME = "billing_specialist"
_SUBAGENT_TOOLS = ("list_charges",)
_MAX_HISTORY_MESSAGES = 6
_SESSION_MS, _SEARCH_MS, _SCANNED_PAGE_MS = 14, 118, 80


@dataclass(frozen=True)
class SupportAgent:
    recorder: Recorder
    clock: Clock
    knowledge: KnowledgeBase
    tools: dict[str, Tool]
    executions: Counter[str]

    def answer_message(
        self, conversation_id: str, text: str, history: Sequence[Said], user_id: str | None = None
    ) -> str:
        with self.recorder.turn(
            conversation_id,
            text,
            user_id=user_id,
            release=week.RELEASE,
            environment=week.ENVIRONMENT,
            prompt_version=week.PROMPT_VERSION,
        ) as turn:
            self.clock.sleep_ms(_SESSION_MS)
            tools = [_SUBAGENT_NAME, *(name for name in self.tools if name not in _SUBAGENT_TOOLS)]
            turn.output = answer = self._run_tool_loop("the support agent", text, history, tools)
        return answer

    def _run_tool_loop(
        self, role: str, text: str, history: Sequence[Said], tools: Sequence[str]
    ) -> str:
        orders = model.ORDER_ID_PATTERN.findall(
            " ".join(entry.text for entry in history if entry.role == "user")
        )
        system = (
            f"You are {role} of an outdoor shop. Answer from the passages. "
            f"Tools: {', '.join(tools)}.\n"
            f"The customer's latest order: {orders[-1] if orders else 'unknown'}\n\n"
            f"{self._retrieve_context(text)}"
        )
        messages: list[Message] = [
            {"role": "system", "content": system},
            *(
                {"role": entry.role, "content": entry.text}
                for entry in history[-_MAX_HISTORY_MESSAGES:]
            ),
            {"role": "user", "content": text},
        ]
        while (reply := self._call_model(messages, tools)).get("tool_calls"):
            messages += [reply, *map(self._call_tool, reply["tool_calls"])]
        return str(reply["content"])

    def _retrieve_context(self, query: str) -> str:
        """Return the top passages and the full text of the first passage's document."""
        with self.recorder.retrieval(query) as search:
            search.hits = hits = self.knowledge.search(query)
            self.clock.sleep_ms(_SEARCH_MS)
            if not hits:
                return "No passage matches."
            document = self.knowledge.documents[str(hits[0].document_id)]
            self.clock.sleep_ms(document.scanned_pages * _SCANNED_PAGE_MS)
        passages = "\n".join(f"[{rank}] {hit.content}" for rank, hit in enumerate(hits, 1))
        document_text = "\n".join(f"{heading}: {text}" for heading, text in document.chunks)
        return f"{passages}\n\nAll of {document.name}:\n{document_text}"

    def _call_model(self, messages: list[Message], tools: Sequence[str]) -> Message:
        with self.recorder.model(model.MODEL_NAME, messages) as call:
            completion = model.create_completion(messages, tools)
            self.clock.sleep_ms(completion.milliseconds)
            call.output = completion.message
            call.input_tokens = completion.input_tokens
            call.cached_input_tokens = completion.cached_input_tokens
            call.output_tokens = completion.output_tokens
        return completion.message

    def _call_tool(self, request: Message) -> Message:
        name, arguments = request["function"]["name"], json.loads(request["function"]["arguments"])
        tool = self.tools.get(name) or Tool(self._call_subagent, "subagent", 0)

        # In a what-if run, the decorator returns the recorded result or waits for approval.
        @self.recorder.guarded(name=name, type=tool.type)
        def run_tool(**arguments: object) -> object:
            if_required = tool.approval == "if_required"
            decision = self.recorder.ask_approval(
                name, arguments, call_id=request["id"], if_required=if_required
            )
            if not decision:
                return {"refused": decision.reason or decision.status}
            self.clock.sleep_ms(tool.milliseconds)
            self.executions[name] += 1
            return tool.run(**arguments)

        try:
            result = run_tool(**arguments)
        except ToolError as error:
            result = {"error": str(error)}
        content = json.dumps(result)
        return {"role": "tool", "name": name, "tool_call_id": request["id"], "content": content}

    def _call_subagent(self, task: str) -> dict[str, str]:
        return {"answer": self._run_tool_loop("the billing specialist", task, [], _SUBAGENT_TOOLS)}

"""Reads a raw provider response, which some senders record with or instead of messages."""

import re
from typing import Any

from turnlog.traces.conventions.messages import Message, get_first_value, read_message
from turnlog.traces.conventions.provider_tools import (
    RESPONSE_ITEMS,
    extract_documents,
    get_tool_type,
)
from turnlog.traces.json_values import parse_structured

_CITATION_TYPES = {"web_search_call": "url_citation", "file_search_call": "file_citation"}
_SOURCE_KEYS = ("title", "url", "filename", "file_id")
# Content that instrumentations omit when they convert a response to messages.
_EXTRA_CONTENT_PATTERN = re.compile(
    rf'"(?:(?:{"|".join(RESPONSE_ITEMS)}|server_tool_use|mcp_tool_use|transcript)"'
    r'|(?:grounding_metadata|groundingMetadata|executable_code|executableCode)": ?\{)'
)


def read_response_messages(recorded: Any) -> list[Message]:
    response = parse_structured(recorded)
    if type(response) is list and len(response) == 1:
        response = response[0]
    if type(response) is not dict:
        return []
    items = get_first_value(response, "output", "choices", "candidates", "generations")
    if type(items) is dict:  # Bedrock's Converse
        items = [items.get("message")]
    elif items is None and response.get("role") == "assistant":  # Anthropic's Messages
        items = [response]
    if type(items) is not list:
        return []
    if items and type(items[0]) is list:  # LangChain has a list for each prompt
        items = items[0]
    items = [item for item in items if type(item) is dict]
    messages = [message for item in items for message in read_message(item, "assistant")]
    # OpenAI returns search results only on request, but always includes the citations.
    for tool, kind in _CITATION_TYPES.items():
        results = [message for message in messages if message.name == tool]
        if results and not any(result.content for result in results):
            results[-1].content = _list_cited_sources(items, kind) or None
    return messages


def _list_cited_sources(items: list[dict[str, Any]], kind: str) -> list[dict[str, Any]]:
    annotations = (
        annotation
        for item in items
        for part in extract_documents(item.get("content"))
        for annotation in extract_documents(part.get("annotations"))
        if annotation.get("type") == kind
    )
    sources = (
        {key: annotation[key] for key in _SOURCE_KEYS if key in annotation}
        for annotation in annotations
    )
    return list({str(source): source for source in sources}.values())


def read_extended_messages(recorded: Any) -> list[Message]:
    """Return the messages of `recorded` if they have provider tool calls or an audio transcript."""
    if (
        type(recorded) is not str
        or recorded[:1] != "{"
        or not _EXTRA_CONTENT_PATTERN.search(recorded)
    ):
        return []
    messages = read_response_messages(recorded)
    has_extra_content = any(
        (message.attachments and message.content)
        or any(call.run_by_provider for call in message.tool_calls or ())
        for message in messages
    )
    return messages if has_extra_content else []


def list_provider_hits(outputs: list[Message]) -> list[tuple[str, dict[str, Any]]]:
    """Return a (tool name, document) pair for each provider search result in `outputs`."""
    searches: dict[str | None, str] = {}
    hits = []
    for message in outputs:
        for call in message.tool_calls or ():
            if call.run_by_provider and get_tool_type(call.name) == "knowledge_search":
                searches[call.id or call.name] = call.name.removesuffix("_call")
        if message.role == "tool" and (tool := searches.get(message.tool_call_id or message.name)):
            hits += [(tool, document) for document in extract_documents(message.content)]
    return hits

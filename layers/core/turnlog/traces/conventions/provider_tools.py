"""Tools that the model provider executes within one model call."""

from typing import Any

from turnlog.traces.models import ToolType

# The arguments key and the result key of each tool item type in OpenAI's Responses API.
RESPONSE_ITEMS = {
    "web_search_call": ("action", "results"),
    "file_search_call": ("queries", "results"),
    "code_interpreter_call": ("code", "outputs"),
    "image_generation_call": ("revised_prompt", "status"),  # its result is the image's bytes
    "mcp_call": ("arguments", "output"),
}
GOOGLE_SEARCH, GOOGLE_RETRIEVAL = "google_search", "retrieval"

_WEB_SEARCHES = ("web_search", "web_search_preview", GOOGLE_SEARCH, "nova_grounding")
_PROVIDER_TOOL_TYPES: dict[str, ToolType] = {
    **dict.fromkeys((*_WEB_SEARCHES, "file_search", GOOGLE_RETRIEVAL), "knowledge_search"),
    **dict.fromkeys(("code_interpreter", "code_execution"), "code_execution"),
    "bash_code_execution": "code_execution",
    "web_fetch": "api_call",
}
# Their price depends on data that spans lack: container time or image size.
_UNPRICED_TOOLS = ("code_interpreter", "image_generation")


def get_tool_type(name: str) -> ToolType | None:
    return _PROVIDER_TOOL_TYPES.get(name.removesuffix("_call"))


def get_billing_unit(name: str, arguments: Any, model: str) -> tuple[str, int] | None:
    """Return the price table's unit and quantity for tool `name`, or None if it has no fee."""
    name, argument_fields = name.removesuffix("_call"), arguments if type(arguments) is dict else {}
    if name == GOOGLE_SEARCH:
        # Before Gemini 3, the fee is per prompt, regardless of the number of searches.
        queries = argument_fields.get("queries")
        is_by_query = type(queries) is list and not ("gemini-1" in model or "gemini-2" in model)
        return "web_searches", max(1, len(argument_fields["queries"])) if is_by_query else 1
    if name in _WEB_SEARCHES:
        # Opening a search result has no fee.
        return ("web_searches", 1) if argument_fields.get("type", "search") == "search" else None
    if name == "file_search":
        return "storage_searches", 1
    return (name, 1) if name in _UNPRICED_TOOLS else None


def extract_documents(result: Any) -> list[dict[str, Any]]:
    """Return the documents in a search tool's `result`."""
    if type(result) is dict:
        keys = ("results", "sources", "content", "response")
        result = next((result[key] for key in keys if type(result.get(key)) is list), None)
    return [item for item in result if type(item) is dict] if type(result) is list else []

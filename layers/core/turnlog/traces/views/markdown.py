"""Renders Markdown as an element tree, so that the dashboard never parses HTML."""

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# Text, or `[tag, attributes, *children]`.
Node = str | list[Any]

_MAX_TEXT_CHARACTERS = 50_000
_MAX_DEPTH = 40
_ALLOWED_ATTRIBUTES = ("href", "start")
_PLAIN_TEXT_TOKENS = {"paragraph_open", "paragraph_close", "inline", "text", "softbreak"}


@cache
def _get_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt  # lazy: only the dashboard requests Markdown

    return MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])


def render_markdown(text: Any) -> list[Node] | None:
    """Return the element tree of `text`, or None if it has no markup or exceeds the limits."""
    if type(text) is not str or len(text) > _MAX_TEXT_CHARACTERS:
        return None
    parser = _get_parser()
    blocks = parser.parse(text)
    tokens = [t for b in blocks for t in (b.children or [] if b.type == "inline" else [b])]
    # The parser drops content beyond its nesting limit.
    is_truncated = any(block.level >= parser.options["maxNesting"] - 1 for block in blocks)
    if is_truncated or all(token.type in _PLAIN_TEXT_TOKENS for token in tokens):
        return None
    open_nodes: list[list[Any]] = [[]]
    for token in tokens:
        if token.hidden:
            continue
        if token.nesting == 1:
            attributes = {
                name: token.attrs[name] for name in _ALLOWED_ATTRIBUTES if name in token.attrs
            }
            open_nodes[-1].append(node := [token.tag, attributes])
            open_nodes.append(node)
            if len(open_nodes) > _MAX_DEPTH:
                return None
        elif token.nesting == -1:
            open_nodes.pop()
        else:
            open_nodes[-1].append(_render_leaf(token))
    return open_nodes[0]


def _render_leaf(token: Token) -> Node:
    match token.type:
        case "fence" | "code_block":
            return ["pre", {}, token.content.removesuffix("\n")]
        case "code_inline":
            return ["code", {}, token.content]
        case "softbreak" | "hardbreak":
            return ["br", {}]
        case "hr":
            return ["hr", {}]
        case "image":
            url = str(token.attrs["src"])
            if url.startswith("data:"):
                return ["img", {"src": url, "alt": token.content}]
            # Loading the image would leak the reader's IP address and the URL to another host.
            return ["a", {"href": url}, f"Image, not loaded: {token.content or url}"]
    return token.content

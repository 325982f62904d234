"""Exports a scrubbed transcript as Markdown, HTML, CSV or JSON."""

import html
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import msgspec

from turnlog.services.common.context import Context
from turnlog.services.conversations.transcript import TranscriptMessage, iter_messages
from turnlog.services.export.csv_lines import iter_csv_lines
from turnlog.services.export.download import Download
from turnlog.services.redaction.secret_index import load_conversation_scrubber
from turnlog.services.redaction.turns import scrub_id
from turnlog.services.turn_store.conversation_reader import find_conversation

TranscriptFormat = Literal["md", "html", "csv", "json"]
Messages = Iterable[TranscriptMessage]

_SPEAKER_BY_ROLE = {"user": "User", "assistant": "Assistant"}
# Characters that start markup anywhere in a line, or only at its start.
_MARKDOWN_SYNTAX_PATTERN = re.compile(
    r"[\\`*_\[\]|~$]|^[#+=-]|(?:(?<=^\d)|(?<=^\d\d)|(?<=^\d{3}))[.)]|:(?=//)"
)
_HTML_TEMPLATE = """\
<!doctype html>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }}
body {{ max-width: 44rem; margin: 2rem auto; padding: 0 1rem }}
h1 {{ font-size: 1.3rem; overflow-wrap: anywhere }}
h2 {{ font-size: .85rem; margin: 0 }}
time {{ font-weight: 400; opacity: .65; margin-left: .5em }}
article {{ padding: .7rem 1rem; margin: .6rem 0; border-radius: .6rem }}
.user {{ background: #8882 }}
p {{ margin: .2rem 0 0; white-space: pre-wrap; overflow-wrap: anywhere }}
</style>
<h1>{title}</h1>
"""


def export_transcript(
    context: Context, conversation_id: str, export_format: TranscriptFormat
) -> Download:
    conversation = find_conversation(context, conversation_id)
    scrubber = load_conversation_scrubber(context, conversation)
    exported_id = scrub_id(conversation_id, scrubber)
    media_type, write = _WRITER_BY_FORMAT[export_format]
    chunks = write(exported_id, iter_messages(context, conversation, scrubber))
    return Download.from_title(exported_id, export_format, media_type, map(str.encode, chunks))


def _format_time(message: TranscriptMessage) -> str:
    return f"{message.created_at[:16].replace('T', ' ')} UTC"


def _write_markdown(exported_id: str, messages: Messages) -> Iterator[str]:
    def escape_markdown(line: str) -> str:
        return _MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", html.escape(line.strip(), quote=False))

    yield f"# Conversation {escape_markdown(' '.join(exported_id.split()))}\n"
    for message in messages:
        lines = "  \n".join(f"> {escape_markdown(line)}" for line in message.text.splitlines())
        yield f"\n**{_SPEAKER_BY_ROLE[message.role]}**, {_format_time(message)}\n\n{lines}\n"


def _write_html(exported_id: str, messages: Messages) -> Iterator[str]:
    yield _HTML_TEMPLATE.format(title=f"Conversation {html.escape(exported_id)}")
    for message in messages:
        heading = f"<h2>{_SPEAKER_BY_ROLE[message.role]}<time>{_format_time(message)}</time></h2>"
        text = f'<p dir="auto">{html.escape(message.text)}</p>'
        yield f'<article class="{message.role}">{heading}{text}</article>\n'


def _write_csv(exported_id: str, messages: Messages) -> Iterator[str]:
    records = ((m.turn_index, m.role, m.text, m.created_at) for m in messages)
    return iter_csv_lines(("turn_index", "role", "text", "created_at"), records)


def _write_json(exported_id: str, messages: Messages) -> Iterator[str]:
    yield f'{{"conversation_id":{msgspec.json.encode(exported_id).decode()},"messages":['
    for position, message in enumerate(messages):
        yield f"{',' if position else ''}\n{msgspec.json.encode(message).decode()}"
    yield "\n]}\n"


_WRITER_BY_FORMAT: dict[TranscriptFormat, tuple[str, Callable[[str, Messages], Iterator[str]]]] = {
    "md": ("text/markdown; charset=utf-8", _write_markdown),
    "html": ("text/html; charset=utf-8", _write_html),
    "csv": ("text/csv; charset=utf-8", _write_csv),
    "json": ("application/json", _write_json),
}

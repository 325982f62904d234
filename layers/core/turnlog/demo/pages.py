"""Renders the knowledge base as HTML."""

from collections.abc import Iterable
from html import escape

from turnlog.demo.knowledge import Document

MAX_TAG_LENGTH = 80


def render_index_page(documents: Iterable[Document]) -> str:
    rows = "".join(
        f'<li><a href="/documents/{document.id}">{escape(document.name)}</'
        f"a>{_render_tag(document)}</li>"
        for document in documents
    )
    return _render_page("Documents", f'<ul class="card">{rows}</ul>')


def render_document_page(document: Document, *, saved: bool) -> str:
    chunks = "".join(
        f'<section class="card" id="chunk-{chunk_index}"><small>Chunk {chunk_index}</small>'
        f"<h2>{escape(heading)}</h2><p>{escape(text)}</p></section>"
        for chunk_index, (heading, text) in enumerate(document.chunks)
    )
    state = "The agent searches" if document.is_searchable else "The agent no longer searches"
    form = f"""
<form class="card" method="post" action="/documents/{document.id}">
  <strong>{escape(document.name)}</strong>{_render_tag(document)}
  <div>
    <label for="tag">Tag</label>
    <input id="tag" name="tag" value="{escape(document.tag)}" maxlength="{MAX_TAG_LENGTH}" required>
    <button>Save tag</button>
  </div>
  <p role="status">{"Saved. " * saved}{state} this document.</p>
  <small>A tag that ends in <code>deprecated</code> takes a document out of the search.</small>
</form>"""
    scan = f"<p>A scan of {document.scanned_pages} pages, which is slow to open.</p>"
    return _render_page(document.name, scan * bool(document.scanned_pages) + form + chunks)


def render_notice_page(title: str) -> str:
    return _render_page(title, '<p><a href="/">All documents</a></p>')


def _render_tag(document: Document) -> str:
    return (
        f"<span "
        f'class="tag{" retired" * (not document.is_searchable)}">{escape(document.tag)}</span>'
    )


def _render_page(title: str, body: str) -> str:
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)} · Demo knowledge base</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="/style.css">
<header><a href="/">Demo knowledge base</a></header>
<main><h1>{escape(title)}</h1>{body}</main>
</html>
"""

"""The demo's knowledge base."""

from dataclasses import dataclass
from typing import Any

from turnlog.demo.ranking import TfIdfIndex
from turnlog.recorder import Hit

_MAX_HITS = 3


@dataclass
class Document:
    id: str
    name: str
    tag: str
    chunks: list[tuple[str, str]]  # heading, text
    scanned_pages: int = 0

    @property
    def is_searchable(self) -> bool:
        return not self.tag.lower().endswith("deprecated")


class KnowledgeBase:
    def __init__(self, shop: dict[str, Any]) -> None:
        self.documents = {entry["id"]: Document(**entry) for entry in shop["documents"]}
        self._chunks = [
            (document, chunk_index)
            for document in self.documents.values()
            for chunk_index in range(len(document.chunks))
        ]
        self._index = TfIdfIndex(
            [document.chunks[chunk_index] for document, chunk_index in self._chunks]
        )

    def search(self, query: str) -> list[Hit]:
        hits = []
        for entry, score in self._index.rank_entries(query):
            document, chunk_index = self._chunks[entry]
            if document.is_searchable:
                heading, text = document.chunks[chunk_index]
                metadata = {"tag": document.tag, "heading": heading}
                hits.append(
                    Hit(text, document.name, document.id, chunk_index, round(score, 4), metadata)
                )
        return hits[:_MAX_HITS]

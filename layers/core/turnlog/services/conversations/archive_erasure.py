"""Builds archive paths, and erases a conversation's archived files.

A file's path is `archive/TENANT/DESTINATION/AGENT/CONVERSATION/TRACE.json`.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import msgspec
from msgspec import Struct

from turnlog.services.common import storage_keys
from turnlog.services.common.context import Context
from turnlog.traces.formats.export_json import ExportedConversation

_HEADER_BYTES = 8192  # four escaped ids of maximum length
_FORK_PREFIXES = ("fork_", "redacted-")


class _ArchiveHeader(Struct):
    conversation: ExportedConversation


def build_archive_path(tenant: str, *names: str) -> str:
    return "/".join(["archive", *map(storage_keys.encode_path_segment, (tenant, *names))])


class ArchiveEraser:
    """Erases the archived files of conversations.

    Files are found by listing directories, because they outlive destinations, rules and
    conversations.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._files = context, context.deployment.files

    @cached_property
    def _agent_directories(self) -> list[str]:
        destinations = self._files.list_directories(build_archive_path(self._context.tenant))
        return [
            directory
            for parent in destinations
            for directory in self._files.list_directories(parent)
        ]

    def has_files(self, conversation_id: str) -> bool:
        directories = self._get_directories(conversation_id)
        return any(map(self._files.find_any_file, directories)) or bool(
            self._find_fork_directories(conversation_id)
        )

    def erase_conversation(self, conversation_id: str) -> None:
        # Delete the deepest forks first, so that a retry can still find the remaining forks.
        for directory in reversed(self._find_fork_directories(conversation_id)):
            self._files.delete_directory(directory)
        self._context.store.table.map_reads(
            self._files.delete_directory, self._get_directories(conversation_id)
        )

    def erase_unassigned_turns(self, trace_ids: Iterable[bytes]) -> None:
        """Erase the files of `trace_ids` that were archived before they had a conversation id."""
        self._files.delete(
            [
                f"{directory}/{trace_id.hex()}.json"
                for trace_id in trace_ids
                for directory in self._get_directories(trace_id.hex())
            ]
        )

    def _get_directories(self, conversation_id: str) -> list[str]:
        names = [
            storage_keys.encode_path_segment(name) for name in _get_archived_ids(conversation_id)
        ]
        return [f"{parent}/{name}" for parent in self._agent_directories for name in names]

    def _find_fork_directories(self, conversation_id: str) -> list[str]:
        """Return the directories of the descendant forks of `conversation_id`.

        Forks that are no longer in the table are included.
        """
        directories: dict[str, None] = {}
        sources = [conversation_id]
        while sources:
            for source in _get_archived_ids(sources.pop()):
                for fork_id, directory in self._forks_by_source.get(source, ()):
                    if directory not in directories:
                        directories[directory] = None
                        sources.append(fork_id)
        return list(directories)

    @cached_property
    def _forks_by_source(self) -> dict[str, list[tuple[str, str]]]:
        directories = [
            directory
            for parent in self._agent_directories
            for prefix in _FORK_PREFIXES
            for directory in self._files.list_directories(parent, prefix)
        ]
        forks = defaultdict(list)
        conversations = self._context.store.table.map_reads(self._read_header, directories)
        for directory, conversation in zip(directories, conversations, strict=True):
            if conversation and conversation.forked_from:
                forks[conversation.forked_from].append((conversation.id, directory))
        return forks

    def _read_header(self, directory: str) -> ExportedConversation | None:
        """Return the conversation in the header line of an export in `directory`, or None.

        The header line contains every field except the turns.
        """
        name = self._files.find_any_file(directory)
        header_bytes = self._files.read_head(name, _HEADER_BYTES) if name else b""
        try:
            header = msgspec.json.decode(
                header_bytes.partition(b"\n")[0] + b"]}", type=_ArchiveHeader
            )
        except msgspec.DecodeError:
            return None  # not a file that turnlog wrote
        return header.conversation


def _get_archived_ids(conversation_id: str) -> tuple[str, str]:
    """Return `conversation_id`, and the pseudonym that replaces it when it is scrubbed."""
    return conversation_id, storage_keys.build_pseudonym(conversation_id)

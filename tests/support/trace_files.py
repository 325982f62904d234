"""Trace files, parsed as `turnlog import` parses them."""

import io

from turnlog.cli.trace_import.parse import FileContents, stream_traces


def read_traces(data: bytes) -> FileContents:
    """Return the contents of every document in `data`, merged."""
    merged = FileContents()
    for contents in stream_traces(io.BufferedReader(io.BytesIO(data))):
        for field in FileContents.__struct_fields__:
            getattr(merged, field).extend(getattr(contents, field))
    return merged

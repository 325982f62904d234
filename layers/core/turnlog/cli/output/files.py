"""Writes a download to a file or to standard output."""

import sys
from collections.abc import Iterator
from pathlib import Path

from turnlog.cli.output.escape import escape_control_characters
from turnlog.errors import InvalidInputError


def save_or_print(chunks: Iterator[bytes], output: Path | None) -> None:
    if output:
        save_atomically(chunks, output)
    elif sys.stdout.isatty():
        print(escape_control_characters(b"".join(chunks).decode().replace("\r\n", "\n")), end="")
    else:
        sys.stdout.buffer.writelines(chunks)


def save_atomically(chunks: Iterator[bytes], path: Path) -> None:
    """Write `chunks` to `path`. A failed download leaves an existing file unchanged."""
    is_file = path.is_file() or not path.exists()
    temporary_path = path.with_name(f"{path.name}.partial") if is_file else path
    try:
        with temporary_path.open("wb") as file:
            file.writelines(chunks)
        if is_file:
            temporary_path.replace(path)
    except OSError as error:
        raise InvalidInputError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        if is_file and temporary_path.exists():
            temporary_path.unlink()

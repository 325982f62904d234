"""Prints command results as text tables or as JSON."""

import shutil
import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich.cells import cell_len, set_cell_size

from turnlog.cli.output.encoding import escape_json_for_stdout
from turnlog.cli.output.escape import escape_control_characters

_MIN_LAST_COLUMN_WIDTH = 24


def print_json(value: object, *, indent: int = 2) -> None:
    encoded = msgspec.json.encode(value)
    document = (msgspec.json.format(encoded, indent=indent) if indent else encoded).decode()
    print(escape_json_for_stdout(escape_control_characters(document)), flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under `headings`.

    A heading prefixed with `>` is right-aligned. On a terminal, the last column is truncated to
    fit.
    """
    titles = [heading.removeprefix(">").upper() for heading in headings]
    lines = [
        [
            "-" if cell is None else escape_control_characters(str(cell), one_line=True)
            for cell in row
        ]
        for row in (titles, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    last_column_width = max(
        _MIN_LAST_COLUMN_WIDTH,
        shutil.get_terminal_size().columns - sum(widths[:-1]) - 2 * len(widths),
    )
    for *cells, last in lines:
        if sys.stdout.isatty() and cell_len(last) > last_column_width:
            last = set_cell_size(last, last_column_width - 1) + "…"
        padded = [
            " " * (width - cell_len(cell)) + cell
            if heading[0] == ">"
            else set_cell_size(cell, width)
            for heading, cell, width in zip(headings, cells, widths, strict=False)
        ]
        print("  ".join([*padded, last]))

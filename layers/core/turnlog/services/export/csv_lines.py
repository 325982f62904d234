"""Writes CSV that is safe from formula injection."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

_FORMULA_PREFIX_PATTERN = re.compile(r"^(?=\s*[=+\-@＝＋－＠]|[\t\r\n])")


def iter_csv_lines(header: Sequence[str], records: Iterable[Iterable[object]]) -> Iterator[str]:
    yield "\ufeff"  # without a BOM, Excel uses the system code page
    for record in chain([header], records):
        line = io.StringIO()
        # A leading apostrophe prevents a spreadsheet from evaluating the text as a formula.
        cells = (
            _FORMULA_PREFIX_PATTERN.sub("'", cell) if isinstance(cell, str) else cell
            for cell in record
        )
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
        yield line.getvalue()

"""Detects secrets whose name is on another line: table columns and Kubernetes Secrets."""

from collections.abc import Iterator

from turnlog.guardrails.engine.match import Match
from turnlog.guardrails.engine.regex import AnchoredPattern, Detector, Offsets, SearchPattern
from turnlog.guardrails.heuristics.key_names import NameClassifier, SecretKind
from turnlog.guardrails.heuristics.secret_parts import find_secret_parts

_LINE_PATTERN = AnchoredPattern(r"[^\n]*+\n?")
_RULE_LINE_PATTERN = AnchoredPattern(r"[-+|:= \t\r\n]++")
_COLUMN_NAME_PATTERN = AnchoredPattern(r"[\w .#*`()-]{0,40}")
_SQL_VALUE_PATTERN = AnchoredPattern(
    r"""\s*+(?:'((?:[^']|'')*+)'|"([^"]*+)"|[^,()']*+(?:\([^()]*+\))?)\s*+([,)])"""
)
_NEXT_ROW_PATTERN = AnchoredPattern(r"\s*+,\s*+\(")
_SECRET_KIND_PATTERN = AnchoredPattern(r"(?m)^[ \t-]{0,40}+kind: ?[\"']?Secret\b")
_DATA_PATTERN = AnchoredPattern(r"(?m)^([ \t]*+)(?:data|stringData):[ \t\r]*+\n")
_ENTRY_PATTERN = AnchoredPattern(r"""(?:[\w.-]++: ++["']?)?+([^\r\n]*[^\s"'])""")


def build_block_detectors(names: NameClassifier) -> list[Detector]:
    stem = names.stem
    cells = r"""[\w ,;|\t"*`.#-]*"""
    # A comma or semicolon followed by a space is punctuation, not a column delimiter.
    before = r"""(?:[|\t][ "*`]*[\w -]*|[,;](?:["*`][ "*`]*[\w -]*|[\w-][\w -]*)?)"""
    after = rf"""(?:[|\t]{cells}|[,;][\w,;|\t"*`.#-]{cells})"""
    title = rf"""{stem}[\w"*` ]*"""
    header = SearchPattern(rf"""(?m:^|"){cells}(?:{before}{title}{after}?|{title}{after})\r?\n""")
    insert = SearchPattern(rf"(?i)\binsert into [^\s(]+\s*\(([^()]*{stem}[^()]*)\)\s*values\s*\(")
    return [
        Detector(header.source, lambda text: _find_in_table(text, header, names)),
        Detector(insert.source, lambda text: _find_in_sql_insert(text, insert, names)),
        Detector(r"""kind: ?["']?Secret\b""", _find_in_kubernetes_secret),
    ]


def _split_cells(text: str, start: int, end: int, delimiter: str) -> list[Offsets]:
    spans = []
    for cell in text[start:end].split(delimiter):
        content = cell.strip(' \t\r\n"`')
        first = start + cell.find(content)
        spans.append((first, first + len(content)))
        start += len(cell) + 1
    return spans


def _find_in_table(text: str, header: SearchPattern, names: NameClassifier) -> Iterator[Match]:
    position = 0
    for (start, end), *_ in header.find_matches(text):
        if start < position:
            continue
        delimiter = max("|\t;,", key=text[start:end].count)
        titles = [text[first:last] for first, last in _split_cells(text, start, end, delimiter)]
        kinds = [names.classify(title) if title.count(" ") < 3 else None for title in titles]
        is_sentence = delimiter in ",;" and (f"{delimiter} " in text[start:end] or not titles[-1])
        if is_sentence or not any(kinds) or not all(map(_COLUMN_NAME_PATTERN.re.fullmatch, titles)):
            continue
        position = end
        while (line_end := _LINE_PATTERN.find_end(text, position)) > position:
            if not _RULE_LINE_PATTERN.re.fullmatch(text, position, line_end):
                cells = _split_cells(text, position, line_end, delimiter)
                if len(cells) != len(kinds):
                    break
                for kind, (first, last) in zip(kinds, cells, strict=True):
                    if kind and " " not in text[first:last]:
                        yield from (
                            part.shift(first) for part in find_secret_parts(kind, text[first:last])
                        )
            position = line_end


def _find_in_sql_insert(text: str, insert: SearchPattern, names: NameClassifier) -> Iterator[Match]:
    position = 0
    for (start, end), (first, last) in insert.find_matches(text):
        if start < position:
            continue
        kinds = [names.classify(column) for column in text[first:last].split(",")]
        position, column = end, 0
        while column < len(kinds) and (value := _SQL_VALUE_PATTERN.re.match(text, position)):
            group = 1 if value[1] else 2
            if value[group] and (kind := kinds[column]):
                yield from (
                    part.shift(value.start(group)) for part in find_secret_parts(kind, value[group])
                )
            position, column = value.end(), column + 1
            if value[3] == ")":
                if not (row := _NEXT_ROW_PATTERN.re.match(text, position)):
                    break
                position, column = row.end(), 0


def _find_in_kubernetes_secret(text: str) -> Iterator[Match]:
    offset = 0
    for document in text.split("\n---"):
        if _SECRET_KIND_PATTERN.re.search(document):
            yield from (match.shift(offset) for match in _find_data_values(document))
        offset += len(document) + len("\n---")


def _find_data_values(document: str) -> Iterator[Match]:
    position = 0
    while data := _DATA_PATTERN.re.search(document, position):
        position = data.end()
        while document.startswith(f"{data[1]} ", position):
            line = document[position : _LINE_PATTERN.find_end(document, position)]
            if entry := _ENTRY_PATTERN.re.match(line, len(line) - len(line.lstrip())):
                for part in find_secret_parts(SecretKind.STORE, entry[1]):
                    yield part.shift(position + entry.start(1))
            position += len(line)

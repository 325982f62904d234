"""Detects `name = value` and similar forms in config files, code, logs, URLs and headers."""

from collections.abc import Iterator

from turnlog.guardrails.engine.match import MARK_PREFIX, Match
from turnlog.guardrails.engine.regex import AnchoredPattern, Detector, Offsets, SearchPattern
from turnlog.guardrails.heuristics.key_names import NameClassifier, SecretKind, split_name
from turnlog.guardrails.heuristics.secret_parts import find_secret_parts
from turnlog.guardrails.heuristics.value_shapes import (
    is_bracketed_password,
    is_ordinary_word,
    is_password_like,
    is_random_like,
    to_word_set,
)

_NAME_END = r"""[\w.-]*[ñałż]?[a-z]?(?:["'`\]]{1,2}|\*\*|\x1b\[[0-9;]*m)?"""
_TYPE_ANNOTATION_REGEX = (
    r"(?::[ ]?(?:&?str|[sS]tring\??|bytes|SecretStr|Optional\[str\]|str \| None)| string)"
)
_SEPARATOR_REGEX = (
    rf"(?:{_TYPE_ANNOTATION_REGEX}?[ \t]*(?:=>|:=|\?=|={{1,3}})|[ "
    rf"\t]*[:：](?:\*\*)?|[ \t]+(?:<-|->|→))"
)
_ANSI_COLOR_PATTERN = AnchoredPattern(r"^\d{1,2}m")
_NAME_PATTERN = AnchoredPattern(r"[\w.-]++")
_QUOTED_PATTERN = AnchoredPattern(
    r"""(?xs)(?:[A-Za-z.]{0,24}(?:Str|Secret|String|byte|Some|from)\(|\[\]byte\(|[bBrRuUfN@$])?
    (?: "{3}(.*?)(?:"{3}|\Z) | '{3}(.*?)(?:'{3}|\Z)
    | "((?:[^"\\\n]|\\.)*+) | '((?:[^'\\\n]|\\.|'')*+) | `([^`\n]*+)` | “([^”\n]{0,200}+)” )"""
)
# Spaces, terminal colours, and a YAML tag or anchor.
_LEAD_IN_PATTERN = AnchoredPattern(
    r"(?:[ \t]|\x1b\[[0-9;]*+m|(?<= )(?:!!\w++|&[a-z_-]++) (?=\S))*+"
)
_CONNECTION_VALUE_PATTERN = AnchoredPattern(r"""[^;\n"'=]{1,100}+(?=;[\w ]{1,40}=)""")
_NEXT_LINE_PATTERN = AnchoredPattern(r"\r?\n[ \t]*+(?:- )?")
_BLOCK_START_PATTERN = AnchoredPattern(r"[|>][+-]?\d?[ \t]*+\r?\n([ \t]++)")
_HEREDOC_PATTERN = AnchoredPattern(
    r"(?s)<<[-~]?['\"]?([A-Z]{2,20})['\"]?\r?\n(.*?)(?:\n[ \t]*+\1|\Z)"
)
_LINE_PATTERN = AnchoredPattern(r"[^\n]*+\n?")
_BRACED_PATTERN = AnchoredPattern(r"\{((?:[^}\n]|\}\}){1,200}+)\}(?=;|$)")
_REST_OF_LINE_PATTERN = AnchoredPattern(r"(?:(?![ \t]\#|\\[nr])[^\r\n])*+")
_HEADER_PATTERN = AnchoredPattern(r"""(?:="[^"\r\n]{0,2000}+"|[^\r\n'"`\\])*+""")
_QUERY_VALUE_PATTERN = AnchoredPattern(r"""[^\s&#"'<>\\`]*+""")
_WORD_PATTERN = AnchoredPattern(
    r"""(?x)(?: (?! [&,][\w.\[\]-]{1,40}= | ;[\w ]{1,40}= | ["'`](?:[\s,;)\]}>]|$) | </ | \\[nr"]
    | ,\w{1,40}:["'] | && | [，。；\x1b] ) \S )*+"""
)
_CODE_PATTERN = AnchoredPattern(
    r"""(?x) [&*!@]?[A-Za-z_$][A-Za-z_$.:>-]*+\d{0,3}[A-Za-z_.]*+(?:\(|\[|<)(?:["'\w)\]$]|$)
    | [A-Za-z_$][A-Za-z_]*+(?:(?:\??\.|->|::)[A-Za-z_]++)++[,;)!]*+$"""
)
_CALL_PATTERN = AnchoredPattern(
    r"""(?x) (?=\w*[_.])[A-Za-z_][\w.]*+[(\[] | [A-Za-z_][\w.]*+[(\[].*[,(\[)\]]$
    | \([a-z][\w.]*+[:\[,] | [a-z_]++\d?(?:\.[A-Za-z_]++)++[,;)]*+$ | [a-z]++_[a-z_]++\.[\w.]++$"""
)
_ARN_PATTERN = AnchoredPattern(r"\barn:(?:[\w-]*+:){4}$")
_IDENTIFIER_PATTERN = AnchoredPattern(r"[A-Za-z_]++")
_ITEM_SEPARATOR_PATTERN = AnchoredPattern(r"""["'`]?\s*+,\s*+""")
_LONG_VALUE_LENGTH = 256
_TYPE_ENDINGS = ("Type", "Str", "String", "Key", "Token", "Secret", "Password", "Credentials")
_VARIABLE_ENDINGS = to_word_set("password passwd pwd pw pass secret token key hash value")
_MAX_REREADS = 8
_REFERENCE_OPENERS = ("{{", "${", "$(", "<", "[redacted", "!Ref", "!Sub", "!Get", "!vault")
_QUERY_NAMES = ("signature", "session", "sessionid", "sid", "ticket")


def build_assignment_detector(names: NameClassifier) -> Detector:
    strong = rf"{names.strong_stem}{_NAME_END}{_SEPARATOR_REGEX}"
    weak = rf"{names.weak_stem}{_NAME_END}{_SEPARATOR_REGEX}"
    # Token counts are frequent in traces, so a weak name matches only before a credential-like
    # value.
    credential = r"""\s*(?:- )?(?:[\[(]?\s*[brf]?["'`]|[|>&!]|<<|[^\s,{}]{6}|\w+ \S{8})"""
    search = SearchPattern(rf"[\w.-]*(?:{strong}|{weak})")

    def find(text: str) -> Iterator[Match]:
        read_until, budget = 0, _MAX_REREADS * len(text)
        for (start, end), *_ in search.find_matches(text):
            if start < read_until:
                continue
            name = text[start : _NAME_PATTERN.find_end(text, start)]
            if text[start - 1 : start] == "[":
                name = _ANSI_COLOR_PATTERN.re.sub("", name)
            kind = _classify_name(names, text, start, name)
            if kind is None or kind is SecretKind.ALLOWED:
                continue
            for first, last in _find_values(text, name, kind, start, end):
                matches = [part.shift(first) for part in find_secret_parts(kind, text[first:last])]
                yield from matches
                # Assignments can nest, and rescanning every value would take quadratic time.
                budget -= last - first
                is_done = kind is SecretKind.AUTHORIZATION and MARK_PREFIX in text[first:last]
                if matches or is_done or (budget < 0 and last - first > _LONG_VALUE_LENGTH):
                    read_until = last

    return Detector(f"{strong}|{weak}{credential}", find)


def _classify_name(names: NameClassifier, text: str, start: int, name: str) -> SecretKind | None:
    previous = text[start - 1 : start]
    if previous in ("?", "&") and name.lower() in _QUERY_NAMES:
        return SecretKind.MAYBE
    if previous == "/" and name in ("passwd", "secret", "token", "secrets", "auth"):
        return None  # a path, followed by a command's message about it
    if previous == ":" and _ARN_PATTERN.re.search(text, max(0, start - 80), start):
        return None
    kind = names.classify(name)
    if previous == " " and name.isalpha() and kind is not SecretKind.ALLOWED:
        label = text[max(0, start - 24) : start].rpartition("\n")[2].split()[-2:]
        if label and label[-1].isalpha():
            labelled = names.classify(" ".join([*label, name]))
            if kind is not SecretKind.PASSWORD or name.lower() == "pass":
                return labelled
    return kind


def _find_values(
    text: str, name: str, kind: SecretKind, name_start: int, separator_end: int
) -> Iterator[Offsets]:
    """Yield the offsets of the values that follow `name`."""
    start = _LEAD_IN_PATTERN.find_end(text, separator_end)
    previous = text[name_start - 1 : name_start]
    if (
        previous in ("'", '"')
        and text.startswith(previous, start)
        and previous not in text[name_start:start]
    ):
        return  # The name ends a string, as in input("Password: ").
    if quoted := _QUOTED_PATTERN.re.match(text, start):
        yield quoted.span(quoted.lastindex or 0)
    elif text.startswith(("[", "("), start) and _QUOTED_PATTERN.re.match(text, start + 1):
        items = list(_find_list_items(text, start + 1))
        yield from items[1:] if kind is SecretKind.GROUP and len(items) == 2 else items
    elif block := _BLOCK_START_PATTERN.re.match(text, start):
        yield block.end(), _find_block_end(text, block.start(1), block[1])
    elif heredoc := _HEREDOC_PATTERN.re.match(text, start):
        yield heredoc.span(2)
    elif previous == ";" and (braced := _BRACED_PATTERN.re.match(text, start)):
        yield braced.span(1)
    elif previous == ";" and (spaced := _CONNECTION_VALUE_PATTERN.re.match(text, start)):
        yield spaced.span()
    elif _NEXT_LINE_PATTERN.re.match(text, start):
        yield from _find_following_lines(text, start)
    elif kind in (SecretKind.AUTHORIZATION, SecretKind.COOKIE) and previous not in ("?", "&"):
        yield _find_header_value(text, start, kind)
    else:
        yield from _find_bare_value(text, name, kind, name_start, start)


def _find_list_items(text: str, position: int) -> Iterator[Offsets]:
    while quoted := _QUOTED_PATTERN.re.match(text, position):
        yield quoted.span(quoted.lastindex or 0)
        position = _ITEM_SEPARATOR_PATTERN.find_end(text, quoted.end())
        if position == quoted.end():
            return


def _find_block_end(text: str, position: int, indent: str) -> int:
    while text.startswith(indent, position):
        position = _LINE_PATTERN.find_end(text, position)
    return position - (text[position - 1] == "\n")


def _find_following_lines(text: str, position: int) -> Iterator[Offsets]:
    """Yield the offsets of values on the lines after `position`, one per line."""
    while line := _NEXT_LINE_PATTERN.re.match(text, position):
        position = _REST_OF_LINE_PATTERN.find_end(text, line.end())
        value = text[line.end() : position]
        if "=" in value.rstrip("=") or value.endswith(":"):
            return
        if not (is_random_like(value.strip("\"'")) or is_password_like(value)):
            return
        quoted = value[0] in "\"'"
        yield line.end() + quoted, position - quoted


def _find_header_value(text: str, start: int, kind: SecretKind) -> Offsets:
    value = text[start : _HEADER_PATTERN.find_end(text, start)]
    if kind is SecretKind.AUTHORIZATION and len(value) <= 4 * _LONG_VALUE_LENGTH:
        # In a log line, more text follows the credential.
        first, *rest = value.split(" ", 2)
        if rest and "=" not in rest[0].rstrip("="):
            value = f"{first} {rest[0]}" if not is_random_like(first) else first
    return start, start + len(value.rstrip(" ,;)}" if "[" in value else " ,;)}]"))


def _find_bare_value(
    text: str, name: str, kind: SecretKind, name_start: int, start: int
) -> Iterator[Offsets]:
    before = text[max(0, name_start - 40) : name_start]
    if before.endswith(("?", "&")):
        yield (
            start,
            start + len(text[start : _QUERY_VALUE_PATTERN.find_end(text, start)].rstrip(".,;)")),
        )
        return
    word = text[start : _WORD_PATTERN.find_end(text, start)]
    if len(word) > _LONG_VALUE_LENGTH:
        yield start, start + len(word)
        return
    starts_line = not before.rpartition("\n")[2].strip(" \t-*>#")
    is_tight = text[start - 1] == "=" and text[start - 2] != " "
    is_variable = is_tight and name.isupper()
    value = word.rstrip(",;") if starts_line else _strip_punctuation(word)
    is_comparison = text.endswith("==", 0, start - (text[start - 1] == " "))
    if is_comparison or _is_expression(word, is_variable) or _is_test_result(name, value):
        return
    is_setting = is_variable or (starts_line and text[start - 2 : start] == ": " and value == word)
    if _IDENTIFIER_PATTERN.re.fullmatch(value) and _is_variable_reference(value, name, is_setting):
        return
    nearby = text[start : start + _LONG_VALUE_LENGTH]
    line = nearby[: _REST_OF_LINE_PATTERN.find_end(nearby, 0)]
    is_alone = len(line.rstrip()) <= len(word)
    if value.lower() in ("bearer", "basic", "token") and not is_alone:
        second = start + len(word) + 1
        yield (
            second,
            second + len(_strip_punctuation(text[second : _WORD_PATTERN.find_end(text, second)])),
        )
    elif is_tight or not value.isalpha():
        yield start, start + len(value)
    elif is_ordinary_word(value):
        return
    elif starts_line and kind in (SecretKind.PASSWORD, SecretKind.TENANT, SecretKind.PERSONAL):
        yield start, start + len(value if is_alone else line.rstrip())
    elif is_alone or value != word or is_password_like(value) or kind is SecretKind.TENANT:
        yield start, start + len(value)


def _is_expression(word: str, is_variable: bool) -> bool:
    """Return whether `word` is code or a template, which is rare for an environment variable."""
    if is_bracketed_password(word.rstrip(".,;")):
        return False
    if word.startswith(_REFERENCE_OPENERS):
        return True
    if is_variable and is_password_like(word) and not word.endswith((")", "]")):
        return False
    if word.startswith("{"):
        return not word[-1].isalnum()
    if _CALL_PATTERN.re.match(word):
        return True
    is_generated = is_random_like(word) or (word[-1:].isalnum() and is_password_like(word))
    return _CODE_PATTERN.re.match(word) is not None and not is_generated


def _is_test_result(name: str, value: str) -> bool:
    is_count = value.replace("/", "").isdigit() and len(value) < 6
    return name.lower() == "pass" and (is_count or value.lower().startswith("test"))


def _strip_punctuation(word: str) -> str:
    word = word.rstrip(",;.:")
    for opener, closer in ("()", "[]", "{}", "()"):
        if opener not in word:
            word = word.rstrip(closer)
    return word


def _is_variable_reference(value: str, name: str, is_setting: bool) -> bool:
    """Return whether `value` is a variable reference, as in `password=db_password`.

    `is_setting` marks a configuration value, where variable references are unlikely.
    """
    parts = split_name(value)
    if parts == split_name(name) or (value[:1].isupper() and value.endswith(_TYPE_ENDINGS)):
        return True
    needs_inspection = bool(parts) and parts[-1] in _VARIABLE_ENDINGS
    return needs_inspection and (not is_setting or value.isupper()) and not is_random_like(value)

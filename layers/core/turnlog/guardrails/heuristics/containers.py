"""Classifies the entries of a dict or a list as secret, by their names and siblings."""

from collections.abc import Iterator, Sequence
from typing import Any

from turnlog.guardrails.engine.regex import AnchoredPattern
from turnlog.guardrails.heuristics.key_names import (
    DESCRIPTOR_WORDS,
    NameClassifier,
    SecretKind,
    split_name,
)
from turnlog.guardrails.heuristics.value_shapes import (
    is_password_like,
    is_random_like,
    to_word_set,
    to_word_tuple,
)

_VALUE_KEYS = to_word_set(
    "value Value val values ParameterValue OptionValue header_value headerValue"
)
_NAME_KEYS = to_word_tuple("""
    name Name key Key header field label id selector ParameterKey ParameterName OptionName
    header_name headerName keyName variable env type Type
""")
_TYPED_TEXT_KEYS = to_word_set("text input")
_FORM_FIELD_KEYS = ("selector", "element", "field", "label", "locator")
_SAME_SECRET_KEYS = to_word_set(
    "value values data default current previous old new plaintext raw text s"
)
_PRIVATE_JWK_KEYS = to_word_set("d p q dp dq qi k")
_STORE_KEYS = to_word_set("data stringData")
# Most spans have these keys, so only their rare label keys trigger an inspection.
PAYLOAD_KEYS = to_word_set("input.value output.value")
_PAYLOAD_LABELS = to_word_set("input.name input.key output.name output.key")
_INSPECTED_KEYS = (
    _VALUE_KEYS | _TYPED_TEXT_KEYS | _STORE_KEYS | _PAYLOAD_LABELS | {"kty", "rows", "code"}
)
_NAME_PATTERN = AnchoredPattern(r"[\w.:#/\[\]='\" -]{2,100}")
_BARE_NAME_PATTERN = AnchoredPattern(r"[A-Za-z_][\w.-]{1,100}")


def build_structure_trigger(names: NameClassifier) -> str:
    """Return a pattern that matches any literal in which this module may find a secret."""
    return (
        rf"""{names.stem}[\w.\]'-]*(?i: field| input)?["']\s*[,}}\]]"""
        rf"""|{names.stem}[\w.-]*[ :/\]][\w ()\[\]:/.-]*["']\s*:"""
        r"""|["'](?:kty|SecureString|grant_type|lease_duration|sensitive|httpOnly)["']"""
        r"""|/secrets/|["']domain["']|(?i:(?:tokens?|keys?|auth|authentication|jwt)["']\s*:\s*[{\[])"""
    )


def needs_inspection(key: str, names: NameClassifier) -> bool:
    """Return whether a dict that has `key` may contain a secret."""
    may_be_labelled = key.endswith(".value") and key not in PAYLOAD_KEYS
    return key in _INSPECTED_KEYS or may_be_labelled or names.classify(key) is not None


def classify_dict(
    entries: dict[Any, Any],
    keys: Sequence[str],
    inherited: SecretKind | None,
    names: NameClassifier,
) -> Iterator[tuple[str, SecretKind]]:
    """Yield (key, kind) for each of `keys` whose value in `entries` may be secret."""
    for key in keys:
        kind = names.classify(key)
        if SecretKind.ALLOWED in (kind, inherited):
            kind = SecretKind.ALLOWED
        elif inherited in (SecretKind.STORE, SecretKind.TENANT, SecretKind.PERSONAL):
            kind = inherited
        elif kind is None:
            kind = _infer_from_siblings(entries, key, names) or _infer_from_parent(key, inherited)
        elif _is_safe_in_context(entries, key):
            kind = None
        if kind:
            yield key, kind
    if "kty" in entries:
        yield from ((key, SecretKind.STORE) for key in _PRIVATE_JWK_KEYS if key in entries)


def _is_safe_in_context(entries: dict[Any, Any], key: str) -> bool:
    if key in ("key", "Key"):
        is_uuid = isinstance(entries[key], str) and entries[key].count("-") == 4
        return (
            is_uuid
            or not _VALUE_KEYS.isdisjoint(entries)
            or "Bucket" in entries
            or "bucket" in entries
        )
    return key == "token" and "logprob" in entries


def _infer_from_parent(key: str, inherited: SecretKind | None) -> SecretKind | None:
    parts = split_name(key) if inherited else []
    if not parts:
        return None
    if key.lower() in _SAME_SECRET_KEYS:
        return inherited
    if inherited is SecretKind.COOKIE:
        return None if key.lower() in ("name", "domain", "path", "expires", "url") else inherited
    if parts[-1] in DESCRIPTOR_WORDS or inherited is SecretKind.SESSION:
        return None
    return SecretKind.MAYBE if inherited is SecretKind.MAYBE else SecretKind.GROUP


def _infer_from_siblings(
    entries: dict[Any, Any], key: str, names: NameClassifier
) -> SecretKind | None:
    if key in _STORE_KEYS:
        is_store = entries.get("kind") == "Secret" or "lease_duration" in entries
        return (SecretKind.STORE if "kind" in entries else SecretKind.GROUP) if is_store else None
    if key == "code":
        return SecretKind.MAYBE if "grant_type" in entries else None
    labels: Sequence[str] = ()
    if key in _VALUE_KEYS:
        if entries.get("Type") == "SecureString" or entries.get("sensitive") is True:
            return SecretKind.PASSWORD
        if "domain" in entries and ("httpOnly" in entries or "path" in entries):
            return SecretKind.COOKIE
        labels = _NAME_KEYS
    elif key in _TYPED_TEXT_KEYS:
        labels = _FORM_FIELD_KEYS
    elif key.endswith(".value"):
        labels = (f"{key[:-5]}name", f"{key[:-5]}key")
    for label in labels:
        name = entries.get(label)
        if isinstance(name, str) and label == "id" and "/secrets/" in name:
            return SecretKind.PASSWORD  # A vault's entry, named by its URL.
        if not (isinstance(name, str) and _NAME_PATTERN.re.fullmatch(name)):
            continue
        if kind := names.classify(name.removesuffix(" field").removesuffix(" input")):
            return kind
    return None


def classify_list(
    items: Sequence[Any], inherited: SecretKind | None, names: NameClassifier
) -> Iterator[tuple[int, SecretKind]]:
    is_pair = len(items) == 2 and isinstance(items[0], str | bytes)
    if inherited is SecretKind.GROUP and is_pair and not is_random_like(_to_text(items[0])):
        if is_password_like(_to_text(items[1])):
            yield 1, SecretKind.PASSWORD  # auth=(user, password)
    elif inherited:
        yield from ((index, inherited) for index in range(len(items)))
    elif len(items) % 2 == 0:
        # A header as a pair, or headers as a flat list. A list of field names is excluded.
        for index in range(1, len(items), 2):
            name, value = _to_text(items[index - 1]), _to_text(items[index])
            kind = names.classify(name) if _BARE_NAME_PATTERN.re.fullmatch(name) else None
            if kind and (not _BARE_NAME_PATTERN.re.fullmatch(value) or is_password_like(value)):
                yield index, kind


def classify_table(
    columns: Any, rows: Any, names: NameClassifier
) -> Iterator[tuple[list[Any], int, SecretKind]]:
    """Yield (row, index, kind) for each secret cell in a query result's `rows`."""
    if isinstance(columns, list) and isinstance(rows, list):
        if not all(_BARE_NAME_PATTERN.re.fullmatch(_to_text(column)) for column in columns):
            return
        kinds = [names.classify(_to_text(column)) for column in columns]
        for row in rows:
            if isinstance(row, list):
                yield from (
                    (row, index, kind) for index, kind in enumerate(kinds[: len(row)]) if kind
                )


def _to_text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    return item if isinstance(item, str) else ""

"""Detects readable secrets inside media, and in text that is disguised as media."""

from collections.abc import Callable, Iterable, Iterator

from turnlog.guardrails.detectors.vendor_tokens import CHANCE_RULES
from turnlog.guardrails.engine.match import Match
from turnlog.guardrails.engine.media import Media
from turnlog.guardrails.engine.regex import SearchPattern
from turnlog.guardrails.heuristics.value_shapes import is_password_like, is_random_like

RULE_NAME = "secret inside media"

FindMatches = Callable[[str], Iterable[Match]]

# Uncompressed media has many printable bytes, so only long keywords indicate a secret.
_KEYWORD_PATTERN = SearchPattern(
    r"(?i)pass(?:word|wd|phrase)|secret|token|(?:api|access|account|private).?key|authorization"
    r"|bearer|cookie|credential|[a-z]{3}://[^\s/@:]*:[^\s/@]+@"
)
# Tokens inserted into the base64 text. Their prefixes are too long to occur there by chance.
_SPLICED_TOKEN_PATTERN = SearchPattern(
    r"(?:AKIA|ASIA)[A-Z2-7]{16}|(?:github_pat_|sk-ant-|sk-proj-|[sr]k_live_|glpat-|xox[bp]-\d)"
    r"[\w-]{16}"
)
_CONTEXT_BEFORE, _CONTEXT_AFTER = 60, 400
_MAX_HEADER_BYTES = 128
_TOKEN_ENDS = " \t\r\n\"'),;&<\\"


def contains_secret(text: str, media: Media, find: FindMatches, find_tokens: FindMatches) -> bool:
    """Return whether `media` in `text` contains a secret.

    `find` applies all rules, and `find_tokens` only the vendor token rules.
    """
    encoded = text[media.start : media.end]
    # Silence and flat color encode as runs of "A", unlike an AWS key id.
    if any(
        len(set(encoded[start:end])) >= 9 and encoded.count("A", start, end) <= 6
        for (start, end), *_ in _SPLICED_TOKEN_PATTERN.find_matches(encoded)
    ):
        return True
    strings = media.extract_strings()
    is_text = len(strings) >= len(media.data) - _MAX_HEADER_BYTES
    if is_text and not media.data.startswith(b"%PDF-"):
        return any(match.rule not in CHANCE_RULES for match in find(strings))
    if any(
        match.rule not in CHANCE_RULES and strings[match.end : match.end + 1] in _TOKEN_ENDS
        for match in find_tokens(strings)
    ):
        return True
    contexts = "\n".join(_iter_keyword_contexts(strings))
    values = (
        contexts[match.start : match.end].split("\n")[0]
        for match in find(contexts)
        if match.rule not in CHANCE_RULES and not match.has_tenant_rule
    )
    return any(is_random_like(value) or is_password_like(value) for value in values)


def _iter_keyword_contexts(text: str) -> Iterator[str]:
    first = last = 0
    for (start, end), *_ in _KEYWORD_PATTERN.find_matches(text):
        if start - _CONTEXT_BEFORE > last:
            yield text[first:last]
            first = start - _CONTEXT_BEFORE
        last = end + _CONTEXT_AFTER
    yield text[first:last]

"""Finds the secret part of a value, given the kind of its name."""

from collections.abc import Iterator

from turnlog.guardrails.engine.match import MARK_PREFIX, Match
from turnlog.guardrails.engine.regex import AnchoredPattern
from turnlog.guardrails.heuristics.key_names import SecretKind
from turnlog.guardrails.heuristics.value_shapes import (
    is_literal_value,
    is_password_like,
    is_random_like,
    to_word_set,
)

_SCHEME_PATTERN = AnchoredPattern(
    r"(?i)(?:bearer|basic|token|bot|api-?key|key|negotiate|ntlm|ssws|splunk|jwt|dpop|oauth|"
    r"sharedkey|[\w-]{1,20}-(?:key|token)|geniekey)(?: ++|$)"
)
_ANY_SCHEME_PATTERN = AnchoredPattern(r"[A-Za-z][\w-]{1,30} ++")
_PARAMETER_PATTERN = AnchoredPattern(r'(?<![\w-])([\w-]++)=("[^"]*+"|[^\s,&=][^\s,&]*+)')
_PUBLIC_PARAMETERS = to_word_set("""username realm uri algorithm qop nc signedheaders headers keyid
    credential oauth_signature_method oauth_timestamp oauth_version ts created expires""")
_COOKIE_PATTERN = AnchoredPattern(r'(?<![^\s;,])([^\s;,=]++)="?([^\s;"]++)')
_COOKIE_ATTRIBUTES = to_word_set("path domain expires max-age samesite priority version")
_SESSION_COOKIE_PATTERN = AnchoredPattern(
    r"(?i)sess|sid|auth|token|jwt|remember|csrf|xsrf|key|login"
)
_PUBLIC_KEY_PATTERN = AnchoredPattern(
    r"pk_(?:live|test)_|ssh-(?:rsa|ed25519|dss) |-----BEGIN (?:PUBLIC|CERT)"
)
# A UUID, a Twilio resource id, or a name made of words and numbers.
_SESSION_ID_PATTERN = AnchoredPattern(
    r"(?:[a-z]++[_:-])?(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|[A-Z]{2}[0-9a-f]{32}"
    r"|(?:(?:[A-Za-z][a-z]*+\d*+|[\dT]++Z?)(?:[_:./-]|$))++"
)
_LOGIN_PATTERN = AnchoredPattern(r"(?!\d{4}-\d\d-)[\w.@-]++:(?!//)(\S++)")


def find_secret_parts(kind: SecretKind, value: str) -> Iterator[Match]:
    if kind is SecretKind.COOKIE:
        yield from _find_in_cookies(value)
    elif kind is SecretKind.AUTHORIZATION:
        yield from _find_in_authorization(value)
    elif kind is SecretKind.GROUP and (login := _LOGIN_PATTERN.re.fullmatch(value)):
        if is_literal_value(value) and is_literal_value(login[1]) and len(login[1]) > 3:
            yield Match(*login.span(1), kind.value)
    else:
        start = 0
        if kind in (SecretKind.TOKEN, SecretKind.GROUP, SecretKind.MAYBE):
            start = _SCHEME_PATTERN.find_end(value, 0)
        if _is_secret(kind, value[start:]):
            yield Match(start, len(value), kind.value)


def _is_secret(kind: SecretKind, value: str) -> bool:
    match kind:
        case SecretKind.PASSWORD | SecretKind.STORE | SecretKind.PERSONAL:
            return is_literal_value(value)
        case SecretKind.TENANT:
            return bool(value.strip())
        case SecretKind.TOKEN:
            # A model's log-probabilities list short words under "token".
            is_word = len(value) < 12 and value.strip().isalpha()
            return (
                len(value) > 5 and not is_word and is_literal_value(value) and not _is_public(value)
            )
        case SecretKind.PIN:
            digits = value.replace(" ", "").replace("-", "")
            return (digits.isdigit() and len(digits) > 2) or is_password_like(value)
        case SecretKind.GROUP:
            return is_random_like(value) or (len(value) > 7 and is_password_like(value))
        case SecretKind.MAYBE:
            return is_random_like(value) and not _is_public(value) and not _is_locator(value)
        case SecretKind.SESSION:
            return is_random_like(value) and not _SESSION_ID_PATTERN.re.fullmatch(value)
    return False


def _is_public(value: str) -> bool:
    return _PUBLIC_KEY_PATTERN.re.match(value) is not None


def _is_locator(value: str) -> bool:
    """Return whether `value` is the key of an object or a cache entry."""
    extension = value.rpartition(".")[2]
    return (
        (extension.isalnum() and len(extension) <= 7)
        or any(part.isalpha() and part.islower() and len(part) > 3 for part in value.split(":")[:1])
        or (
            value.partition("/")[0].isalpha() and value.partition("/")[0].islower() and "-" in value
        )
    )


def _find_in_authorization(value: str) -> Iterator[Match]:
    rule = SecretKind.AUTHORIZATION.value
    start = _ANY_SCHEME_PATTERN.find_end(value, 0)
    credential = value[start:]
    if start and (parameters := list(_PARAMETER_PATTERN.re.finditer(value, start))):
        for parameter in parameters:
            quoted = parameter[2].startswith('"')
            if parameter[1].lower() not in _PUBLIC_PARAMETERS and is_literal_value(
                parameter[2].strip('"')
            ):
                yield Match(parameter.start(2) + quoted, parameter.end(2) - quoted, rule)
    elif _SCHEME_PATTERN.find_end(value, 0):
        if is_literal_value(credential):
            yield Match(start, len(value), rule)
    elif is_random_like(credential) or is_password_like(credential):
        yield Match(start, len(value), rule)


def _find_in_cookies(value: str) -> Iterator[Match]:
    if "=" not in value.rstrip("="):
        if is_random_like(value) or is_password_like(value):
            yield Match(0, len(value), SecretKind.COOKIE.value)
        return
    for cookie in _COOKIE_PATTERN.re.finditer(value):
        name, content = cookie.groups()
        if name.lower() in _COOKIE_ATTRIBUTES or MARK_PREFIX in content:
            continue
        if (len(content) >= 8 or _SESSION_COOKIE_PATTERN.re.search(name)) and is_literal_value(
            content
        ):
            yield Match(*cookie.span(2), SecretKind.COOKIE.value)

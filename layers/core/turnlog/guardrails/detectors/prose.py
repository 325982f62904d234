"""Detects credentials that are stated in a sentence."""

from turnlog.guardrails.engine.regex import AnchoredPattern, Detector, build_pattern_detector
from turnlog.guardrails.heuristics.value_shapes import (
    is_literal_value,
    is_ordinary_word,
    is_password_like,
    is_random_like,
)

_PASSWORD_NOUN_REGEX = (
    r"(?:\b(?:pass(?:word|wd|phrase|code|wort)|pwd?"
    r"|(?:my|the|and) pass|kennwort|mot de passe|mdp|contrase[nñ]a"
    r"|clave|senha"
    r"|palavra-passe|wachtwoord|has[lł]o|salasana(?:ni)?|parola|heslo|kata sandi|adgangskode"
    r"|passord)"
    r"|l[oö]senord(?:et)?|[sş]ifre[mn]?|парол[ья]|mật khẩu|पासवर्ड|كلمة (?:المرور|السر))"
)
_TOKEN_NOUN_REGEX = (
    r"(?:\b(?:(?:api|access|secret|license|licence|private|signing|encryption|unseal|recovery|use|using|with|my|our|new|this"
    r"|the)[ -]key"
    r"|token|secret|credentials?|creds|jeton|chave|clave|chiave)|cl[eé] (?:d')?api|schlüssel"
    r"|токен|ключ)"
)
_COPULA_REGEX = (
    r"(?: (?:is|was|to|as|be|now|still|ist|lautet|war|est|es|era|é|è|är|er|on|je|jest|adalah|là"
    r"|это|है|هي)"
    r"|'s|[ ]?[:=—–]| -)+:?"
)
_QUALIFIER_REGEX = r"(?: [^\s.!?\[]+(?:\.[\w.]+)?){0,6}?"
_OPEN, _CLOSE = "[\"'`“‘«„*]", "[\"'`”’»“*]"
_VALUE_CHARACTER = "[^\\s\"'`“”‘’«»]"
_FINAL_CHARACTER = "[^\\s\"'`“”‘’«».,;:)?]"
# A word with a digit or a symbol in it, or a capital in the middle.
_MIXED_VALUE_REGEX = (
    rf"(?:{_VALUE_CHARACTER}*(?:[0-9@#$%^&*+~]|![\w]|(?-i:"
    rf"[a-z][A-Z]))(?:{_VALUE_CHARACTER}*{_FINAL_CHARACTER})?)"
)
_AS_PASSWORD = r"(?i: (?:as|is|for) (?:the|my|your|our) (?:\w+ )?password)"
_CALL_PATTERN = AnchoredPattern(r"[A-Za-z]{2,}+(?:[_.][\w.]++[(\[]|\([A-Za-z_]{3,}+[=(])")
_OPAQUE_VALUE_REGEX = r"[\w+/=.~-]{15,}[\w=]"


def _is_strong(value: str) -> bool:
    return len(value) >= 8 and not value.isdigit() and _is_password(value)


def _is_password(value: str) -> bool:
    if value.isdigit():
        return len(value) >= 6
    return is_password_like(value) and not _CALL_PATTERN.re.match(value)


def _is_quoted_password(value: str) -> bool:
    return is_literal_value(value) and not is_ordinary_word(value) and value == value.strip()


def _is_unusual_noun(word: str) -> bool:
    endings = ("ed", "ing", "ly", "ble", "ive", "ous", "al", "ful", "less", "ent", "ant", "ic")
    return not is_ordinary_word(word) and not word.endswith(endings)


def build_prose_detectors() -> list[Detector]:
    rule = "password in prose"
    return [
        build_pattern_detector(
            rule,
            rf"(?i){_PASSWORD_NOUN_REGEX}{_QUALIFIER_REGEX}{_COPULA_REGEX}\s+(?:\*\*|{_OPEN})?({_MIXED_VALUE_REGEX})",
            _is_password,
        ),
        build_pattern_detector(
            rule, rf"(?i){_PASSWORD_NOUN_REGEX} {_OPEN}?({_MIXED_VALUE_REGEX})", _is_strong
        ),
        build_pattern_detector(
            rule,
            rf"(?i){_PASSWORD_NOUN_REGEX}{_COPULA_REGEX} "
            rf"+{_OPEN}+([^\n\"'`”’»“*]{{3,100}}){_CLOSE}",
            _is_quoted_password,
        ),
        build_pattern_detector(
            rule,
            r"""(?i)\b(?:my|our) (?:\w+ )?password is ([a-z]{5,30})(?:[.,!"\n]|$)""",
            _is_unusual_noun,
        ),
        build_pattern_detector(
            rule,
            rf"(?i)(?:[\s\x22]|^){_OPEN}?({_MIXED_VALUE_REGEX}){_CLOSE}?{_AS_PASSWORD}",
            _is_strong,
            trigger=_AS_PASSWORD,
        ),
        build_pattern_detector(
            rule,
            r"(?:密码|密碼|口令|パスワード|비밀번호|暗証番号|密钥)"
            r"[\p{Han}\p{Hiragana}\p{Hangul}]{0,4}[ :：「“『（【《［]*([!-~]{4,})",
            _is_password,
        ),
        build_pattern_detector(
            rule,
            r"(?i)\b(?:log ?in|logged in|sign ?in|credentials|creds|user(?:name)?/pass(?:word)?)"
            rf"(?: (?:with|as|are|is|using))?:? [\w.@-]+(?: ?/ ?|:)({_MIXED_VALUE_REGEX})",
            _is_strong,
        ),
        build_pattern_detector(
            "token in prose",
            rf"(?i){_TOKEN_NOUN_REGEX}(?:{_QUALIFIER_REGEX}{_COPULA_REGEX})?\s+{_OPEN}*({_OPAQUE_VALUE_REGEX})",
            is_random_like,
        ),
        build_pattern_detector(
            rule, rf"(?i)\bu(?:ser)?: ?\S+,? p: ?({_MIXED_VALUE_REGEX})", _is_strong
        ),
        build_pattern_detector(
            rule,
            r"(?i)\b(?:my|our|the) passphrase is ([a-z]+(?: [a-z]+){3,7})(?:[.,!\"\n]|$)",
            lambda phrase: not any(map(is_ordinary_word, phrase.split())),
        ),
        build_pattern_detector(
            "pin",
            r"(?i)\b(?:pin|otp|cvv|cvc|passcode|(?:pin|otp|verification|security|2fa|mfa"
            r"|one-time|login|backup|recovery) code)"
            r"(?: number)?(?: is| was| ist| es| est|:)+ (\d{3,}(?:[ -]\d{3,})*)\b",
        ),
        build_pattern_detector(
            "recovery phrase",
            r"(?i:seed phrase|recovery phrase|mnemonic|seed words)(?: is|:)+\s+[\"']?("
            r"(?:[a-z]{3,8} ){11,23}[a-z]{3,8})\b",
        ),
    ]

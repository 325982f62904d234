"""Detects personal data, for tenants that enable `pii`."""

from collections.abc import Iterator

from turnlog.guardrails.engine.match import Match
from turnlog.guardrails.engine.regex import Detector, build_pattern_detector

CARD_RULE, PHONE_RULE = "card number", "phone number"

# These scripts put no space between a word and an address.
_UNSPACED_SCRIPTS = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
)
_LETTER_REGEX = rf"[^\PL{_UNSPACED_SCRIPTS}]"
# A local part in such a script has no delimiter, so its length is limited to that of a name.
_LOCAL_PART = (
    rf"(?:{_LETTER_REGEX}|[\d_])(?:{_LETTER_REGEX}|[\d_.%+-])*|[{_UNSPACED_SCRIPTS}]{{1,4}}"
)
_AT_DOMAIN = r"(?:@|%40)(?:[\w-]+\.)+[A-Za-z]{2,}"
_NATIONAL_PHONES = (
    r"1[3-9]\d[ -]\d{4}[ -]\d{4}",  # Chinese mobile
    r"0[1-9]\d{1,2}-\d{7,8}",  # Chinese landline
    r"0[1-9]\d?[ .-]\d{3,4}[ .-]\d{4}|0[1-9]\d{2,3}-\d{1,2}-\d{4}",  # Japanese and Korean
    r"\(0[1-9]\d{0,2}\) ?\d{3,4}[ -]?\d{4}|0120-\d{3}-\d{3}",
    r"0[1-9](?:(?: \d\d){4}|(?:\.\d\d){4}|(?:-\d\d){4})",  # French
)
# Chinese, Japanese, Korean and French mobile numbers without separators.
_UNSEPARATED_PHONE = r"1[3-9]\d{9}|0[1789]0\d{8}|0[67]\d{8}"
# The mapping is one-to-one, so offsets in the translated text are valid in the original.
_TO_ASCII = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | {zero + digit: ord("0") + digit for zero in (0x660, 0x6F0, 0x966) for digit in range(10)}
    | dict.fromkeys((0x3000, 0xA0, 0x202F), ord(" "))
    | dict.fromkeys((0x2010, 0x2011, 0x2013, 0x2212, 0x30FC), ord("-"))
)
_NEEDS_TRANSLATION = (
    r"[\x{FF10}-\x{FF19}\x{FF20}\x{660}-\x{669}\x{6F0}-\x{6F9}\x{966}-\x{96F}]"
    r"|\d[\x{3000}\x{A0}\x{202F}\x{2010}\x{2011}\x{2013}\x{2212}\x{30FC}\x{FF0D}]\d"
)


def _is_card(number: str) -> bool:
    digits = [int(digit) for digit in number if digit.isdigit()]
    doubled = (sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
    return 13 <= len(digits) <= 19 and (sum(digits[::-2]) + sum(doubled)) % 10 == 0


def _is_iban(number: str) -> bool:
    compact = number.replace(" ", "")
    digits = "".join(str(int(character, 36)) for character in compact[4:] + compact[:4])
    return len(compact) >= 15 and int(digits) % 97 == 1


def _is_ssn(number: str) -> bool:
    area, group, serial = number.split("-")
    return area not in ("000", "666") and area < "900" and group != "00" and serial != "0000"


def _is_phone(number: str) -> bool:
    return 8 <= sum(map(str.isdigit, number)) <= 15


def _is_mailbox(address: str) -> bool:
    return not address.startswith("git@") and not address.endswith((".png", ".jpg", ".svg"))


def build_pii_detectors() -> list[Detector]:
    detectors = _build_ascii_detectors()

    def find_in_translation(text: str) -> Iterator[Match]:
        translated = text.translate(_TO_ASCII)
        for ascii_detector in detectors:
            yield from ascii_detector.find(translated)

    return [*detectors, Detector(_NEEDS_TRANSLATION, find_in_translation)]


def _build_ascii_detectors() -> list[Detector]:
    # Exclude digits after a dot or a dash, which are part of a decimal number or an id.
    edge = r"(?:^|[^\w.-])"
    return [
        build_pattern_detector(
            "email address",
            rf"((?:{_LOCAL_PART}){_AT_DOMAIN})\b",
            _is_mailbox,
            trigger=_AT_DOMAIN,
        ),
        build_pattern_detector(
            CARD_RULE,
            rf"{edge}([2-6]\d{{3}}(?:\d{{9,15}}|(?:[ -]\d{{4}}){{3}}|[ -]\d{{6}}[ -]\d{{4,5}}))\b",
            _is_card,
        ),
        build_pattern_detector(
            "iban",
            r"\b([A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: [A-Z0-9]{1,3})?))\b",
            _is_iban,
        ),
        build_pattern_detector(
            "social security number", rf"{edge}(\d{{3}}-\d\d-\d{{4}})\b", _is_ssn
        ),
        build_pattern_detector(
            "national insurance number", r"\b([A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D])\b"
        ),
        build_pattern_detector(
            PHONE_RULE,
            rf"{edge}(\+[1-9]\d*(?:[ .-]?\(\d+\))?(?:[ .-]?\d+){{1,5}}|(?:\(\d{{3}}\) ?"
            rf"|\d{{3}}[ .-])\d{{3}}[.-]\d{{4}}"
            r"|0\d{2,4} \d{3,4} ?\d{3,4})\b",
            _is_phone,
        ),
        build_pattern_detector(PHONE_RULE, rf"{edge}({'|'.join(_NATIONAL_PHONES)})\b"),
        # In a path or a query string, such a number is an id.
        build_pattern_detector(PHONE_RULE, rf"(?:^|[^\w./=#-])({_UNSEPARATED_PHONE})\b"),
    ]

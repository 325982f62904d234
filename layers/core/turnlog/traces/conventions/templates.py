"""Heuristics that distinguish a templated prompt from a user-written message."""

import re

from turnlog.traces.conventions.registry import TEMPLATE_PREFIXES

_EDGE_SCAN_CHARACTERS = 3000

_SOURCES_REGEX = (
    r"(?:(?:relevant|retrieved|additional|internal|reference|background)[ _])?"
    r"(?:context(?: information)?|documents?|docs|sources?|passages?|excerpts?|snippets?|chunks?"
    r"|search[ _]results?|knowledge(?:[ _]base)?|(?:chat|conversation)[ _]history|instructions"
    r"|kontext|contexto|contexte|上下文)"
)
_PERSON_REGEX = r"(?:the )?(?:user|customer|human|client)(?:'s)?"
_MESSAGE_NOUN_REGEX = r"(?:question|query|message|input|request)"
# Users do not label their messages in the third person.
_THIRD_PERSON = rf"{_PERSON_REGEX}[ _](?:{_MESSAGE_NOUN_REGEX}|asks|asked|says|said|wrote|writes)"
_QUESTION_LABEL = (
    rf"(?:{_THIRD_PERSON}|user|customer|human|question|query|follow[ -]up {_MESSAGE_NOUN_REGEX}"
    r"|frage|pregunta|pergunta|问题)"
)
_LINE_START_REGEX = r"^[#* \t]{0,8}"
_COLON_REGEX = r"\*{0,2} ?[:：]\*{0,2}"
# Users also label their details: an id, an address, or a name above an order number.
_DETAILS_REGEX = (
    r" *[^\s\d@]{0,64}[\d@][^\s?]{0,64}$"
    r"|[^\n?]{0,80}\n(?:order|account|e-?mail|phone|invoice)\b[^\n:]{0,12}:"
)
_REGEX_FLAGS = re.IGNORECASE | re.MULTILINE

_TEMPLATE_PATTERN = re.compile(
    "|".join(
        (
            rf"{_LINE_START_REGEX}{_SOURCES_REGEX}{_COLON_REGEX}[ \t]*\n",
            rf"^#{{1,4}} {_SOURCES_REGEX}[ \t]*\n",
            rf"</(?:{_SOURCES_REGEX}|question|{_THIRD_PERSON})>",
            rf"(?:\n{_LINE_START_REGEX}|[.!?] ){_QUESTION_LABEL}{_COLON_REGEX}(?!{_DETAILS_REGEX})",
            rf"\b{_THIRD_PERSON}{_COLON_REGEX}",
            rf"\A{_LINE_START_REGEX}{_QUESTION_LABEL}{_COLON_REGEX}(?s:.*)\n{_LINE_START_REGEX}(?:{_SOURCES_REGEX}|answer){_COLON_REGEX}",
            rf"\A{_LINE_START_REGEX}{_SOURCES_REGEX}{_COLON_REGEX}(?s:.*)\b{_QUESTION_LABEL}{_COLON_REGEX}",
            r"\b(?:use|using|given|(?:based|relying)(?: only| solely)? on|from) (?:only )?"
            r"(?:the (?:following|provided|given|retrieved) (?:pieces of )?(?:retrieved )?"
            r"(?:context|passages|excerpts|search results)"
            r"|(?:the|this|these) (?:context|sources|documents|passages)(?: below| above|:))",
            rf"\b(?:answer|(?:reply|respond) to|classify|rewrite|rephrase) "
            rf"{_PERSON_REGEX} {_MESSAGE_NOUN_REGEX}",
            r"\A\s*You are (?:an? (?:helpful|friendly|polite|expert)\b"
            r"|[^\n.]{0,60}(?:assistant|support (?:agent|bot)|agent for)\b)[^\n:]*[\n:]",
        )
    ),
    _REGEX_FLAGS,
)
_TAGGED_PATTERN = re.compile(rf"<({_QUESTION_LABEL})>([^<]+)</\1>", re.IGNORECASE)
_LABELLED_PATTERN = re.compile(
    rf"(?:{_LINE_START_REGEX}|(?<=[.!?] "
    rf"))(?:{_QUESTION_LABEL}{_COLON_REGEX}|(?<=# ){_QUESTION_LABEL}$)\s*(.+)",
    _REGEX_FLAGS,
)
_ANSWER_CUE_PATTERN = re.compile(
    rf"[\s#*]*(?:(?:helpful )?(?:answer|assistant|ai|response){_COLON_REGEX}\s*)?", _REGEX_FLAGS
)
_NEXT_SECTION_PATTERN = re.compile(
    rf"\s*{_LINE_START_REGEX}{_SOURCES_REGEX}{_COLON_REGEX}", _REGEX_FLAGS
)


def is_templated(text: str) -> bool:
    """Return True if `text` matches a template pattern.

    Only the ends of a long text are scanned.
    """
    if len(text) > 2 * _EDGE_SCAN_CHARACTERS:
        text = f"{text[:_EDGE_SCAN_CHARACTERS]}\n{text[-_EDGE_SCAN_CHARACTERS:]}"
    return text.startswith(TEMPLATE_PREFIXES) or bool(_TEMPLATE_PATTERN.search(text))


def extract_labelled_message(prompt: str) -> str | None:
    """Return the text that `prompt` labels as the user message, if its end is unambiguous."""
    if len(tagged := _TAGGED_PATTERN.findall(prompt)) == 1:
        return str(tagged[0][1]).strip()
    labels = list(_LABELLED_PATTERN.finditer(prompt))
    if not labels:
        return None
    last = labels[-1]
    is_last = _ANSWER_CUE_PATTERN.fullmatch(prompt, last.end())
    is_complete = is_last or (len(labels) == 1 and _NEXT_SECTION_PATTERN.match(prompt, last.end()))
    return last[1].strip() if is_complete else None

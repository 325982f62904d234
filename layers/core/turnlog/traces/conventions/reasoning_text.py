"""Removes the reasoning that a model writes inline in its answer."""

import re
from functools import cache

from turnlog.traces.conventions.registry import ANSWER_MARKERS, REASONING_PREFIXES

_TAG_NAMES = (
    r"(?:seed:)?think(?:ing)?|thoughts?|reasoning|reflection|scratchpad|inner_monologue"
    r"|chain_of_thought|(?:thought|thinking)_process|internal_(?:monologue|reasoning|thoughts?)"
)
# Code spans are matched first, so that an answer can quote a tag.
_CODE_REGEX = r"```.*?(?:```|\Z)|`[^`\n]*`"
_OPENING_TAG_REGEX = (
    rf"<(?:{_TAG_NAMES})>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel>thought"
)
_CLOSING_TAG_REGEX = rf"</(?:{_TAG_NAMES})>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<channel\|>"
_ANY_TAG_PATTERN = re.compile(f"{_OPENING_TAG_REGEX}|{_CLOSING_TAG_REGEX}", re.IGNORECASE)
_TAG_OR_CODE_PATTERN = re.compile(
    f"{_CODE_REGEX}|(?P<opens>{_OPENING_TAG_REGEX})|(?P<closes>{_CLOSING_TAG_REGEX})", re.I | re.S
)
_ANSWER_TAGS = "(?:final[_-]?)?(?:answer|response|reply|output)"
_WRAPPED_ANSWER_PATTERN = re.compile(
    rf"<({_ANSWER_TAGS})>(.*?)(?:</\1>)?", re.DOTALL | re.IGNORECASE
)
# These tags also occur in ordinary XML, so they mark reasoning only ahead of an answer.
_LEADING_ANALYSIS_PATTERN = re.compile(
    r"\s*<(analysis|rationale|plan|planning)>.*?</\1>\s*", re.DOTALL | re.IGNORECASE
)

_THOUGHT_LABELS = (
    "thoughts?|thinking|reasoning|scratchpad|chain[ -]of[ -]thought|(?:thought|thinking) process"
    "|(?:inner|internal) (?:monologue|reasoning|thoughts?)|思考(?:过程)?|推理(?:过程)?"
)
_ANALYSIS_LABELS = "analysis|rationale|plan|reflection|分析"
_ANSWER_LABELS = "(?:final )?(?:answer|response|reply)|(?:最终)?(?:答案|回答)"


def _build_label_pattern(labels: str) -> str:
    """Return a regex for `labels` as `Label:`, `**Label:**`, `**Label**:`, a heading or a bold
    line.
    """
    return (
        rf"[ \t]{{0,8}}(?:(?:#{{1,6}} )?(?:(?P<emphasis>[*_]{{1,3}})(?:{labels})"
        rf"(?:[:：](?P=emphasis)|(?P=emphasis)[:：]|[:：])|(?:{labels})(?: \d)?[:：])"
        rf"|(?:#{{1,6}} |\*\*)(?:{labels})(?:\*\*)?[ \t\r]*$)"
    )


# Compiled on first use to reduce start-up time, since most answers have no label.
@cache
def _compile_line_label(labels: str) -> re.Pattern[str]:
    return re.compile(f"^{_build_label_pattern(labels)}", re.IGNORECASE | re.MULTILINE)


@cache
def _compile_inline_answer_label() -> re.Pattern[str]:
    """Compile the pattern of a mid-line answer label.

    The label must be capitalized, since reasoning text can also contain "the answer: …".
    """
    labels = "(?:Final [Aa]|A)nswer|(?:FINAL )?ANSWER|(?:最终)?答案"
    return re.compile(r"(?<![A-Za-z])" + _build_label_pattern(labels))


_FIRST_WORD_PATTERN = re.compile(
    rf"[\s#*_]*(?:{_THOUGHT_LABELS}|{_ANALYSIS_LABELS}|{_ANSWER_LABELS}|question)", re.IGNORECASE
)
# OpenAI's open-weight models emit channel tokens, which some servers pass through unparsed.
_REASONING_PREFIXES = (
    *REASONING_PREFIXES,
    "<|channel|>analysis",
    "<|start|>assistant<|channel|>analysis",
)
_ANSWER_MARKERS = (*ANSWER_MARKERS, "<|channel|>final<|message|>")


def strip_inline_reasoning(text: str) -> str | None:
    """Return `text` without inline reasoning, or None if nothing remains."""
    if ("<" in text or "THINK]" in text or "◁" in text) and _ANY_TAG_PATTERN.search(text):
        text = _strip_tagged_reasoning(text)
    text = _strip_leading_analysis(text)
    for marker in _ANSWER_MARKERS:
        if marker in text:
            return text.rpartition(marker)[2].removesuffix("<|return|>").strip() or None
    if _FIRST_WORD_PATTERN.match(text) or "Final Answer" in text:
        text = _strip_labelled_reasoning(text)
    return None if not text or text.lstrip().startswith(_REASONING_PREFIXES) else text


def _strip_leading_analysis(text: str) -> str:
    """Return `text` without its leading `<analysis>` blocks, or unchanged if nothing follows
    them.
    """
    offset = 0
    while block := _LEADING_ANALYSIS_PATTERN.match(text, offset):
        offset = block.end()
    return _unwrap_answer(text[offset:].rstrip()) if 0 < offset < len(text) else text


def _unwrap_answer(text: str) -> str:
    return wrapped[2].strip() if (wrapped := _WRAPPED_ANSWER_PATTERN.fullmatch(text)) else text


def _strip_labelled_reasoning(text: str) -> str:
    """Return the answer section of `text` if it has a reasoning section, and otherwise `text`."""
    thought_label, analysis_label, answer_label, final_label = map(
        _compile_line_label, (_THOUGHT_LABELS, _ANALYSIS_LABELS, _ANSWER_LABELS, "final answer")
    )
    body = text.strip()
    thought = thought_label.search(body)
    opening = thought if thought and thought.start() == 0 else analysis_label.match(body)
    if opening:
        patterns = (final_label, answer_label, _compile_inline_answer_label())
        answer = next(
            filter(None, (pattern.search(body, opening.end()) for pattern in patterns)), None
        )
        if not answer:
            # "Analysis: …" or a heading can start a normal answer. "Thought: …" was truncated.
            return "" if opening is thought and re.search("[:：]", opening[0]) else text
    elif thought and "```" not in body[: thought.start()]:
        answer = final_label.search(body, thought.end()) or answer_label.match(body)
    else:
        return text
    if not answer:
        return text
    trailing = thought_label.search(body, answer.end())
    return body[answer.end() : trailing.start() if trailing else None].strip()


def _strip_tagged_reasoning(text: str) -> str:
    kept: list[str] = []
    start = offset = 0
    while match := _TAG_OR_CODE_PATTERN.search(text, offset):
        offset = match.end()
        if match["closes"]:
            # Some chat templates put the opening tag in the prompt.
            kept, start = [], offset
        elif match["opens"]:
            end = _find_reasoning_end(text, match)
            before = text[start : match.start()]
            if end is None and before.rpartition("\n")[2].strip():
                break  # a sentence that mentions the tag
            kept.append(before)
            start = offset = end or len(text)
    if not start:
        return text
    return _unwrap_answer("".join([*kept, text[start:]]).strip())


def _find_reasoning_end(text: str, opening: re.Match[str]) -> int | None:
    """Return the offset after the tag that closes `opening`, or None if `text` is truncated."""
    name = _get_tag_name(opening[0])
    for tag in _ANY_TAG_PATTERN.finditer(text, opening.end()):
        if _get_tag_name(tag[0]) == name and re.fullmatch(
            _CLOSING_TAG_REGEX, tag[0], re.IGNORECASE
        ):
            return tag.end()
    return None


def _get_tag_name(tag: str) -> str:
    return re.sub(r"begin|end|>thought|\W", "", tag.lower())

"""Strips Markdown markup so that a search phrase matches the rendered text.

A CommonMark parser is too slow for every payload of every turn. The patterns may remove too much,
but no match is lost, because callers also search the source text.
"""

import html
import re

# Every pattern starts with a literal character or a class, which `re` scans for quickly.
_LINK_PATTERN = re.compile(r"\[([^\[\]\n]{1,500})\]\((?:[^()\n]|\([^()\n]{0,200}\)){1,2000}+\)")
_LINE_PREFIX_PATTERN = re.compile(r"\n(?:[ \t]*+(?:>|(?:#{1,6}|[-+*]|\d{1,3}[.)])(?=[ \t])))++")
_TABLE_ROW_PATTERN = re.compile(r"\n[ \t]*+\|.*")
_LINE_BREAK_PATTERN = re.compile(r"<br ?/?>")
_INLINE_TAG_PATTERN = re.compile(r"</?(?:b|i|u|s|em|strong|code|mark|sub|sup)>")
_ESCAPE_PATTERN = re.compile(r"\\([!-/:-@\[-`{-~])")
_ENTITY_PATTERN = re.compile(r"&(?:[a-z]{2,8}|#\d{1,6}|#x[0-9a-fA-F]{1,5});")
# A run of delimiters, except inside a word, as in `order_id` and `2*3`.
_DELIMITER_RUN_PATTERN = re.compile(
    r"[*_`~](?:(?<![0-9A-Za-z*_`~].)[*_`~]*+|(?<![*_`~].)[*_`~]*+(?![0-9A-Za-z]))"
)
_QUOTED_PHRASE_PATTERN = re.compile(r"""["'“”‘’«»‹›„‚「『](.+)["'“”‘’«»‹›」』]""")


def strip_quotes(phrase: str) -> str:
    """Return `phrase` without the quotation marks that enclose all of it."""
    quoted = _QUOTED_PHRASE_PATTERN.fullmatch(phrase.strip())
    return (quoted and quoted[1].strip()) or phrase


def strip_markdown(source: str) -> str:
    """Return `source` without emphasis, code, link, list, heading, quote and table markup."""
    text = _LINK_PATTERN.sub(r"\1", source)
    text = _LINE_PREFIX_PATTERN.sub("\n", text)
    text = _TABLE_ROW_PATTERN.sub(lambda row: row[0].replace("|", " "), text)
    if "<" in text:
        text = _INLINE_TAG_PATTERN.sub("", _LINE_BREAK_PATTERN.sub(" ", text))
    text = _DELIMITER_RUN_PATTERN.sub("", _ESCAPE_PATTERN.sub(r"\1", text))
    return _ENTITY_PATTERN.sub(lambda entity: html.unescape(entity[0]), text)

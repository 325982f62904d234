"""Detects names and values with no `=` or `:` between them: markup, calls and directives."""

from collections.abc import Callable, Iterator

from turnlog.guardrails.engine.match import Match
from turnlog.guardrails.engine.regex import Detector, SearchPattern
from turnlog.guardrails.heuristics.key_names import NameClassifier, SecretKind
from turnlog.guardrails.heuristics.secret_parts import find_secret_parts
from turnlog.guardrails.heuristics.value_shapes import is_password_like, is_random_like

_QUOTED_REGEX = r"""(?:"([^"\n]+)"|'([^'\n]+)')"""
_ARGUMENT_REGEX = rf"""(?:{_QUOTED_REGEX}|([^\s"']*[^\s"';]))"""


def _is_credential_like(value: str) -> bool:
    last = value.rpartition(" ")[2]
    return is_password_like(last) or is_random_like(last) or (len(value) > 3 and value.isdigit())


def _is_fallback(value: str) -> bool:
    return _is_credential_like(value) or (len(value) >= 12 and " " not in value)


def build_pair_detectors(names: NameClassifier) -> list[Detector]:
    name = rf"([\w.-]*{names.stem}[\w.-]*)"

    def build_detector(source: str, check: Callable[[str], bool] = bool) -> Detector:
        search = SearchPattern(source)

        def find(text: str) -> Iterator[Match]:
            for _, (name_start, name_end), (start, end) in search.find_matches(text):
                kind = names.classify(text[name_start:name_end])
                if kind and (kind is SecretKind.TENANT or check(text[start:end])):
                    yield from (
                        part.shift(start) for part in find_secret_parts(kind, text[start:end])
                    )

        return Detector(source, find)

    return [
        # <password>…</password>
        build_detector(
            rf"<(?:\w+:)?{name}(?:\s[^<>]*[^<>/])?>\s*(?:<!\[CDATA\[(.*?)\]\]>|([^<]*[^<\s])\s*</)"
        ),
        # <add key="ApiKey" value="…"/>, <entry key="password">…</entry>, and a plist
        build_detector(
            rf"""\b(?i:name|key|id|type)=["']{name}["'][^<>]*?\s(?i:value|content)={_QUOTED_REGEX}"""
        ),
        build_detector(
            rf"""<(?:entry|property|param\w*|string|setting|prop|item)\s+(?:name"""
            rf"""|key)=["']{name}["']>([^<]+)</"""
        ),
        build_detector(rf"<(?i:key|name)>{name}</\w+>\s*<(?i:string|value)>([^<]+)</"),
        # A name line and a value line, as in a Kubernetes env list.
        build_detector(
            rf"""\b(?i:name|key)["']? ?[:=] ?["']?{name}["']?,?\s+"""
            rf"""["']?(?i:value)["']? ?[:=] ?{_ARGUMENT_REGEX}"""
        ),
        build_detector(rf"""\bvariable "{name}" \{{[^{{}}]*?\bdefault\s*=\s*{_QUOTED_REGEX}"""),
        build_detector(rf"""form-data; name="{name}"\r?\n\r?\n([^\r\n]+)"""),
        # Pydantic quotes the input of a field that fails validation.
        build_detector(rf"\n{name}\n  [^\n]*? input_value={_QUOTED_REGEX}"),
        # setHeader("X-Api-Key", "…"), define('DB_PASSWORD', '…')
        build_detector(
            rf"""[(\[{{]\s*b?["'#]+{name}["']\s*,\s*(?:default=)?b?{_QUOTED_REGEX}""",
            _is_credential_like,
        ),
        # env.TOKEN || "…", ${TOKEN:-…}, os.getenv("TOKEN", "…")
        build_detector(
            rf"""{name}["'\])]*\s*(?:\|\||\?\?|\bor\b)\s*{_QUOTED_REGEX}""", _is_fallback
        ),
        build_detector(rf"\$\{{{name}:[-=]?([^{{}}\s]+)\}}", _is_fallback),
        build_detector(
            rf"""(?:env|environ\.get)\(["']{name}["'], ?{_QUOTED_REGEX}""", _is_fallback
        ),
        # setPassword("…"), .apiKey("…")
        build_detector(rf"{name}\(\s*{_QUOTED_REGEX}\s*\)", _is_credential_like),
        build_detector(
            rf"(?:\b(?:ENV|ARG|SetEnv|setenv|setx|set|SET|proxy_set_header|add_header"
            rf"|fastcgi_param)|#define)(?: -\w+)? +(?:\S*[/:])?{name} +{_ARGUMENT_REGEX}",
            _is_credential_like,
        ),
        # A directive, or a row of a two-column table.
        build_detector(
            rf"""(?m:^|["'])[ \t|│]*{name}[ \t|│]+{_ARGUMENT_REGEX};?[ \t\r|│]*(?m:$|["'])""",
            _is_credential_like,
        ),
    ]

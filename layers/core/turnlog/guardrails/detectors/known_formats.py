"""Detects secrets by their position in a known format."""

from turnlog.guardrails.engine.regex import Detector, build_pattern_detector, join_alternatives
from turnlog.guardrails.heuristics.value_shapes import (
    is_literal_value,
    is_ordinary_word,
    is_password_like,
    is_random_like,
    is_varied,
)

_WHITESPACE_REGEX = r"(?:\s|\\+[nr])"
_LINE_START = r"""(?m:^|["'])[ \t]*"""
_LINE_END = r"""[ \t\r]*(?m:$|["'])"""
_URL_PART = r"[\w%.~+=-]"
_QUOTED_REGEX = r"""(?:'((?:[^'\n]|'')+)'|"([^"\n]+)")"""
_ARGUMENT_REGEX = rf"""(?:{_QUOTED_REGEX}|([^\s"';|&]+))"""
_ANY_QUOTED = r"""(?:'[^'\n]*'|"[^"\n]*"|[\w.]+)"""


def _is_bearer(value: str) -> bool:
    return is_random_like(value) or (len(value) >= 8 and is_password_like(value))


def _build_key_detectors() -> list[Detector]:
    armour = rf"(?:(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*{_WHITESPACE_REGEX}+)*"
    # The body is matched line by line because logs often truncate the key before its END line.
    body = rf"[A-Za-z0-9+/=]{{8,}}(?:(?:{_WHITESPACE_REGEX}|[\"'+,>#]|\\/)+[A-Za-z0-9+/=]{{20,}})*"
    last_line = rf"(?:(?:{_WHITESPACE_REGEX}+[A-Za-z0-9+/=]+){{1,2}})"
    label = "[A-Z0-9 ]*(?:PRIVATE|SECRET|Static)[A-Za-z0-9 ]*"
    begin = rf"-{{4,5}} ?BEGIN {label}-{{4,5}}(?:{_WHITESPACE_REGEX}|[\"'+,>#])*"
    return [
        build_pattern_detector(
            "private key",
            rf"{begin}{armour}(?:({body}{last_line}?){_WHITESPACE_REGEX}*-{{4}}|({body}))",
        ),
        build_pattern_detector(
            "private key",
            rf"((?:[A-Za-z0-9+/=]{{40,}}{_WHITESPACE_REGEX}+)+[A-Za-z0-9+/=]*)"
            rf"{_WHITESPACE_REGEX}*-----END [A-Z ]*PRIVATE KEY",
            is_literal_value,
            trigger="-----END [A-Z ]*PRIVATE KEY",
        ),
        build_pattern_detector(
            "private key", r"Private-Lines: \d+\s+((?:[A-Za-z0-9+/=]{20,}\s+)*[A-Za-z0-9+/=]{8,})"
        ),
        build_pattern_detector(
            "private key", r"\b(b3BlbnNzaC1rZXktdjE[A-Za-z0-9+/=]{20,}|[xyz]prv[1-9A-Za-z]{100,})"
        ),
        build_pattern_detector(
            "private key",
            r"\b(MII[A-Za-z0-9+/]{3}IBA(?:AKC|AKB|DANBgkq)[A-Za-z0-9+/=]{40,}"
            r"|MC4CAQAwBQYDK2V[\w+/]{40,})",
        ),
        build_pattern_detector(
            "password hash",
            r"(\$(?:2[abxy]?\$\d\d|apr1|[156y]|argon2(?:id|i|d)|scrypt|pbkdf2[\w-]*"
            r"|P)\$[\w./+=,$-]{16,}"
            r"|\{S?SHA\d*\}[A-Za-z0-9+/=]{20,}|pbkdf2[_:]sha\d+[$:][\w./+=$]{20,}"
            r"|SCRAM-SHA-256\$\d+:[\w+/=$:]{20,})",
        ),
    ]


def _build_url_detectors() -> list[Detector]:
    webhooks = (
        r"hooks\.slack\.com/(?:services|workflows|triggers|actions"
        r"|commands)/[A-Z0-9]+/[A-Z0-9]+/(?:\d+/)?",
        r"discord(?:app)?\.com/api/(?:v\d+/)?webhooks/\d+/",
        r"/IncomingWebhook/",
        r"hooks\.zapier\.com/hooks/catch/\d+/",
        r"maker\.ifttt\.com/(?:trigger/[\w-]+/(?:json/)?with/key|use)/",
        r"hook\.(?:\w+\.)?(?:make|integromat)\.com/",
        r"/open-apis/bot/v2/hook/",
        r"events\.pagerduty\.com/integration/",
        r"(?:hc-ping\.com|api\.netlify\.com/build_hooks|infura\.io/(?:ws/)?v3|alchemy\.com/v2)/",
        r"api\.vercel\.com/v1/integrations/deploy/\w+/",
    )
    return [
        build_pattern_detector(
            "url password", r"""://[^\s/:?#"'<>]*:([^\s/"<>]+)@[\w\[%$({/-]""", is_literal_value
        ),
        # An unescaped password. Digits followed by a slash are a port and a path instead.
        build_pattern_detector(
            "url password",
            r"""://[\w.%-]*:(\d*[^\s\d/"'<>@?#,;)\]][^\s"'<>@]*/[^\s"'<>@]*)@[\w-]+[.:/]""",
            is_literal_value,
        ),
        build_pattern_detector(
            "url password", r"://([\w%.~-]{16,}):?(?:x-oauth-basic)?@[\w-]", is_random_like
        ),
        build_pattern_detector(
            "url password",
            r"""\b[\w.-]+:([^\s"'/]+)@(?:tcp|unix)\(""",
            is_literal_value,
            trigger=r"@(?:tcp|unix)\(",
        ),
        build_pattern_detector(
            "url password",
            r"""(?i:jdbc:oracle:\w+:|\b(?:sqlplus|expdp|impdp|rman target|sqlldr) """
            r"""(?:-\w+ )*["']?)"""
            r"""\w+/([^\s@]+)""",
            is_literal_value,
        ),
        build_pattern_detector(
            "webhook url",
            rf"(?:{join_alternatives(webhooks)})({_URL_PART}{{5,}}(?:/[\w-]{{20,}})*)",
            is_literal_value,
        ),
        build_pattern_detector(
            "url token",
            r"(?i)/(?:webhooks?|hooks|reset[\w-]*|[\w-]*-reset|magic[\w-]*|tokens?)/([\w-]{24,})",
            lambda value: is_random_like(value) and value.count("-") != 4,
        ),
        build_pattern_detector(
            "url token", r"[?&#](?:code|appid|k)=([\w%./~=-]{16,})", is_random_like
        ),
    ]


def _build_protocol_detectors() -> list[Detector]:
    return [
        build_pattern_detector(
            "bearer token", r"(?i)\bbearer(?:,? +|%20)([\w.~+/=|:-]{7,}[\w=])", _is_bearer
        ),
        # A browser cannot set a WebSocket's headers, so it sends the token as a subprotocol.
        build_pattern_detector(
            "bearer token",
            r"(?:api-key|\.bearer(?:\.authorization\.k8s\.io)?)\.([\w-]{16,})",
            is_random_like,
        ),
        build_pattern_detector(
            "basic credentials", r"\bBasic +([A-Za-z0-9+/]{12,}={0,2})", is_varied
        ),
        build_pattern_detector(
            "basic credentials", r"\bAUTH (?:PLAIN|LOGIN|XOAUTH2) ([A-Za-z0-9+/=]{12,})", is_varied
        ),
        build_pattern_detector(
            "password",
            rf"(?:{_LINE_START}|> )(?:PASS|AUTH(?: \w+)?|\w+ LOGIN \S+) ([^\s\"']+){_LINE_END}",
            is_password_like,
        ),
        build_pattern_detector(
            "sql password",
            rf"(?i)\b(?:identified (?:with \S+ )?(?:by|as)(?: password)?\s+|password\s*\(\s*"
            rf"|password\s+N?"
            rf"|set password for \S+\s*=\s*){_QUOTED_REGEX}",
            lambda value: is_literal_value(value) and (" " not in value or value == value.strip()),
        ),
        build_pattern_detector(
            "sql password",
            r"""(?:IDENTIFIED BY|(?i:user \w+ identified by)) ([^\s;'"]+)""",
            lambda value: is_literal_value(value) and value.upper() not in ("PASSWORD", "RANDOM"),
        ),
    ]


def _build_file_detectors() -> list[Detector]:
    return [
        build_pattern_detector(
            "netrc password",
            r"\b(?:machine\s+\S+|default)\s+(?:login\s+\S+\s+)?"
            r"(?:account\s+\S+\s+)?password\s+([^\s\"']+)",
            lambda value: (
                is_literal_value(value) and not is_ordinary_word(value) and value != "policy"
            ),
        ),
        build_pattern_detector(
            "pgpass password",
            rf"""{_LINE_START}(?:[\w.-]+|\*):(?:\d{{4,5}}|\*):(?:[A-Za-z_][\w-]*|\*):"""
            rf"""(?:[A-Za-z_][\w.@-]*|\*):([^\s"']+)""",
            is_literal_value,
        ),
        build_pattern_detector(
            "config password",
            rf"{_LINE_START}(?:requirepass|masterauth|bindpw|rootpw|auth_pass|snmp-server community"
            rf"|(?:enable|username \S+(?: privilege \d+)?) (?:secret|password)"
            rf"(?: \d)?) +{_ARGUMENT_REGEX}",
            lambda value: is_literal_value(value) and not is_ordinary_word(value),
        ),
        build_pattern_detector(
            "aws token",
            r"""(?:AKIA|ASIA)[A-Z0-9]{16}[\s"',:;|/]+([A-Za-z0-9+/]{40})(?:[^\w+/]|$)""",
            is_varied,
        ),
        build_pattern_detector(
            "cookie", r"\t(?:TRUE|FALSE)\t\d+\t[\w.-]+\t([^\s\"]{8,})", is_literal_value
        ),
        build_pattern_detector(
            "cookie",
            r"\b[\w.-]+=([^\s;\"]{8,}); ?(?i:path=/|httponly|samesite=|max-age=)",
            is_literal_value,
            trigger="; ?(?i:path=/|httponly|samesite=|max-age=)",
        ),
        build_pattern_detector(
            "twilio token", r"\bAC[0-9a-f]{32}[\"']?[:,] ?[\"']?([0-9a-f]{32})\b"
        ),
    ]


def _build_code_detectors() -> list[Detector]:
    logins = (
        r"\w*(?:Basic|Digest|Ntlm|Plain)Auth\w*|basic_?auth|\w*Credentials?|PasswordAuthentication"
        r"|login|auth|authenticate|sign_?[iI]n\w*|auth\.basic|Credentials\.(?:basic|create)"
    )
    return [
        build_pattern_detector(
            "password in code",
            rf"\b(?:{logins})\(\s*{_ANY_QUOTED}\s*,\s*{_QUOTED_REGEX}",
            is_literal_value,
        ),
        build_pattern_detector(
            "password in code",
            rf"\b(?:getConnection|mysqli?_connect|new mysqli|new PDO|FTP)\(\s*{_ANY_QUOTED}\s*,"
            rf"\s*{_ANY_QUOTED}\s*,\s*{_QUOTED_REGEX}",
            is_literal_value,
        ),
        build_pattern_detector(
            "password in code",
            rf"\bjwt\.(?:sign|verify|encode|decode)\([^\n()]*?[\w}}],\s*{_QUOTED_REGEX}",
            is_literal_value,
        ),
        build_pattern_detector(
            "password in code",
            r"""(?i)pass(?:word|wd)?["'\]]+\)+\.(?:send_?keys|fill|type)\(""" + _QUOTED_REGEX,
            is_literal_value,
        ),
        build_pattern_detector(
            "password in code",
            r"\b(?:Fernet|hmac\.new|AES\.new|SecretKeySpec|from_key|createHmac\(.\w+.,)[( ]b?"
            + _QUOTED_REGEX,
            is_random_like,
        ),
        build_pattern_detector(
            "command argument",
            r"""\s-pass(?:in|out|word)?["', ]+pass:([^\s"']+)""",
            is_literal_value,
        ),
        build_pattern_detector(
            "command argument",
            rf"ConvertTo-SecureString\s+(?:-String\s+)?{_QUOTED_REGEX}",
            is_literal_value,
        ),
        build_pattern_detector(
            "command argument",
            r"""\becho\s+["']?[\w.-]+:([^\s"']+)["']?\s*\|\s*(?:sudo )?(?:chpasswd|base64)""",
            is_literal_value,
        ),
        build_pattern_detector(
            "command argument",
            rf"\b(?:echo|printf)\s+(?:-n\s+)?{_ARGUMENT_REGEX}\s*\|[^\n|]*?"
            r"(?:sudo -S|-(?:password|with-token|passphrase)(?:-stdin|-fd)?\b|passwd |secrets? "
            r"(?:create|put|set))",
            is_literal_value,
        ),
        build_pattern_detector(
            "command argument",
            r"\b(?:(?:htpasswd|mosquitto_passwd) -\w*b\w* (?:-\w+ )*\S+|rabbitmqctl (?:add_user"
            r"|change_password)"
            rf"|net user) [\w.@-]+ {_ARGUMENT_REGEX}",
            lambda value: is_literal_value(value) and not value.startswith("/"),
        ),
        build_pattern_detector(
            "command argument",
            rf"\b(?:(?:vault|wandb) login|operator unseal|(?:add-)?authtoken|with-token <<<"
            rf"|wpa_passphrase \S+) {_ARGUMENT_REGEX}",
            is_password_like,
        ),
        build_pattern_detector(
            "command argument",
            r"""(?i)\bnet use [^\n]*?/user:\S+ ([^\s"/]\S*)|\s/(?:p|pass|password):([^\s"]+)""",
            is_password_like,
        ),
        build_pattern_detector(
            "command argument",
            r"""\bsecret generic [^\n]*?--from-literal[= ]["']?[\w.-]+=["']?([^\s"']+)""",
            is_password_like,
        ),
    ]


def build_format_detectors() -> list[Detector]:
    return [
        *_build_key_detectors(),
        *_build_url_detectors(),
        *_build_protocol_detectors(),
        *_build_file_detectors(),
        *_build_code_detectors(),
    ]

"""Classifies a value as random, password-like or a placeholder."""

from itertools import pairwise

from turnlog.guardrails.engine.match import MARK_PREFIX
from turnlog.guardrails.engine.regex import AnchoredPattern


def to_word_tuple(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def to_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Words that a field contains instead of a secret: a type, a state or its own name.
_PLACEHOLDER_WORDS = to_word_set("""
    true false null none nil undefined nan yes no on off n/a na empty unset set blank optional
    string str text int integer number bool boolean object array bytes any varchar secretstr
    required missing invalid valid expired revoked incorrect wrong correct unknown hidden masked
    redacted filtered removed omitted scrubbed enabled disabled present absent provided configured
    bearer basic digest oauth oauth2 include omit same-origin todo tbd placeholder ok failed
    error changed updated unchanged reset rotated accepted rejected denied pending auto default
    found short long weak
""")

# Words that follow "password" in prose, and are not passwords.
_ORDINARY_WORDS = to_word_set("""
    a an the this that these those it its is are was were be been being not must should can cannot
    could will would may might has have had do does did and or but if when then than for from with
    without to of in at by as your my our their his her you we they i he she please see use open
    click go enter choose select type try ask check contact call send get make keep never always
    too very still also now just only no new old same different long short weak strong secure safe
    insecure unsafe private public secret simple easy hard complex unique sensitive case temporary
    fine good bad right lost gone stolen forgotten broken known shown sent kept given written
    here there below above what which where how why who one some all more less least minimum maximum
    necessary mandatory important confidential active inactive available unavailable due ready
    successful unsuccessful correct okay sufficient random something anything nothing out up
    await lambda function return require import self new typeof stdin prompt env file
""")

# Redacting every occurrence of these would corrupt a trace's structure and protect no secret.
_COMMON_IN_TRACES = to_word_set("""
    password passwd pass secret token admin root user username test testing demo guest example
    sample postgres mysql redis mongo rabbitmq localhost local assistant system tool tools human
    model agent chain function content message messages input output value name role data result
    status query search stop json http https openai anthropic ollama chat retriever prompt dummy
    login server client service production staging development access account key apikey
""")

_REFERENCE_PATTERN = AnchoredPattern(
    r"""(?xs)
      \$[A-Z_][A-Z0-9_]*+ | \$[a-z_]++ | \$[a-z]++(?:[A-Z][a-z]++)++ | \$\d | \$env:\w++
    | [$\#%]?\{\{.* | [$\#]\{.* | \$\(.* | `.*` | \{[a-zA-Z_][a-zA-Z_.\[\]'"()]*+\} | \{\d?\}
    | %[A-Za-z_]++% | %(?:\(\w++\))?[sdvr] | <[^<>]*+> | \[[A-Za-z _-]++\] | <%.* | :[a-z_]++
    | \([a-z ]++\) | __[A-Z_]++__ | .{0,40}\{[a-z_][a-z_.]{3,40}+\}.{0,80}
    | (?:[A-Z][A-Z0-9]*+_)++(?:KEY|TOKEN|SECRET|PASSWORD|AUTH|PROVIDED|GIVEN|SET)
    | (?:arn:aws[\w-]*+:|op://|vault:|ssm:|env:|file:|ref\+|projects/[\w-]++/secrets/).*
    | (?:[~^<>=]{1,2}\d{1,3}(?:\.\d{1,3})?|\d{1,3}\.\d{1,3})\.[\dx]{1,3}  # a package's version
    | @Microsoft\.KeyVault.* | !(?:Ref|Sub|GetAtt|ImportValue|vault|secret|env)\b.*
    | (?:os\.(?:environ|getenv)|process\.env|import\.meta\.env|System\.getenv|ENV\[).*
    | (?:~|\.\.?|/(?:run|etc|var|home|tmp|opt|usr|mnt|root|app|srv|Users|secrets|path))/[\w./-]*+
    | [\w./-]{1,200}\.(?:pem|key|json|txt|p12|pfx|crt|env)
    """
)
_PLACEHOLDER_PATTERN = AnchoredPattern(
    r"""(?xi)
      ^\W{0,3}$ | ^[\s*•●\#._?-]++$ | \*{4} | \*{3}$ | ^\*{3} | •{3} | …
    | ^[\w-]{0,16}\.\.\.\w{0,6}$
    | ^(?:[a-z0-9]{1,8}[-_.]){0,3}x{4}[x-]*+$
    | ^(?:[a-z]{2,6}[-_]){0,2}(?:your|insert|replace|enter|paste|put)[-_ ][a-z_ -]++$
    | ^your[a-z]*(?:key|token|password|secret)(?:here)?$ | [-_ ](?:here|placeholder)$
    """
)
# Unlike `<your-key>` or `<Base64Key>`, it has mixed case and a symbol or three digits.
_BRACKETED_PASSWORD_PATTERN = AnchoredPattern(
    r"[<{](?=[^a-z]*+[a-z])(?=[^A-Z]*+[A-Z])(?=(?:\D*+\d){3}|.*[!@#$%^&*])"
    r"""[^\s<>{}()_:/."'-]{8,64}+[>}]"""
)
_MESSAGE_PATTERN = AnchoredPattern(
    r"(?i)\b(?:required|must|should|invalid|incorrect|missing|expired|please|cannot|enter|"
    r"too (?:short|long|weak|common)|not (?:set|found|provided|valid|match|be|configured)|"
    r"at least|(?:the|your|user's|a|an) (?:\w+ )?(?:password|token|key|secret))\b"
)
_CAMEL_CASE_PATTERN = AnchoredPattern(r"[a-z]*+(?:(?:API|URL|HTTP|AWS)?[A-Z][a-z]{2,}+)++")
_TIMESTAMP_PATTERN = AnchoredPattern(r"\d{4}-\d\d-\d\dT[\d:.+-]++Z?")
_OPAQUE_PATTERN = AnchoredPattern(r"[\w+/=.~%:|!*$-]++")
_RECORD_NUMBER_PATTERN = AnchoredPattern(
    r"[A-Z]{1,5}-\d++|v?[\d.:/T-]++Z?|\d++-?[a-z-]++|[\w.+-]++@[\w-]++\.[a-z.]++"
)


def is_bracketed_password(value: str) -> bool:
    """Return whether `value` is a password in the brackets that placeholders also use."""
    return (
        value.startswith(("<", "{")) and _BRACKETED_PASSWORD_PATTERN.re.fullmatch(value) is not None
    )


def is_placeholder(value: str) -> bool:
    """Return whether `value` only references, describes or masks a secret."""
    value = value.strip()
    if is_bracketed_password(value):
        return False
    return (
        value.lower().removeprefix("not ").removeprefix("too ").rstrip(".") in _PLACEHOLDER_WORDS
        or MARK_PREFIX in value
        or _REFERENCE_PATTERN.re.fullmatch(value) is not None
        or (len(value) < 200 and _PLACEHOLDER_PATTERN.re.search(value) is not None)
        or (
            value.count(" ") > 1
            and len(value) < 300
            and _MESSAGE_PATTERN.re.search(value) is not None
        )
    )


def is_literal_value(value: str) -> bool:
    return not is_placeholder(value)


def is_ordinary_word(value: str) -> bool:
    word = value.lower()
    return word in _ORDINARY_WORDS or word in _PLACEHOLDER_WORDS


def is_trivial(value: str) -> bool:
    """Return whether `value` is too short or too common to search for elsewhere."""
    return len(value) < 4 or is_ordinary_word(value) or value.lower() in _COMMON_IN_TRACES


def is_varied(value: str) -> bool:
    """Return whether `value` alternates character classes more often than identifiers do."""
    sample = value[:200]
    if _CAMEL_CASE_PATTERN.re.fullmatch(sample):
        return False
    changes = sum(
        (left.isdigit() != right.isdigit()) or (left.islower() and right.isupper())
        for left, right in pairwise(sample)
        if left.isalnum() and right.isalnum()
    )
    return changes >= 2 and changes * 7 >= len(sample)


def is_random_like(value: str) -> bool:
    return (
        len(value) >= 16
        and _OPAQUE_PATTERN.re.fullmatch(value) is not None
        and "://" not in value
        and _TIMESTAMP_PATTERN.re.fullmatch(value) is None
        and is_varied(value)
        and is_literal_value(value)
    )


def is_password_like(value: str) -> bool:
    """Return whether `value` resembles a password rather than a word, number or address."""
    if (
        len(value) < 6
        or "://" in value
        or is_placeholder(value)
        or _RECORD_NUMBER_PATTERN.re.fullmatch(value)
    ):
        return False
    has_mixture = any(character.isdigit() or character in "!@#$%^&*+~=?" for character in value)
    has_letters = sum(map(str.isalpha, value[:200])) >= 2
    return has_letters and " " not in value and (has_mixture or is_varied(value))

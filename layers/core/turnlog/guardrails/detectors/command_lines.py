"""Detects credentials passed as arguments, on a command line or in a list."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto

from turnlog.guardrails.engine.match import Match
from turnlog.guardrails.engine.regex import (
    AnchoredPattern,
    Detector,
    Offsets,
    SearchPattern,
    join_alternatives,
)
from turnlog.guardrails.heuristics.key_names import NameClassifier, SecretKind
from turnlog.guardrails.heuristics.secret_parts import find_secret_parts
from turnlog.guardrails.heuristics.value_shapes import is_literal_value, is_ordinary_word

RULE_NAME = "command argument"


class ArgumentType(Enum):
    PASSWORD = auto()  # -p secret, or -psecret
    ATTACHED = auto()  # -psecret only: the next word is a separate argument
    LOGIN = auto()  # user:secret, or user%secret
    COOKIES = auto()


def _map_password_flags(flags: str) -> dict[str, ArgumentType]:
    return dict.fromkeys(flags.split(), ArgumentType.PASSWORD)


def _map_login_flags(flags: str) -> dict[str, ArgumentType]:
    return dict.fromkeys(flags.split(), ArgumentType.LOGIN)


# By program or subcommand, the flags whose value is a secret although the flag name is generic.
_FLAGS_BY_PROGRAMS = {
    "mysql mysqldump mysqladmin mysqlimport mysqlsh mysqlcheck "
    "mariadb mariadb-dump 7z 7za rar unrar": {"-p": ArgumentType.ATTACHED},
    "sshpass login mongo mongosh mongodump mongorestore mongoexport mongoimport cqlsh cypher-shell "
    "rabbitmqadmin useradd usermod xfreerdp rdesktop evil-winrm twine": _map_password_flags("-p"),
    "redis-cli valkey-cli keydb-cli redis-benchmark": _map_password_flags("-a"),
    "sqlcmd bcp osql isql zip unzip mosquitto_pub mosquitto_sub ipmitool": _map_password_flags(
        "-P"
    ),
    "ldapsearch ldapadd ldapmodify ldapdelete ldapwhoami ldappasswd": _map_password_flags("-w"),
    "ssh-keygen": _map_password_flags("-N -P"),
    "openssl": _map_password_flags("-k -K -hmac"),
    "snmpwalk snmpget snmpset": _map_password_flags("-c -A -X"),
    "add-generic-password unlock-keychain": _map_password_flags("-w -p"),
    "nuget": _map_password_flags("-k"),
    "secret secrets": _map_password_flags("--value --body -b"),
    "put-parameter": _map_password_flags("--value"),
    "curl": _map_login_flags("-u -U -su -sSu --user --proxy-user") | {"-b": ArgumentType.COOKIES},
    "httpie http https xh": _map_login_flags("-a"),
    "smbclient rpcclient lftp": _map_login_flags("-U -u --user"),
    "etcdctl": _map_login_flags("--user"),
}
_FLAGS_BY_PROGRAM = {
    name: flags for names, flags in _FLAGS_BY_PROGRAMS.items() for name in names.split()
}
_PROGRAM_REGEX = join_alternatives(_FLAGS_BY_PROGRAM)
_SHELL_WORD_PATTERN = AnchoredPattern(
    r"""(?x)(?:[ \t]|\\\r?\n)*+
    (?: "((?:[^"\\\n]|\\.)*+)"(?!\w) | '([^'\n]*+)'(?!\w)
    | ((?:(?<=[=\w])'[^'\n]{1,200}+'|(?<=[=\w])"[^"\n]{1,200}+"|\\[^nr\n]|[^\s\\])++) )"""
)
_FLAG_PATTERN = AnchoredPattern(r"(?:--?|/)([A-Za-z][\w.-]*+)(?:[=:]|$)")
_LOGIN_PATTERN = AnchoredPattern(r"[^:%,]*+[:%,]")
_COMMAND_SEPARATORS = frozenset({"|", "||", "&&", ";", "&"})


def build_argument_trigger(names: NameClassifier) -> str:
    """Return a pattern that matches a command line, or an argument list as text."""
    return (
        rf"""\b(?:{_PROGRAM_REGEX})(?:\.exe)?["',]*(?:\s(?:.|\n\s|\\\r?\n)*?)?[\s"']-+[a-zA-Z]"""
        rf"""|(?:^|[\s"'])--?[\w-]*{names.stem}[\w-]*["',]*[ \t\n]"""
    )


def find_secret_arguments(
    arguments: Sequence[str], names: NameClassifier
) -> Iterator[tuple[int, Match]]:
    """Yield (index, match) for each secret in `arguments`."""
    flags: dict[str, ArgumentType] = {}
    for index, word in enumerate(arguments):
        following = arguments[index + 1] if index + 1 < len(arguments) else "-"
        if not word.startswith("-"):
            program = word.rpartition("/")[2].removesuffix(".exe")
            if word in _COMMAND_SEPARATORS or program in ("ssh", "scp", "sftp", "rsync"):
                flags = {}
            elif program in _FLAGS_BY_PROGRAM:
                flags = (
                    _FLAGS_BY_PROGRAM[program]
                    if program.startswith(("mysql", "maria"))
                    else flags | _FLAGS_BY_PROGRAM[program]
                )
        elif argument_type := flags.get(word):
            if argument_type is not ArgumentType.ATTACHED and not following.startswith("-"):
                yield from (
                    (index + 1, match) for match in _find_in_argument(argument_type, following, 0)
                )
        elif argument_type := flags.get(word[:2]) or flags.get(word.partition("=")[0]):
            start = word.index("=") + 1 if word.startswith("--") else 2
            if not (
                word[1:].isalpha() and word.islower() and argument_type is ArgumentType.PASSWORD
            ):
                yield from (
                    (index, match) for match in _find_in_argument(argument_type, word, start)
                )
        elif "=" not in word and _FLAG_PATTERN.re.match(word) and not following.startswith("-"):
            kind = names.classify(word)
            if (
                kind
                and not word.startswith(("--no-", "--ask-", "--with-"))
                and _is_value(word, following)
            ):
                yield from ((index + 1, match) for match in find_secret_parts(kind, following))


def _is_value(flag: str, word: str) -> bool:
    if (
        word in _COMMAND_SEPARATORS
        or is_ordinary_word(word)
        or word.removesuffix("s") in ("flag", "option", "argument")
    ):
        return False
    # The value of these flags is a secret's name or location, not the secret.
    refers = flag in ("--secret", "--secret-id", "--secrets") and not any(map(str.isupper, word))
    return not (refers and not word.isalnum()) and not word.startswith(("pass:", "<", ">"))


def _find_in_argument(argument_type: ArgumentType, word: str, start: int) -> Iterator[Match]:
    end = len(word)
    if end - start > 2 and word[start] in "'\"" and word[-1] == word[start]:
        start, end = start + 1, end - 1
    if argument_type is ArgumentType.COOKIES:
        yield from (
            match.shift(start) for match in find_secret_parts(SecretKind.COOKIE, word[start:end])
        )
        return
    if argument_type is ArgumentType.LOGIN:
        login = _LOGIN_PATTERN.re.match(word, start, end)
        if not login:
            return
        # An API key is often sent as the user name, with no password.
        if login.end() == end:
            yield from (
                match.shift(start) for match in find_secret_parts(SecretKind.MAYBE, login[0][:-1])
            )
        start = login.end()
    if is_literal_value(word[start:end]):
        yield Match(start, end, RULE_NAME)


def build_command_line_detector(names: NameClassifier) -> Detector:
    search = SearchPattern(
        rf"""\b((?:{_PROGRAM_REGEX})(?:\.exe)?)\s|(?:^|[\s"'])(--?[\w-]*{names.stem})"""
    )

    def find(text: str, nested: bool = False) -> Iterator[Match]:
        read_until = 0
        for _, (start, _) in search.find_matches(text):
            if start < read_until:
                continue
            spans = list(_split_shell_words(text, start))
            read_until = spans[-1][1] if spans else start
            arguments = [text[first:last] for first, last in spans]
            for index, match in find_secret_arguments(arguments, names):
                yield match.shift(spans[index][0])
            for (first, _), word in zip(spans, arguments, strict=True):
                if " -" in word and not nested:  # sh -c "mysql -p..."
                    yield from (match.shift(first) for match in find(word, nested=True))

    return Detector(build_argument_trigger(names), find)


def _split_shell_words(text: str, position: int) -> Iterator[Offsets]:
    """Yield the offsets of the unquoted words from `position` to the end of the line."""
    while word := _SHELL_WORD_PATTERN.re.match(text, position):
        start, end = word.span(word.lastindex or 0)
        if word.lastindex == 3:
            bare = word[3].rstrip(";,`") or word[3]
            if bare[-1] in "'\"" and bare.count(bare[-1]) == 1:
                bare = bare[:-1]  # The quote that closes the whole command.
            end = start + len(bare)
        yield start, end
        position = word.end()

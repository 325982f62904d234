"""Classifies the name of a field, header, variable or flag by the secret that it implies."""

import re
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache

from turnlog.guardrails.engine.regex import AnchoredPattern, join_alternatives
from turnlog.guardrails.heuristics.value_shapes import to_word_set, to_word_tuple


class SecretKind(Enum):
    """Which values a name marks as secret. Each member's value is its rule name."""

    PASSWORD = "password"  # any value
    TOKEN = "secret name"  # any value of some length
    PIN = "pin"  # digits
    MAYBE = "random value"  # only a value that looks random
    SESSION = "session token"  # a random value that is not in the format of an id
    GROUP = "credentials"  # a value that looks like a password, or a container of them
    AUTHORIZATION = "authorization header"
    COOKIE = "cookie"
    STORE = "secret store"  # every nested value, regardless of its name
    PERSONAL = "personal data"
    TENANT = "tenant key"
    ALLOWED = "allowed"


# Every classified name contains one of these stems, so a search needs to match only them.
_STRONG_STEMS = to_word_tuple(r"""
    pass pwd pw\b psw secret cred cookie authoriz psk mnemonic phrase pin\b pin_?code otp cvv cvc
    kennwort contrase senha wachtwoord has[lł]o l[oö]senord salasana [sş]ifre parola heslo
    пароль 密码 密碼 パスワード 비밀번호 clave mdp _answer
    (?:recovery|backup|security|verification|mfa|2fa|access)[_\x20-]?code
""")
_WEAK_STEMS = to_word_tuple(r"""
    token key auth sig\b signature sess sid\b jwt bearer pat\b seed salt pepper hmac
    sas\b assertion verifier saml csrf xsrf licen[cs]e honeycomb ticket device_?code
    密钥 令牌 токен ключ
""")
_PERSONAL_STEMS = to_word_tuple(
    "phone mobile ssn social birth dob address name card iban account tax national mail"
)

_PASSWORD_ENDINGS = to_word_tuple("""
    password passwords passwd passphrase passcode passwort kennwort contraseña contrasena senha
    wachtwoord motdepasse hasło haslo lösenord salasana şifre sifre parola heslo пароль 密码 密碼
    パスワード 비밀번호 mnemonic seedphrase recoveryphrase secretphrase securityanswer secretanswer
    requirepass masterauth sshpass storepass keypass dbpass dbpwd userpwd bindpw rootpw
""")
_PASSWORD_WORDS = to_word_set("pass pwd pw psw pswd psk secret mdp clave")
_TOKEN_ENDINGS = to_word_tuple("""
    honeycombteam
    apikey apikeys accesskey secretkey privatekey privkey authkey appkey masterkey signingkey
    encryptionkey accountkey licensekey licencekey sharedkey subscriptionkey sessionkey
    clientsecret apisecret appsecret accesstoken authtoken apitoken refreshtoken secretstring
    secretbinary secretkeybase codeverifier clientassertion samlresponse recoverycode
    recoverycodes backupcode backupcodes devicecode clientkey applicationkey consumerkey hmackey
    adminkey servicekey rolekey functionskey unsealkey unsealkeys decryptionkey aeskey jwtkey
    webhookkey otpseed mfaseed 2faseed sessid jsessionid connectsid 密钥 令牌 токен
""")
_PIN_ENDINGS = (
    "pincode",
    "otpcode",
    "securitycode",
    "verificationcode",
    "mfacode",
    "2facode",
    "accesscode",
)
_PIN_WORDS = to_word_set("pin otp totp cvv cvv2 cvc")
_MAYBE_WORDS = to_word_set(
    "key keys tokens jwt bearer pat seed salt pepper hmac sas sig assertion csrf xsrf license ключ"
)
_GROUP_WORDS = to_word_set("secrets credential credentials cred creds auth authentication")
_PERSONAL_ENDINGS = to_word_tuple("""
    phone phonenumber mobile mobilenumber ssn socialsecuritynumber dateofbirth birthdate
    birthday streetaddress homeaddress shippingaddress billingaddress firstname lastname
    fullname surname givenname familyname cardnumber iban accountnumber taxid nationalid
    passportnumber email
""")

# Qualifiers that make a following "token", "key" or "pass" non-secret.
_NON_SECRET_QUALIFIERS = {
    "token": to_word_set("""page next prev previous continuation pagination paging cursor sync delta
        idempotency request client start starting stop end eos bos pad unk sep cls mask special
        first last per max min num input output prompt completion total cancellation cancel change
        resume forward backward lock fencing design color unexpected invalid current count
        sampled"""),
    "key": to_word_set("""primary foreign partition sort range hash idempotency cache object s3
        public pub
        publishable row lookup unique dedup deduplication routing shard group map dict index file
        storage blob item record message project issue translation i18n start evaluated host site
        metadata attribute partial composite business correlation doc document entity kms flag
        resource state task run thread node parent tag config field lock queue ssh websocket"""),
    "pass": to_word_set("""boarding first second third single multi forward backward render season
        day
        guest bus mountain test tests all did proxy fastcgi uwsgi compiler one two high low by"""),
    "secret": to_word_set("existing pull tls top"),
}
_SINGULAR_BY_PLURAL = {"tokens": "token", "keys": "key", "secrets": "secret"}
# Words that mark the value as a predicate about a secret, as in `has_password`.
_PREDICATE_WORDS = to_word_set(
    "has is use uses require requires need needs show hide allow enable num n max min"
)
# Suffix words that only specify a secret's encoding or version.
_FORMAT_WORDS = to_word_set("""value val b64 base64 hex raw plain plaintext text str string data
    pem json header
    hash hashed digest enc encrypted encoded old new confirm confirmation again repeat current prod
    production live dev staging test primary secondary v content material bytes""")
# Suffix words that mark the value as metadata about a secret.
DESCRIPTOR_WORDS = to_word_set("""id ids name names type types kind url uri endpoint host hostname
    port
    path
    filename dir arn ref reference version count length len size limit usage used details at time
    date timestamp expiry expires expiration ttl age policy method mode scheme format algorithm alg
    provider source status state scope scopes region user username login email account owner label
    title description hint prefix suffix fingerprint thumbprint checksum sha sha256 etag field env
    var variable location pattern regex required enabled domain issuer audience role tenant project
    error message reason samesite enum examples in by uuid guid hash identifier sid alias number
    namespace key class strength prompt help placeholder strategy schema logprobs cost
    file address symbol contract mint balance amount price""")

_WORD_PATTERN = AnchoredPattern(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_MAX_NAME_LENGTH = 120


def split_name(name: str) -> list[str]:
    return [word.lower() for word in _WORD_PATTERN.re.findall(name[-_MAX_NAME_LENGTH:])]


class NameClassifier:
    """Classifies names under one tenant's rules."""

    def __init__(self, keys: Iterable[str], allowed: Iterable[str], *, personal: bool) -> None:
        self._keys = {"".join(split_name(key)) for key in keys} - {""}
        self._allowed = {
            "".join(split_name(name)) for name in allowed if len(name) <= _MAX_NAME_LENGTH
        }
        self._allowed.discard("")
        self._personal = personal
        self._cached_kind = lru_cache(maxsize=8192)(self._compute_kind)
        spelled = ["[_. -]?".join(map(re.escape, key)) for key in sorted(self._keys)]
        strong = [*_STRONG_STEMS, *spelled, *(_PERSONAL_STEMS if personal else ())]
        self.strong_stem = f"(?i:{join_alternatives(strong)})"
        self.weak_stem = f"(?i:{join_alternatives(_WEAK_STEMS)})"
        self.stem = f"(?i:{join_alternatives([*strong, *_WEAK_STEMS])})"

    def classify(self, name: str) -> SecretKind | None:
        return self._cached_kind(name[-_MAX_NAME_LENGTH:])

    def _compute_kind(self, name: str) -> SecretKind | None:
        if self._allowed & {"".join(split_name(part)) for part in (name, name.rpartition(".")[2])}:
            return SecretKind.ALLOWED
        parts = split_name(name)
        unnumbered = [word for word in parts if not word.isdigit()]
        if self._keys and not self._keys.isdisjoint(
            _list_suffixes(parts) + _list_suffixes(unnumbered)
        ):
            return SecretKind.TENANT
        if self._personal and "".join(unnumbered).endswith(_PERSONAL_ENDINGS):
            return SecretKind.PERSONAL
        if name in ("PWD", "OLDPWD"):
            return SecretKind.GROUP  # The working directory in a shell, and a password in ODBC.
        if name == "Sid":
            return None  # The label of a statement in an IAM policy.
        while parts:
            if kind := _classify_suffix(parts):
                return kind
            if parts[-1] not in _FORMAT_WORDS and not parts[-1].isdigit():
                break
            parts.pop()
        return _classify_infix(parts)


def _list_suffixes(parts: list[str]) -> list[str]:
    return ["".join(parts[start:]) for start in range(len(parts))]


def _classify_suffix(parts: list[str]) -> SecretKind | None:
    last, joined = parts[-1], "".join(parts)
    before = parts[-2] if len(parts) > 1 else ""
    if before in _PREDICATE_WORDS or before in _NON_SECRET_QUALIFIERS.get(
        _SINGULAR_BY_PLURAL.get(last, last), ()
    ):
        return None
    if joined.endswith(_TOKEN_ENDINGS):
        return SecretKind.TOKEN
    if joined.endswith(_PASSWORD_ENDINGS) or last in _PASSWORD_WORDS or last.endswith("secret"):
        return SecretKind.PASSWORD
    if last == "authorization":
        return SecretKind.AUTHORIZATION
    if last in ("cookie", "cookies"):
        return SecretKind.COOKIE
    if last.endswith("token") and not last.endswith(("pagetoken", "nexttoken")):
        return SecretKind.TOKEN
    if last in ("session", "sess", "sid", "sessionid"):
        return SecretKind.SESSION
    if last in _PIN_WORDS or joined.endswith(_PIN_ENDINGS):
        return SecretKind.PIN
    if last in _GROUP_WORDS or joined.endswith(("secretid", "authcode", "authorizationcode")):
        return SecretKind.MAYBE if last == "id" else SecretKind.GROUP
    # Models sign their reasoning, and the signature is no credential.
    signed_request = last == "signature" and before not in ("", "thought", "thinking", "reasoning")
    return SecretKind.MAYBE if last in _MAYBE_WORDS or signed_request else None


def _classify_infix(parts: list[str]) -> SecretKind | None:
    """Classify `parts` whose secret word is not the last, as in API_KEY_STRIPE."""
    if not parts or parts[-1] in DESCRIPTOR_WORDS or parts[-3:-1] == ["token", "count"]:
        return None
    kinds = {_classify_suffix(parts[:end]) for end in range(max(1, len(parts) - 3), len(parts))}
    if SecretKind.PASSWORD in kinds:
        return SecretKind.GROUP
    return SecretKind.MAYBE if SecretKind.TOKEN in kinds else None

"""Classifies an error by its exception type, status code and complete phrases.

A single number or word is ambiguous: 429 may be an order id, and "billing" a field name. An
ambiguous error is not classified, and the explanation only quotes it.
"""

import re
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import NamedTuple

from turnlog.traces.models import Step


class ErrorKind(NamedTuple):
    description: str
    fix: str  # `{who}` is the tool or model name
    types: str = ""  # names of exceptions and providers' error codes, in any spelling
    statuses: tuple[int, ...] = ()
    phrases: str = ""
    # Phrases specific enough to override a type or status, which providers use inconsistently.
    decisive: str = ""


QUOTA_ERROR = ErrorKind(
    "an exhausted quota",
    "Raise the quota or add credit for {who}.",
    types="insufficient_quota billing_hard_limit_reached billing_error BudgetExceededError",
    phrases=r"(?:monthly|daily|api|usage) (?:quota|usage limit) (?:has been |is |was )?"
    r"(?:exceeded|reached|exhausted)",
    decisive=r"insufficient_quota|exceeded your current quota|billing hard limit"
    r"|credit balance is too low to access|reached your specified (?:\w+ )?api usage limits",
)
RATE_LIMIT = ErrorKind(
    "a rate limit",
    "Retry {who} with back-off, honouring Retry-After, or raise the limit.",
    types="""RateLimitError RateLimitExceeded RateLimitException ThrottlingException
    TooManyRequests TooManyRequestsError TooManyRequestsException ModelThrottledException
    ProvisionedThroughputExceededException RequestLimitExceeded""",
    statuses=(429,),
    phrases=r"(?<!interest )(?<!exchange )rate[ -]limit (?:has been |was )?(?:exceeded|reached|hit)"
    r"|(?:exceeded?|hit|reached) (?:an? |the |your )?(?:(?:secondary|token|call|api) )?rate limit"
    r"|(?:been|being|was|are) rate[ -]limited|too many requests(?! for (?:refund|leave))"
    r"|requests? (?:was|were) throttled|^rate exceeded",
    decisive=r"quota exceeded for .{0,200}per[ _-]?minute|current quota.{0,1500}please retry in",
)
CREDENTIAL_ERROR = ErrorKind(
    "an authentication or permission error",
    "Check that the credential for {who} is current and has the access it needs.",
    types="""AuthenticationError PermissionDeniedError PermissionDenied Unauthenticated
    AccessDenied AccessDeniedException UnrecognizedClientException ExpiredToken
    ExpiredTokenException NoCredentialsError DefaultCredentialsError invalid_api_key invalid_auth
    AI_LoadAPIKeyError""",
    statuses=(401, 403),
    phrases=r"^(?:unauthori[sz]ed|forbidden)\W*$|authentication (?:failed|required)"
    r"|(?:permission|access) denied|(?:invalid|bad) credentials"
    r"|(?:invalid|incorrect|expired|missing) (?:x-)?(?:api[ -]key|(?:access|bearer) token)",
    decisive=r"api key not valid|incorrect api key provided",
)
TIMEOUT_ERROR = ErrorKind(
    "a time-out",
    "See why {who} is slow; then raise its time-out or retry it with back-off.",
    types="""TimeoutError Timeout TimeoutException TimeoutExpired APITimeoutError ReadTimeout
    ReadTimeoutError ConnectTimeout ConnectTimeoutError WriteTimeout PoolTimeout DeadlineExceeded
    ModelTimeoutException SocketTimeoutException ETIMEDOUT""",
    statuses=(408, 504),
    phrases=r"(?:read|request|connection|connect|operation|call|query|handshake) (?:has )?timed out"
    r"|^timed out|timed out (?:after|waiting|while)|context deadline exceeded"
    r"|timeout (?:of )?\d+ ?m?s exceeded|due to (?:statement )?timeout",
)
PROMPT_TOO_LONG = ErrorKind(
    "a prompt that is too long",
    "Trim or summarise the history and retrieved text sent to {who}.",
    types="ContextWindowExceededError ContextWindowOverflowException",
    decisive=r"context_length_exceeded|maximum context length|prompt is too long"
    r"|input is too long for requested model|exceeds? (?:the )?(?:available )?context "
    r"(?:window|limit|size|length)|input token count.{0,20} exceeds the maximum",
)
STEP_LIMIT = ErrorKind(
    "the agent's own limit on steps",
    "See what the agent kept repeating, and give it a way to stop.",
    types="GraphRecursionError MaxTurnsExceeded LlmCallsLimitExceededError",
    decisive=r"recursion limit of \d+ reached|max turns \(\d+\) exceeded"
    r"|would exceed the request_limit|max iterations of \d+ reached|stopped due to iteration limit",
)
NETWORK_ERROR = ErrorKind(
    "a network error",
    "Check that {who} is up and can be reached from the agent.",
    types="""APIConnectionError ConnectError ConnectionError ConnectionRefusedError gaierror
    ConnectionResetError EndpointConnectionError ClientConnectorError ECONNREFUSED ECONNRESET
    ENOTFOUND EAI_AGAIN UnknownHostException""",
    phrases=r"connection (?:refused|reset by peer|aborted)|^connection error\W*$|^fetch failed"
    r"|network is unreachable|no route to host|failure in name resolution"
    r"|name or service not known|all connection attempts failed",
)
PROVIDER_ERROR = ErrorKind(
    "a fault on the provider's side",
    "Retry {who} with back-off, or fall back to another provider.",
    types="""InternalServerError InternalServerException ServiceUnavailable ServiceUnavailableError
    ServiceUnavailableException OverloadedError BadGateway server_error""",
    statuses=(500, 502, 503, 529),
    phrases=r"internal server error|bad gateway|^service (?:temporarily )?unavailable\W*$"
    r"|(?:model|server|engine) is (?:currently )?overloaded"
    r"|server had an error (?:while )?processing",
)
NOT_FOUND_ERROR = ErrorKind(
    "something that was not found",
    "Check the id or name that {who} was given.",
    types="""NotFound NotFoundError ResourceNotFoundException FileNotFoundError NoSuchKey
    model_not_found""",
    statuses=(404,),
    phrases=r"not found\W*$|does not exist\W*$|no such (?:file|table|column)",
)
INVALID_REQUEST = ErrorKind(
    "a request that was not valid",
    "Compare what {who} was given with what it expects.",
    types="BadRequestError UnprocessableEntityError ValidationException InvalidArgument",
    statuses=(400, 422),
    phrases=r"missing (?:\d+ )?required (?:positional )?(?:field|argument|parameter|property)"
    r"|unexpected keyword argument",
)
# In order of precedence, for errors that match several decisive phrases.
ERROR_KINDS = (
    *(RATE_LIMIT, QUOTA_ERROR, CREDENTIAL_ERROR, TIMEOUT_ERROR, PROMPT_TOO_LONG),
    *(STEP_LIMIT, NETWORK_ERROR, PROVIDER_ERROR, NOT_FOUND_ERROR, INVALID_REQUEST),
)


def _normalize_type_name(name: str) -> str:
    return name.rpartition(".")[2].replace("_", "").lower()


_KIND_BY_TYPE = {
    _normalize_type_name(name): kind for kind in ERROR_KINDS for name in kind.types.split()
}
_KIND_BY_STATUS = {str(status): kind for kind in ERROR_KINDS for status in kind.statuses}
_STATUS_ATTRIBUTES = ("http.response.status_code", "http.status_code", "error.type")
_REASON_PHRASE_REGEX = "|".join(
    f"{status} {status.phrase}" for status in HTTPStatus if status >= 400
)
_STATUS_IN_TEXT = (
    r"""\b(?:error code|status[ _]?code|http(?:/[\d.]+| error| status)?|with status"""
    r"""|code(?=["']))["']?[ :=]+"""
    rf"([45]\d\d)(?![\w-]|\.\d)|(?:^|[:(\['\"] "
    rf"?)(?=(?:{_REASON_PHRASE_REGEX})\b|\d+ (?:client|server) error"
    r"|\d+ (?-i:RESOURCE_EXHAUSTED|UNAVAILABLE|INTERNAL|INVALID_ARGUMENT))([45]\d\d) "
)
# Matches a type at the start of the text, in botocore's parentheses, or in a JSON body field.
_TYPE_IN_TEXT = (
    r"""^([\w.]+(?:Error|Exception))[:(]|error occurred \((\w+)\)"""
    r"""|["'](?:type|code|status|error)["']: ?["'](\w+)["']|\b(E[A-Z_]{7,})\b"""
)
_QUOTED_REGEX = r"""(?<!\w)(?:"[^"]*"|'[^']*')"""
_MAX_MESSAGE_CHARACTERS = 2000


def classify_step_error(step: Step, error: str) -> ErrorKind | None:
    types = [str(event.attributes.get("exception.type", "")) for event in reversed(step.events)]
    codes = [str(step.attributes[name]) for name in _STATUS_ATTRIBUTES if name in step.attributes]
    return classify_error(error, [*types, *codes], is_model=step.kind == "model")


def classify_error(
    error: str, codes: Sequence[str] = (), *, is_model: bool = False
) -> ErrorKind | None:
    """Classify `error`, given the span's exception types and status `codes`."""
    text = extract_error_message(error)
    # Outside a provider's JSON, quoted text is user input.
    unquoted = text if "{" in text else re.sub(_QUOTED_REGEX, "", text)
    for kind in ERROR_KINDS:
        if _has_phrase(kind.decisive, unquoted):
            return kind
    for code in (*codes, *_extract_codes(text)):
        if code == "402":
            # From a tool, a 402 may instead mean that a customer's card was declined.
            return QUOTA_ERROR if is_model else None
        if matched_kind := _KIND_BY_STATUS.get(code) or _KIND_BY_TYPE.get(
            _normalize_type_name(code)
        ):
            return matched_kind
    matching_kinds = [kind for kind in ERROR_KINDS if _has_phrase(kind.phrases, unquoted)]
    return matching_kinds[0] if len(matching_kinds) == 1 else None


def extract_error_message(error: str) -> str:
    """Return the message of `error`: the last line of a traceback, or else the text."""
    text = error.strip()
    if text.startswith("Traceback"):
        text = text.rpartition("\n")[2]  # The lines before it are source code.
    return text[:_MAX_MESSAGE_CHARACTERS]


def _extract_codes(text: str) -> Iterator[str]:
    for pattern, flags in ((_STATUS_IN_TEXT, re.IGNORECASE), (_TYPE_IN_TEXT, re.NOFLAG)):
        for match in re.finditer(pattern, text, flags):
            yield match[match.lastindex or 0]


def _has_phrase(phrases: str, text: str) -> bool:
    pattern = rf"(?<!\w)(?:{phrases})(?:(?<=\W)|s?\b)"
    return bool(phrases and re.search(pattern, text, re.IGNORECASE | re.DOTALL))

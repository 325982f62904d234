"""Calls the configured model, on Bedrock or at an OpenAI-compatible endpoint.

Raises `Unavailable` for a retryable failure, and `UpstreamFailed` for a permanent one.
"""

import logging
import re
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import urllib3
from msgspec import Struct

from turnlog.errors import Unavailable, UpstreamFailed
from turnlog.traces.json_values import as_count

if TYPE_CHECKING:
    from turnlog.services.common.settings import Settings

_RETRYABLE_STATUSES = {408, 429, 500, 502, 503, 504, 529}
_TIMEOUT_STATUSES = {408, 504}  # the request may have been processed and billed
_NORMAL_STOP_REASONS = {None, "stop", "end_turn", "stop_sequence", "eos"}
_TOKEN_LIMIT_STOP_REASONS = {"length", "max_tokens"}
_TOKEN_LIMIT_PATTERN = re.compile(r"max\w*.?tokens|context.(?:length|size|limit)|tokens per", re.I)
# OpenAI's newer models reject `max_tokens`, and many other servers accept only that name.
_LEGACY_LIMIT_PARAMETER, _OPENAI_LIMIT_PARAMETER = "max_tokens", "max_completion_tokens"
_OPENAI_HOSTS_PATTERN = re.compile(
    r"https://([\w.-]+\.)?"
    r"(api\.openai\.com|(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn))([:/?]|$)",
    re.I,
)
_NOT_SUBSCRIBED_PATTERN = re.compile(r"marketplace|use case details|have access to the model", re.I)
_SUBSCRIPTION_HINT = (
    "The AWS account is not subscribed to this model. An administrator must send it one message "
    "from the playground in Bedrock's console, and fill in the maker's form if asked."
)

_logger = logging.getLogger(__name__)


class Completion(Struct):
    """A billed response. A token count is None if the endpoint did not report it."""

    text: str
    stop_reason: str | None
    input_tokens: int | None = None
    output_tokens: int | None = None
    refusal: str | None = None

    def get_answer(self) -> str:
        """Return `text`. Raise `UpstreamFailed` if the response is a refusal or is truncated."""
        if self.refusal:
            raise UpstreamFailed(f"The model refused: {self.refusal}")
        stop_reason = self.stop_reason
        if stop_reason in _NORMAL_STOP_REASONS or "}" in self.text.rpartition("</think>")[2]:
            return self.text
        advice = (
            " Raise TURNLOG_LLM_ANSWER_TOKENS." if stop_reason in _TOKEN_LIMIT_STOP_REASONS else ""
        )
        raise UpstreamFailed(f"The model stopped before it had answered ({stop_reason}).{advice}")


class ModelBusy(Unavailable):
    """The endpoint rejected the request or the connection, so the model did not run."""

    retry_after_seconds: float = 0
    is_throttled = False


class _TokenLimitError(UpstreamFailed):
    """The endpoint rejected the request because of a token limit."""


def _build_error(status: int, message: str, retry_after: str | None) -> Exception:
    if status in _TIMEOUT_STATUSES:
        return Unavailable(message)
    if status in _RETRYABLE_STATUSES:
        error = ModelBusy(message)
        error.is_throttled = status == 429
        with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
            error.retry_after_seconds = urllib3.Retry().parse_retry_after(retry_after or "0")
        return error
    is_limit = status in (400, 413, 422) and _TOKEN_LIMIT_PATTERN.search(message)
    return _TokenLimitError(message) if is_limit else UpstreamFailed(message)


def summarize_error(message: str) -> str:
    """Return `message` up to its first colon.

    The rest is the endpoint's error text, which may contain the prompt.
    """
    return message.partition(":")[0][:300]


def log_model_failure(error: Exception) -> None:
    # a CloudWatch alarm counts this log message
    _logger.warning("The model failed. %s", summarize_error(str(error)))


def generate_completion(settings: Settings, instructions: str, prompt: str) -> Completion:
    call_model = _call_endpoint if settings.llm_base_url else _call_bedrock
    try:
        return call_model(settings, instructions, prompt, settings.llm_answer_tokens)
    except _TokenLimitError:
        # `llm_answer_tokens` includes reasoning tokens, and can exceed a small model's maximum.
        return call_model(settings, instructions, prompt, None)


def _call_endpoint(
    settings: Settings, instructions: str, prompt: str, max_tokens: int | None
) -> Completion:
    if not max_tokens:
        return _post_chat_completion(settings, instructions, prompt, {})
    is_openai = _OPENAI_HOSTS_PATTERN.match(settings.llm_base_url or "")
    parameter, fallback_parameter = (
        (_OPENAI_LIMIT_PARAMETER, _LEGACY_LIMIT_PARAMETER)
        if is_openai
        else (_LEGACY_LIMIT_PARAMETER, _OPENAI_LIMIT_PARAMETER)
    )
    try:
        return _post_chat_completion(settings, instructions, prompt, {parameter: max_tokens})
    except _TokenLimitError as error:
        # The host is not conclusive: a proxy may forward to OpenAI, and Azure also serves other
        # vendors' models.
        if _OPENAI_LIMIT_PARAMETER not in str(error):
            raise
    return _post_chat_completion(settings, instructions, prompt, {fallback_parameter: max_tokens})


def _post_chat_completion(
    settings: Settings, instructions: str, prompt: str, limit: dict[str, int]
) -> Completion:
    # An Azure URL has the API version in its query string.
    base_url, separator, query = (settings.llm_base_url or "").partition("?")
    url = f"{base_url.rstrip('/')}/chat/completions{separator}{query}"
    key = settings.llm_api_key.get_secret_value() if settings.llm_api_key else None
    try:
        response = urllib3.request(
            "POST",
            url,
            json={
                "model": settings.llm_model,
                "messages": [
                    {"role": "system", "content": instructions},
                    {"role": "user", "content": prompt},
                ],
                **limit,
            },
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=urllib3.Timeout(connect=5, read=settings.llm_timeout_seconds),
            retries=False,
        )
    except urllib3.exceptions.HTTPError as error:
        # This class includes refused connections and unresolved names.
        is_unsent = isinstance(error, urllib3.exceptions.ConnectTimeoutError)
        raise (ModelBusy if is_unsent else Unavailable)(
            f"The model's endpoint did not answer ({type(error).__name__})."
        ) from error
    if response.status != 200:
        error_text = " ".join(response.data[:2000].decode(errors="replace").split())
        error_text = error_text.replace(key, "[redacted]") if key else error_text
        raise _build_error(
            response.status,
            f"The model's endpoint answered {response.status}: {error_text}",
            response.headers.get("Retry-After"),
        )
    try:
        body = response.json()
        choice = body["choices"][0]
        usage = body["usage"] if isinstance(body.get("usage"), dict) else {}
        content = choice["message"].get("content") or ""
        if isinstance(content, list):  # content parts, which may include reasoning
            content = "".join(part["text"] for part in content if part.get("type") == "text")
        return Completion(
            str(content),
            str(choice.get("finish_reason") or "stop"),
            as_count(usage.get("prompt_tokens")),
            as_count(usage.get("completion_tokens")),
            str(choice["message"].get("refusal") or "") or None,
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UpstreamFailed(
            "The model's endpoint did not answer with a chat completion."
        ) from error


def _call_bedrock(
    settings: Settings, instructions: str, prompt: str, max_tokens: int | None
) -> Completion:
    try:
        from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError
    except ModuleNotFoundError as error:
        raise UpstreamFailed(
            "Bedrock needs turnlog's aws extra; or set TURNLOG_LLM_BASE_URL."
        ) from error
    try:
        response = _create_bedrock_client(
            settings.llm_timeout_seconds, _parse_region(settings.llm_model or "")
        ).converse(
            modelId=settings.llm_model,
            system=[{"text": instructions}],
            messages=[{"role": "user", "content": [{"text": prompt}]}],
            inferenceConfig={"maxTokens": max_tokens} if max_tokens else {},
        )
    except ClientError as error:
        status, error_details = (
            error.response["ResponseMetadata"]["HTTPStatusCode"],
            error.response["Error"],
        )
        message = f"Bedrock answered {error_details.get('Code')}: {error_details.get('Message')}"
        if status in (403, 404) and _NOT_SUBSCRIBED_PATTERN.search(message):
            message = f"{_SUBSCRIPTION_HINT} {message}"
        headers = error.response["ResponseMetadata"].get("HTTPHeaders", {})
        raise _build_error(status, message, headers.get("retry-after")) from error
    except (ConnectionError, HTTPClientError) as error:
        error_type = ModelBusy if isinstance(error, ConnectionError) else Unavailable
        raise error_type(f"Bedrock did not answer ({type(error).__name__}).") from error
    except BotoCoreError as error:
        raise UpstreamFailed(f"Bedrock cannot be called: {error}") from error
    blocks = response["output"].get("message", {}).get("content", ())
    usage = response.get("usage", {})
    return Completion(
        "".join(block.get("text", "") for block in blocks),
        response.get("stopReason"),
        usage.get("inputTokens"),
        usage.get("outputTokens"),
    )


def _parse_region(model: str) -> str | None:
    """Return the region of `model` if it is an ARN, otherwise None.

    An ARN is valid only in its own region.
    """
    match = re.match(r"arn:[\w-]+:bedrock:([\w-]+):", model)
    return match[1] if match else None


@cache
def _create_bedrock_client(timeout_seconds: float, region: str | None) -> Any:
    from botocore.config import Config

    from turnlog.storage.aws_clients import get_aws_session

    # The job retries, so that every endpoint has the same retry limit.
    config = Config(
        connect_timeout=5, read_timeout=timeout_seconds, retries={"total_max_attempts": 1}
    )
    return get_aws_session().create_client("bedrock-runtime", region, config=config)

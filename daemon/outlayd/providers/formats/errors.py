"""What a server's error means: whether to try again, what it cost, and what a person can do."""

import json
import math
import re
import time
from collections.abc import Mapping
from typing import Literal, NamedTuple

from outlayd.providers.messages import Failure, Usage
from outlayd.providers.models import Model

RETRY_AFTER_S_MAX = 86_400

Kind = Literal["transient", "permanent", "overflow"]

# Overflow has no shared code, and an empty account looks like a rate limit.
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size|prompt (is )?too long|maximum context length"
    r"|exceeds? (the )?(available )?context (window|size|limit)|request_too_large"
    r"|exceeds the maximum number of tokens|context size has been exceeded"
)
_QUOTA = (
    r"insufficient_quota|credit_balance_exhausted|spend_limit_(reached|exceeded)|billing_error"
    r"|usage_limit_exceeded|credit balance is too low|insufficient (balance|credits)"
)
_KEY = r"authentication_error|invalid_api_key|api_key_invalid|api key not valid|a valid api key"
_NO_TOOLS = r"requires --jinja|enable-auto-tool-choice|does not support tools"
_RESAMPLE = r"tool_use_failed"  # the model wrote a bad call, and may do better
_REJECTED = r"invalid_request|invalid_prompt|permission_error|not_found_error|_policy"


class Complaint(NamedTuple):
    message: str
    codes: str = ""
    status: int | None = None  # the HTTP status that it stands for


def complaint(error: object) -> Complaint:
    """An error in any of the shapes that servers give it."""
    for _ in range(4):
        if isinstance(error, list) and error:
            error = error[0]
        elif isinstance(error, dict) and error.get("error"):
            if isinstance(error["error"], str) and error.get("message"):
                break
            error = error["error"]
    if not isinstance(error, dict):
        return Complaint(str(error or ""))
    message = str(error.get("message") or error.get("detail") or "")
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # a router quoting its upstream
        message += f": {metadata['raw']}"
    labels = [error.get(key) for key in ("status_code", "code", "status", "type", "details")]
    codes = " ".join(str(label) for label in labels if label)
    status = next((n for n in labels if isinstance(n, int) and 400 <= n < 600), None)
    return Complaint(message or codes, codes, status)


def complaint_in(body: bytes) -> Complaint:
    text = body.decode(errors="replace")
    try:
        return complaint(json.loads(text))
    except (ValueError, RecursionError):
        return Complaint(re.sub(r"<[^<>]*>", " ", text))


def from_status(model: Model, status: int, headers: Mapping[bytes, bytes], body: bytes) -> Failure:
    said = complaint_in(body)
    kind, remedy = _judge(model, said, status)
    if not remedy and kind != "overflow":
        advice: dict[bytes | None, Kind] = {b"true": "transient", b"false": "permanent"}
        kind = advice.get(headers.get(b"x-should-retry"), kind)
    return Failure(
        kind,
        _sentence(f"{model.name}: {remedy}HTTP {status}", said),
        Usage() if status < 500 or status in (503, 529) else None,
        _retry_after_s(headers) if kind == "transient" else None,
    )


def from_stream(model: Model, error: object, usage: Usage | None) -> Failure:
    """An error inside a response that began well."""
    said = complaint(error)
    kind, remedy = _judge(model, said, said.status)
    return Failure(kind, _sentence(f"{model.name}: {remedy}the reply failed", said), usage)


def from_plain_body(model: Model, body: bytes) -> Failure:
    """A 200 with a document where events should be. The model may well have run."""
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, dict) and document.get("error"):
        return from_stream(model, document, None)
    remedy = f"check that {model.base_url} speaks {model.api} and can stream"
    return Failure("permanent", f"{model.name}: the answer is not an event stream; {remedy}", None)


def _sentence(ours: str, said: Complaint) -> str:
    return f"{ours}: {said.message}" if said.message.strip() else ours


def _judge(model: Model, said: Complaint, status: int | None) -> tuple[Kind, str]:
    """The remedy goes before the server's words, which may be long and are cut short."""
    text = f"{said.codes} {said.message}".lower()
    if status == 402 or re.search(_QUOTA, text):
        return (
            "permanent",
            f"add credit or raise the spending limit of your {model.provider} account; ",
        )
    if status == 401 or re.search(_KEY, text):
        problem = "the key was refused; check" if model.key_digest else "it needs a key; set"
        return "permanent", f"{problem} {model.key_source}; "
    if status == 413 or (status != 429 and re.search(_OVERFLOW, text)):
        return "overflow", ""
    if re.search(_NO_TOOLS, text):
        return "permanent", "the server or the model cannot call tools; "
    if "max_completion_tokens" in text and "max_tokens" in text and "unsupported" in text:
        setting = f'providers.{model.provider}.output_cap_field = "max_completion_tokens"'
        return "permanent", f"set {setting}; "
    if re.search(_RESAMPLE, text):
        return "transient", ""
    if status is None:
        return "permanent" if re.search(_REJECTED, said.codes) else "transient", ""
    if status in (408, 409, 425, 429) or (status >= 500 and status not in (501, 505)):
        return "transient", ""
    if status < 400:
        return "permanent", f"redirects are not followed; correct the base URL {model.base_url}; "
    remedies = {
        403: f"check that {model.key_source} may use this model; ",
        404: f"check the model's name, and that {model.base_url} speaks {model.api}; ",
        407: "check the user and password in your proxy variable; ",
    }
    return "permanent", remedies.get(status, "")


def _retry_after_s(headers: Mapping[bytes, bytes]) -> float | None:
    for name, per_second in ((b"retry-after-ms", 1000), (b"retry-after", 1)):
        if value := headers.get(name):
            try:
                seconds = float(value) / per_second
            except ValueError:
                seconds = _seconds_until(value.decode(errors="replace"))
            if math.isfinite(seconds):
                return min(max(seconds, 0), RETRY_AFTER_S_MAX)
    return None


def _seconds_until(http_date: str) -> float:
    from email.utils import mktime_tz, parsedate_tz

    try:
        parsed = parsedate_tz(http_date)
        return mktime_tz(parsed) - time.time() if parsed else math.nan
    except (ValueError, OverflowError):
        return math.nan

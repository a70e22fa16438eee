"""What a provider's error means."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from openprogram.core.network import seconds_to_wait

Cause = Literal["transient", "busy", "limit", "stall", "key", "quota", "address", "overflow", "request"]
"""The first four are retried: a broken try, an overloaded server, a rate limit, and a silent server."""

_KEY = re.compile(r"invalid_api_key|authentication_error|api key (not valid|expired)|(invalid|incorrect) api key")
_QUOTA_CODE = re.compile(r"insufficient_quota|billing_(error|hard_limit|not_active)|credit balance|spend(ing)?.limit")
_QUOTA_WORDS = re.compile(r"quota|insufficient (balance|credit|funds)|usage limit|out of credit")
_TRANSIENT_LIMIT = re.compile(
    r"rate_limit_exceeded|per.?(minute|second)|(retry|try again) (in|after|later)|resource.{1,10}exhausted"
)
_NO_MODEL = re.compile(r"model_not_found|not_found_error|(unknown|invalid) model|not a valid model|model not exist")
_OVERFLOW = re.compile(
    r"context.(length|window|size|limit)|maximum context|(prompt|input) (is )?too long|request.too.large"
    r"|too many (input )?tokens|input token count|maximum (prompt|model) length|exceeded model token limit"
    r"|reduce the length of the messages"
)
_STREAM_STATUSES = {"invalid_request": 400, "rate_limit": 429, "overloaded": 529}
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|milli|[smh])[a-z]*"
_WAIT_IN_PROSE = re.compile(
    rf"(?:retry|again|wait|resets?)(?: ?(?:in|after|for|delay|about))*[\\\"': ]+((?:{_DURATION} ?)+)"
)
_WAIT_IN_A_FIELD = re.compile(r'retry.?after(?:.?seconds|.?(ms))?\\?": (\d+(?:\.\d+)?)')
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


class Fault(Exception):
    """One failed try. `said` may hold a key, so it is shown only through `Endpoint.one_line`."""

    def __init__(self, cause: Cause, said: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.said = said
        self.retry_after = retry_after


def fault_from(status: int | None, body: Any, headers: Mapping[str, str]) -> Fault:
    """What an error body means. `status` is None for an error inside a reply that began well."""
    fields = _fields(body)
    labels = ", ".join(str(fields[name]) for name in ("type", "code", "param") if fields.get(name))
    said = _message(fields)
    if status:
        said = f"HTTP {status}: {said}"
    if labels:
        said += f" ({labels})"
    if status is None:
        implied = next((number for label, number in _STREAM_STATUSES.items() if label in labels), 500)
        status = int(fields["code"]) if re.fullmatch(r"[45]\d\d", str(fields.get("code"))) else implied
    retry_after = _wait_in_headers(headers)
    if retry_after is None and status in (429, 503, 529):
        retry_after = _wait_in_words(json.dumps(body, default=str)[:10_000].lower())
    return Fault(_cause(status, said[:10_000].lower(), retry_after is not None), said, retry_after)


def _fields(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body.get("Error") or body
    return body if isinstance(body, dict) else {"message": body}


def _message(fields: dict[str, Any]) -> str:
    """The error's own words, and those of the provider behind a gateway such as OpenRouter."""
    message = str(fields.get("message") or fields.get("Message") or json.dumps(fields, ensure_ascii=False, default=str))
    metadata = fields.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    if not raw:
        return message
    if isinstance(raw, str):
        raw = parsed(raw)
    return f"{message}: {_message(_fields(raw))}"


def parsed(text: str) -> Any:
    """The JSON value in a text, or else the text."""
    try:
        return json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return text


def _cause(status: int, said: str, has_retry_after: bool) -> Cause:
    if status == 402 or _QUOTA_CODE.search(said):
        return "quota"
    if status == 429:
        if "request too large" in said:  # more than a whole minute's allowance, so waiting cannot help
            return "overflow"
        if has_retry_after or _TRANSIENT_LIMIT.search(said):
            return "limit"
        return "quota" if _QUOTA_WORDS.search(said) else "limit"
    if status in (401, 403) or _KEY.search(said):
        return "key"
    if status == 413 or _OVERFLOW.search(said):
        return "overflow"
    if status < 400 or status in (404, 405, 410) or _NO_MODEL.search(said):
        return "address"
    if status in (408, 409, 425) or status >= 500:
        if has_retry_after:
            return "limit"
        return "busy" if status in (503, 529) else "transient"
    return "quota" if "api usage limit" in said else "request"


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    if re.fullmatch(r"\d+(\.\d+)?", headers.get("retry-after-ms", "")):
        return float(headers["retry-after-ms"]) / 1000
    return seconds_to_wait(headers.get("retry-after", ""))


def _wait_in_words(body: str) -> float | None:
    """A wait such as "try again in 1m30s", "retry after 20 seconds" or `"retryDelay": "20s"`."""
    if field := _WAIT_IN_A_FIELD.search(body):
        return float(field[2]) * _SECONDS[field[1] or "s"]
    if named := _WAIT_IN_PROSE.search(body):
        return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION, named[1]))
    return None

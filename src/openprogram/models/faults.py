"""What a provider's error means."""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from openprogram.core.network import PROXY_WANTS_PASSWORD, seconds_to_wait
from openprogram.models.prices import Tokens

Cause = Literal[
    "transient",  # a broken try
    "busy",  # an overloaded server
    "limit",  # a rate limit
    "stall",  # a silent server
    "failed",  # the reply ended in an error, which may be the server's or this request's
    "key",
    "quota",
    "address",
    "setup",  # of this machine: its certificates, or its proxy
    "overflow",
    "flagged",  # the input is against the service's rules
    "malformed",  # the model wrote what the service cannot pass on
    "request",  # any other rejection
]
"""The first five are retried."""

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
    r"|reduce the length of the messages|prompt exceeds|(prompt|输入) ?[超过]长"
    # Codes, which are built from the same few words.
    r"|(input|prompt|context|messages?)_?(tokens?_?|length_?)?(too_?(long|large)|exceeded|overflow)"
    r"|tokens?_?limit_?(reached|exceeded)|too_?many_?(input_?)?tokens|string_above_max_length"
)
_FLAGGED = re.compile(
    r"(input|prompt|content) (was|is|has been) flagged|content.?(policy|filter|management)|moderation"
    r"|(content|prompt|input|request) violates|safety.check|guardrail|inappropriate content|prohibited.content"
)
_UNPARSED_CALL = re.compile(
    r"malformed.(function|tool|model)|tool_use_failed|pars(e|ing) tool call|invalid sequence as part of tooluse"
    r"|model produced invalid content"
)
_QUOTED_WORDS = 5
_STREAM_STATUSES = {"invalid_request": 400, "rate_limit": 429, "overloaded": 529}
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|milli|[smh])[a-z]*"
_WAIT_IN_PROSE = re.compile(
    rf"(?:retry|again|wait|resets?)(?: ?(?:in|after|for|delay|about))*[\\\"': ]+((?:{_DURATION} ?)+)"
)
_WAIT_IN_A_FIELD = re.compile(r'retry.?after(?:.?seconds|.?(ms))?\\?": (\d+(?:\.\d+)?)')
_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


class Fault(Exception):
    """One failed try. `said` may hold a key, so it is shown only through `Endpoint.one_line`.

    `tokens` are those of a reply that was billed all the same. `status` and `body` are those of the server's error.
    """

    def __init__(self, cause: Cause, said: str, *, tokens: Tokens | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.said = said
        self.tokens = tokens
        self.retry_after: float | None = None
        self.status: int | None = None
        self.body: Any = None

    @property
    def fields(self) -> dict[str, Any]:
        return _fields(self.body)


def ended_in_error(reason: str, tokens: Tokens) -> Fault:
    """For a whole reply whose finish reason is an error. `reason` is the server's own word."""
    if reason.lower() in ("error", "failed", "cancelled"):
        return Fault("failed", f"the reply ended in an error ({reason})", tokens=tokens)
    return Fault("malformed", f"the model gave no usable reply ({reason})", tokens=tokens)


def fault_from(status: int | None, body: Any, headers: Mapping[str, str]) -> Fault:
    """What an error body means. `status` is None for an error inside a reply that began well."""
    if status == 407:
        return Fault("setup", PROXY_WANTS_PASSWORD)
    fields = _fields(body)
    labels = ", ".join(dict.fromkeys(_labels(fields)))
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
    words = said[:10_000].lower()
    fault = Fault(
        "flagged" if _is_flagged(status, fields, words) else _cause(status, words, retry_after is not None), said
    )
    fault.retry_after = retry_after
    fault.status = status
    fault.body = body
    return fault


def only_quotes(fault: Fault, prompt: str) -> bool:
    """Whether a rejection seems to be of the key or the account only for words that it quotes from the prompt."""
    if fault.status not in (400, 422) or fault.cause not in ("key", "quota", "address"):
        return False
    words = re.findall(r"\w+", fault.said[:10_000].lower())
    sent = " ".join(re.findall(r"\w+", prompt.lower()))
    starts = [at for at in range(len(words) - _QUOTED_WORDS + 1) if " ".join(words[at : at + _QUOTED_WORDS]) in sent]
    quoted = {at + step for at in starts for step in range(_QUOTED_WORDS)}
    own = [word for at, word in enumerate(words) if at not in quoted]
    with_quotes, without = (_cause(fault.status, " ".join(each), False) for each in (words, own))
    return (with_quotes, without) == (fault.cause, "request")


def _is_flagged(status: int, fields: dict[str, Any], said: str) -> bool:
    """Pydantic AI knows OpenRouter's moderation by the same two fields."""
    if status == 403 and _metadata(fields).keys() & {"flagged_input", "reasons"}:
        return True
    return status in (400, 403, 451) and bool(_FLAGGED.search(said))


def _fields(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict):
        body = body.get("error") or body.get("Error") or body
    return body if isinstance(body, dict) else {"message": body}


def _message(fields: dict[str, Any]) -> str:
    """The error's own words, and those of the provider behind a gateway such as OpenRouter."""
    message = str(fields.get("message") or fields.get("Message") or json.dumps(fields, ensure_ascii=False, default=str))
    inner = _behind_gateway(fields)
    return f"{message}: {_message(inner)}" if inner else message


def _labels(fields: dict[str, Any]) -> list[str]:
    """The error's codes, and the named ones of the provider behind a gateway."""
    own = [fields.get(name) for name in ("type", "error_type", "code", "param")]
    inner = _behind_gateway(fields)
    behind = [label for label in _labels(inner) if not label.isdigit()] if inner else []
    return [*map(str, filter(None, [*own, _metadata(fields).get("error_type")])), *behind]


def _behind_gateway(fields: dict[str, Any]) -> dict[str, Any]:
    raw = _metadata(fields).get("raw")
    return _fields(parsed(raw) if isinstance(raw, str) else raw) if raw else {}


def _metadata(fields: dict[str, Any]) -> dict[str, Any]:
    metadata = fields.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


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
        if _UNPARSED_CALL.search(said):
            return "failed"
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

"""The one retry policy: what a provider's error means, and how long to keep trying."""

import json
import random
import re
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal, TypeVar

from openprogram.errors import Cancelled, ProviderUnavailable
from openprogram.models.base import Control

T = TypeVar("T")
Cause = Literal["passing", "stall", "key", "quota", "address", "overflow", "request"]

BACKOFF = (0.5, 1.0, 2.0, 4.0, 8.0)
MAX_TRIES = 10
MAX_STALLS = 3
MAX_RETRY_AFTER = 300

_KEY = re.compile(r"invalid_api_key|authentication_error|api key (not valid|expired)|(invalid|incorrect) api key")
_QUOTA_CODE = re.compile(r"insufficient_quota|billing_(error|hard_limit|not_active)|credit balance|spend(ing)?.limit")
_QUOTA_WORDS = re.compile(r"quota|insufficient (balance|credit|funds)|usage limit|out of credit")
_PASSING_LIMIT = re.compile(r"rate_limit_exceeded|per.?(minute|second)|(retry|try again) (in|after)")
_NO_MODEL = re.compile(r"model_not_found|not_found_error|(unknown|invalid) model|not a valid model|model not exist")
_OVERFLOW = re.compile(
    r"context.(length|window|size|limit)|maximum context|(prompt|input) (is )?too long|request.too.large"
    r"|too many (input )?tokens|input token count|maximum (prompt|model) length|exceeded model token limit"
    r"|reduce the length of the messages"
)


class Fault(Exception):
    """One failed try. `said` may hold a key, so it is shown only through the provider's `explain`."""

    def __init__(self, cause: Cause, said: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.said = said
        self.retry_after = retry_after


def fault_from(status: int | None, body: Any, headers: Mapping[str, str]) -> Fault:
    """What an error body means. `status` is None for an error inside a reply that began well."""
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error") or body if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    message = str(fields.get("message") or json.dumps(error, ensure_ascii=False))
    labels = ", ".join(str(fields[name]) for name in ("type", "code", "param") if fields.get(name))
    said = (f"HTTP {status}: " if status else "") + message + (f" ({labels})" if labels else "")
    if status is None:
        stated = fields.get("code")
        status = stated if isinstance(stated, int) else 400 if "invalid_request" in labels else 500
    retry_after = _retry_after(headers)
    return Fault(_cause(status, said[:10_000].lower(), retry_after is not None), said, retry_after)


def _cause(status: int, said: str, has_retry_after: bool) -> Cause:
    if status == 402 or _QUOTA_CODE.search(said):
        return "quota"
    if status == 429:
        if "request too large" in said:  # more than a whole minute's allowance, so waiting cannot help
            return "overflow"
        spent = _QUOTA_WORDS.search(said) and not has_retry_after and not _PASSING_LIMIT.search(said)
        return "quota" if spent else "passing"
    if status in (401, 403) or _KEY.search(said):
        return "key"
    if status == 413 or _OVERFLOW.search(said):
        return "overflow"
    if status < 400 or status in (404, 405, 410) or _NO_MODEL.search(said):
        return "address"
    if status in (408, 409, 425) or status >= 500:
        return "passing"
    return "quota" if "api usage limit" in said else "request"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except ValueError:
        return None


class Retries:
    """Retries for one model. A `Retry-After` holds back all of its requests, not only the one that got it."""

    def __init__(self, explain: Callable[[Fault], str]) -> None:
        self._explain = explain
        self._not_before = 0.0

    def run(self, try_once: Callable[[], T], control: Control) -> T:
        """The first success. A fault that waiting cannot cure is raised as it is."""
        backoff = iter(BACKOFF)
        tries = stalls = 0
        pause: float | None = 0.0
        while True:
            if control.aborted.wait(max(pause or 0, self._not_before - time.monotonic())):
                raise Cancelled("The request was abandoned.")
            try:
                return try_once()
            except Fault as fault:
                if fault.cause not in ("passing", "stall"):
                    raise
                problem, pause = self._explain(fault), fault.retry_after
                tries += 1
                stalls += fault.cause == "stall"
            if pause is None:
                pause = next((step * random.uniform(0.8, 1) for step in backoff), None)
            elif pause > MAX_RETRY_AFTER:
                raise ProviderUnavailable(f"{problem}. It asks for a wait of {pause:.0f} s: resume the run after that.")
            else:
                self._not_before = max(self._not_before, time.monotonic() + pause)
            if pause is None or tries == MAX_TRIES or stalls == MAX_STALLS:
                raise ProviderUnavailable(f"{problem}. Gave up after {tries} tries: resume the run when it is back.")
            control.on_notice(f"{problem}. Trying again in {pause:.1f} s.")

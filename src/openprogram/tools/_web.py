"""HTTP requests, which the host makes."""

from dataclasses import dataclass
from typing import Any, cast

from openprogram.agentic_programming.recording.records import as_tool, perform
from openprogram.core.values import encode


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    text: str


@as_tool
def fetch_url(url: str) -> str:
    """Return the readable text of a web page."""
    return str(perform("fetch_url", {"url": url}))


@as_tool
def http_request(
    method: str, url: str, *, headers: dict[str, str] | None = None, json: Any = None, key: Any = None
) -> Response:
    """Send an HTTP request, with `json` as its body. An error status is a result, not an error.

    `key` identifies a request that changes something, so that it is not sent again if only its body differs.
    """
    arguments = {"method": method, "url": url, "headers": headers, "json": json}
    if key is not None:
        arguments["key"] = encode(key)
    result = perform("http_request", arguments, writes=str(method).upper() not in ("GET", "HEAD", "OPTIONS"))
    if not result:  # None if it was skipped
        return cast(Response, result)
    return Response(**result)

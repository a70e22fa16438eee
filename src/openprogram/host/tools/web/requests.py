"""`fetch_url` and `http_request`: they follow redirects, and wait for a busy site."""

import re
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from openprogram.core.grants import Grants
from openprogram.core.network import seconds_to_wait
from openprogram.errors import ToolError
from openprogram.formats.documents import is_document, text_of
from openprogram.formats.encodings import Warn
from openprogram.formats.process import run_parser
from openprogram.host.tools.web import addresses
from openprogram.host.tools.web.addresses import shown
from openprogram.host.tools.web.sending import Answer, Hop, send
from openprogram.host.tools.web.sites import site_at

MAX_REDIRECTS = 10
MAX_PAUSE_FOR_A_SEND = 30
MAX_WAIT = 600  # seconds, for all the pauses of one request
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")

_PAUSES = (0.5, 1.0, 2.0)  # if the site does not say how long
_MOST_TRIES = 6
_OWN_HEADERS = ("host", "content-length", "transfer-encoding")
# Any other header may be a credential (X-Api-Key, Private-Token), so only these follow a redirect to another origin.
_HARMLESS_HEADERS = ("accept", "accept-language", "content-type", "range", "user-agent")


@dataclass(frozen=True)
class Caller:
    """`tell` hears of each wait."""

    grants: Grants
    aborted: threading.Event
    tell: Callable[[str], None] = lambda _: None


def check(method: str, url: str, grants: Grants) -> None:
    """Raise `PermissionDenied` for a request that can be seen to be forbidden. Looks nothing up."""
    addresses.is_named(method.upper(), addresses.parse(url), grants)


def fetch_url(url: str, caller: Caller, warn: Warn = None) -> str:
    """HTML becomes Markdown, a document its text, and other text comes as it is."""
    answer = _follow(_first_hop("GET", url, {}, None), caller)
    name = shown(answer.url)
    if answer.status >= 300:
        asked = f", and asks for a wait of {seconds:,.0f} s" if (seconds := _asked_wait(answer)) else ""
        raise ToolError(f"{name} answered with HTTP status {answer.status}{asked}")
    if is_document(name, answer.body):
        return text_of(name, answer.body, warn)
    text = answer.text()
    if text is None:
        raise ToolError(f"{name} is not readable text (its type is {answer.media_type or 'not given'})")
    if "html" in answer.media_type or (not answer.media_type and "<html" in text[:1024].lower()):
        return str(run_parser("openprogram.formats.markup:html", name, text.encode(errors="replace"), name))
    return text


def http_request(method: str, url: str, headers: Mapping[str, str] | None, json: Any, caller: Caller) -> dict[str, Any]:
    """The status, headers (in lower case) and text of the response. An error status is no error."""
    kept = {name: value for name, value in (headers or {}).items() if name.lower() not in _OWN_HEADERS}
    for name, value in kept.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[\t -~]*", value):
            raise ToolError(f"The header {name!r} must be one line of ASCII text")
    hop = _first_hop(method.upper(), url, kept, json)
    answer = _follow(hop, caller)
    text = answer.text()
    if text is None:
        text = f"[{len(answer.body)} bytes of {answer.media_type or 'data'}, which are not readable text]"
    refusal = {"was_refused": True} if _is_refused_send(hop, answer) else {}
    return {"status": answer.status, "headers": answer.headers, "text": text, **refusal}


def _is_refused_send(hop: Hop, answer: Answer) -> bool:
    """A 429 after a redirect to a GET says nothing of the send before it."""
    return answer.status == 429 and answer.method == hop.method and hop.method not in SAFE_METHODS


def _first_hop(method: str, url: str, headers: Mapping[str, str], json: Any) -> Hop:
    import httpx2

    return Hop(method, addresses.parse(url), headers, json, httpx2.Cookies())


def _follow(hop: Hop, caller: Caller) -> Answer:
    for _ in range(MAX_REDIRECTS + 1):
        answer = _when_the_site_is_ready(hop, caller)
        if answer.status not in (301, 302, 303, 307, 308) or "location" not in answer.headers:
            return answer
        hop = _redirected(hop, answer)
    raise ToolError(f"{shown(hop.url)} redirects more than {MAX_REDIRECTS} times")


def _when_the_site_is_ready(hop: Hop, caller: Caller) -> Answer:
    """A pause holds back all requests to the site. Tries count only while the site answers none of them."""
    is_named = addresses.is_named(hop.method, hop.url, caller.grants)
    site = site_at(hop.url.netloc.decode())
    refusals = 0
    with site.slot(caller.aborted):
        deadline = time.monotonic() + MAX_WAIT
        answers = site.answers
        while True:
            site.wait_out_pause(caller.aborted)
            answer = send(hop, is_named, caller.aborted)
            if not _is_busy(answer):
                site.answers += 1
                return answer
            refusals = refusals + 1 if site.answers == answers else 1
            answers = site.answers
            seconds = _pause_after(answer, refusals)
            if seconds is None or time.monotonic() + seconds > deadline:
                return answer
            caller.tell(f"{hop.url.host} answered with HTTP status {answer.status}. Trying again in {seconds:.1f} s")
            site.pause(seconds)


def _is_busy(answer: Answer) -> bool:
    """After a 503, a send may have been made."""
    is_down = answer.status == 503 and answer.method in SAFE_METHODS and _asked_wait(answer) is not None
    return answer.status == 429 or is_down


def _pause_after(answer: Answer, refusals: int) -> float | None:
    asked = _asked_wait(answer)
    if asked is None:
        return _PAUSES[refusals - 1] if refusals <= len(_PAUSES) else None
    if answer.method in SAFE_METHODS:
        return asked if refusals < _MOST_TRIES else None
    return asked if refusals <= len(_PAUSES) and asked <= MAX_PAUSE_FOR_A_SEND else None


def _asked_wait(answer: Answer) -> float | None:
    return seconds_to_wait(answer.headers.get("retry-after", ""))


def _redirected(hop: Hop, answer: Answer) -> Hop:
    target = addresses.parse(answer.headers["location"], hop.url)
    is_upgrade = hop.url.port is None and target.port is None and target.scheme == "https"
    keeps_credentials = target.host == hop.url.host and (is_upgrade or target.origin == hop.url.origin)
    if not keeps_credentials:
        harmless = {name: value for name, value in hop.headers.items() if name.lower() in _HARMLESS_HEADERS}
        hop = replace(hop, headers=harmless)
    if (answer.status == 303 and hop.method != "HEAD") or (answer.status in (301, 302) and hop.method == "POST"):
        hop = replace(hop, method="GET", json=None)
    return replace(hop, url=target)

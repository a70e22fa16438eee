"""HTTP for a run: only to what `--allow http` grants, checked at every hop and for the address connected to."""

import functools
import ipaddress
import re
import socket
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from openprogram.core.advice import denied
from openprogram.core.grants import Grants
from openprogram.errors import PermissionDenied, ToolError
from openprogram.formats.documents import is_document, text_of
from openprogram.formats.encodings import Warn, encoding_of, is_encoding
from openprogram.formats.process import run_parser

if TYPE_CHECKING:
    import ssl

    import httpx2

MAX_BYTES = 10 << 20
MAX_DOCUMENT_BYTES = 64 << 20
MAX_REDIRECTS = 10
MAX_SECONDS = 60.0
MAX_PAUSE = 30
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")

_PAUSES = (0.5, 1.0, 2.0)
_CONNECT_SECONDS = 10.0
_PORTS = {"http": 80, "https": 443}
_OWN_HEADERS = ("host", "content-length", "transfer-encoding")
# Any other header may be a credential (X-Api-Key, Private-Token), so only these follow a redirect to another origin.
_HARMLESS_HEADERS = ("accept", "accept-language", "content-type", "range", "user-agent")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.ip_network("192.0.0.0/24")  # older Pythons call most of it global


@dataclass(frozen=True)
class _Hop:
    method: str
    url: "httpx2.URL"
    headers: Mapping[str, str]
    json: Any


@dataclass(frozen=True)
class _Answer:
    method: str
    url: "httpx2.URL"
    status: int
    headers: dict[str, str]
    charset: str | None
    body: bytes

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    def text(self) -> str | None:
        """The body, or None if it is binary."""
        if is_document("", self.body):
            return None
        declared = self.charset if self.charset and is_encoding(self.charset) else None
        try:
            text = encoding_of("", self.body, declared=declared).decode(self.body, "replace")
        except (ToolError, UnicodeError):
            return None
        return None if "\0" in text else text


def check(method: str, url: str, grants: Grants) -> None:
    """Raise `PermissionDenied` for a request that can be seen to be forbidden. Looks nothing up."""
    _is_named(method.upper(), _parse(url), grants)


def fetch_url(url: str, grants: Grants, aborted: threading.Event, warn: Warn = None) -> str:
    """HTML and documents become Markdown, and other text comes as it is."""
    answer = _exchange(_Hop("GET", _parse(url), {}, None), grants, aborted)
    name = _shown(answer.url)
    if answer.status >= 300:
        raise ToolError(f"{name} answered with HTTP status {answer.status}")
    if is_document(name, answer.body):
        return text_of(name, answer.body, warn)
    text = answer.text()
    if text is None:
        raise ToolError(f"{name} is not readable text (its type is {answer.media_type or 'not given'})")
    if "html" in answer.media_type or (not answer.media_type and "<html" in text[:1024].lower()):
        return str(run_parser("openprogram.formats.markup:html", name, text.encode(errors="replace"), name))
    return text


def http_request(
    method: str, url: str, headers: Mapping[str, str] | None, json: Any, grants: Grants, aborted: threading.Event
) -> dict[str, Any]:
    """The status, headers (in lower case) and text of the response. An error status is no error."""
    kept = {name: value for name, value in (headers or {}).items() if name.lower() not in _OWN_HEADERS}
    for name, value in kept.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not re.fullmatch(r"[\t -~]*", value):
            raise ToolError(f"The header {name!r} must be one line of ASCII text")
    hop = _Hop(method.upper(), _parse(url), kept, json)
    answer = _exchange(hop, grants, aborted)
    for pause in _PAUSES:
        asked = answer.headers.get("retry-after", "")
        seconds = int(asked) if asked.isdecimal() and len(asked) < 9 else pause
        if not _is_refused_send(hop, answer) or seconds > MAX_PAUSE or aborted.wait(seconds):
            break
        answer = _exchange(hop, grants, aborted)
    text = answer.text()
    if text is None:
        text = f"[{len(answer.body)} bytes of {answer.media_type or 'data'}, which are not readable text]"
    refusal = {"was_refused": True} if _is_refused_send(hop, answer) else {}
    return {"status": answer.status, "headers": answer.headers, "text": text, **refusal}


def _is_refused_send(hop: _Hop, answer: _Answer) -> bool:
    """A 429 after a redirect to a GET says nothing of the send before it."""
    return answer.status == 429 and answer.method == hop.method and hop.method not in SAFE_METHODS


def resolve(host: str, port: int) -> list[str]:
    """The host's addresses. Tests put their own resolver here."""
    return list(dict.fromkeys(str(found[4][0]) for found in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)))


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv4Address):
        return ip.is_global and not ip.is_multicast and ip not in _PROTOCOL_ASSIGNMENTS
    embedded = ip.ipv4_mapped or ip.sixtofour
    if embedded is None and ip in _NAT64:
        embedded = ipaddress.IPv4Address(ip.packed[-4:])
    if embedded is not None:
        return is_public(str(embedded))
    return ip.is_global and ip in _GLOBAL_UNICAST


def _parse(url: str, base: "httpx2.URL | None" = None) -> "httpx2.URL":
    import httpx2

    try:
        parsed = base.join(url) if base else httpx2.URL(url.strip())
        is_web = parsed.scheme in _PORTS and parsed.host and 0 < _port(parsed) < 65536
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"{url[:200]!r} is not a URL: {error}") from None
    if not is_web:
        raise ToolError(f"{url[:200]!r} is not a web address. Give one that starts with https:// or http://")
    return parsed


def _port(url: "httpx2.URL") -> int:
    return _PORTS[url.scheme] if url.port is None else url.port


def _shown(url: "httpx2.URL") -> str:
    """The URL without the parts that may hold a key."""
    return f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode().partition('?')[0]}"


def _is_named(method: str, url: "httpx2.URL", grants: Grants) -> bool:
    """True if a grant names the host, and False if the request may go ahead only to a public address."""
    if not re.fullmatch("[A-Z-]+", method):
        raise ToolError(f"{method!r} is not an HTTP method")
    hosts = {url.host, url.raw_host.decode()}
    bracketed = {f"[{host}]" if ":" in host else host for host in hosts}
    with_port = {f"{host}:{_port(url)}" for host in bracketed}
    if (hosts | bracketed | with_port).intersection(grants.values("http")):
        return True
    if method != "GET" or "http" not in grants:
        raise _denied(url, f"{method} {_shown(url)} is not permitted in this run")
    try:
        is_local = not is_public(url.host)
    except ValueError:
        is_local = url.host.rstrip(".").rpartition(".")[2] == "localhost"
    if is_local:
        raise _denied(url, f"{url.host} is not a public address")
    return False


def _denied(url: "httpx2.URL", reason: str) -> PermissionDenied:
    return denied(reason, f"http={url.host}")


def _exchange(hop: _Hop, grants: Grants, aborted: threading.Event) -> _Answer:
    """The work has a thread of its own, because neither a name lookup nor a slow server can be interrupted."""
    import httpx2

    result: Future[_Answer] = Future()
    abandoned = threading.Event()

    def work() -> None:
        try:
            result.set_result(_follow(hop, grants, abandoned))
        except Exception as error:
            result.set_exception(error)

    deadline = time.monotonic() + MAX_SECONDS
    try:
        if not aborted.is_set():
            threading.Thread(target=work, name="openprogram-http", daemon=True).start()
        while not wait([result], 0.05).done:
            if aborted.is_set():
                raise ToolError(f"The request to {_shown(hop.url)} was stopped")
            if time.monotonic() > deadline:
                raise ToolError(f"{_shown(hop.url)} did not finish answering within {MAX_SECONDS:g} s")
        return result.result()
    except PermissionDenied:
        raise
    except (httpx2.HTTPError, OSError, ValueError) as error:
        raise ToolError(f"{hop.method} {_shown(hop.url)} failed: {str(error) or type(error).__name__}") from None
    finally:
        abandoned.set()


def _follow(hop: _Hop, grants: Grants, abandoned: threading.Event) -> _Answer:
    for _ in range(MAX_REDIRECTS + 1):
        is_named = _is_named(hop.method, hop.url, grants)
        addresses = resolve(hop.url.raw_host.decode(), _port(hop.url))
        if not is_named and not all(map(is_public, addresses)):
            raise _denied(hop.url, f"{hop.url.host} leads to an address that is not public")
        answer = _send(hop, addresses, abandoned)
        if answer.status not in (301, 302, 303, 307, 308) or "location" not in answer.headers:
            return answer
        hop = _redirected(hop, answer)
    raise ToolError(f"{_shown(hop.url)} redirects more than {MAX_REDIRECTS} times")


def _redirected(hop: _Hop, answer: _Answer) -> _Hop:
    target = _parse(answer.headers["location"], hop.url)
    is_upgrade = hop.url.port is None and target.port is None and target.scheme == "https"
    keeps_credentials = target.host == hop.url.host and (is_upgrade or target.origin == hop.url.origin)
    if not keeps_credentials:
        harmless = {name: value for name, value in hop.headers.items() if name.lower() in _HARMLESS_HEADERS}
        hop = replace(hop, headers=harmless)
    if (answer.status == 303 and hop.method != "HEAD") or (answer.status in (301, 302) and hop.method == "POST"):
        hop = replace(hop, method="GET", json=None)
    return replace(hop, url=target)


def _send(hop: _Hop, addresses: list[str], abandoned: threading.Event) -> _Answer:
    """Connect to the very addresses that were checked: a second lookup could give another answer."""
    import httpx2

    def stop_if_abandoned(*_: object) -> None:
        if abandoned.is_set():
            raise ToolError("The request was abandoned")

    headers = httpx2.Headers({"user-agent": "OpenProgram", "accept-encoding": "gzip", "host": hop.url.netloc.decode()})
    headers.update({name: value.strip() for name, value in hop.headers.items()})
    timeout = httpx2.Timeout(MAX_SECONDS, connect=_CONNECT_SECONDS)
    extensions = {"sni_hostname": hop.url.raw_host.decode(), "trace": stop_if_abandoned}
    with httpx2.Client(verify=_tls(), trust_env=False, timeout=timeout) as client:
        for address in addresses:
            pinned = hop.url.copy_with(host=address)
            try:
                with client.stream(hop.method, pinned, headers=headers, json=hop.json, extensions=extensions) as reply:
                    body = bytearray()
                    for chunk in reply.iter_bytes():
                        stop_if_abandoned()
                        body += chunk
                        limit = MAX_DOCUMENT_BYTES if is_document("", bytes(body[:1024])) else MAX_BYTES
                        if len(body) > limit:
                            raise ToolError(f"{_shown(hop.url)} sent more than the limit of {limit >> 20} MiB")
                    received = dict(reply.headers)
                    return _Answer(
                        hop.method, hop.url, reply.status_code, received, reply.charset_encoding, bytes(body)
                    )
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                if address == addresses[-1]:
                    raise
    raise ToolError(f"{hop.url.host} has no address")


@functools.cache
def _tls() -> "ssl.SSLContext":
    import httpx2

    return httpx2.create_ssl_context()

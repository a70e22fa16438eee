"""One request to one URL, with no redirect and no second try."""

import re
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from openprogram.core.network import proxy_for, setup_problem, trusted_certificates
from openprogram.errors import PermissionDenied, ToolError
from openprogram.formats.documents import is_document
from openprogram.formats.encodings import codec_for_label, encoding_of
from openprogram.host.tools.web import addresses
from openprogram.host.tools.web.addresses import denied_for, shown

if TYPE_CHECKING:
    import httpx2

MAX_BYTES = 10 << 20
MAX_DOCUMENT_BYTES = 64 << 20
MAX_SECONDS = 60.0

_CONNECT_SECONDS = 10.0
_META_CHARSET = re.compile(rb"<meta[^<>]+charset\s*=\s*[\"']?\s*([\w:.-]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Hop:
    """`cookies` are those that the hops before it were given."""

    method: str
    url: "httpx2.URL"
    headers: Mapping[str, str]
    json: Any
    cookies: "httpx2.Cookies"


@dataclass(frozen=True)
class Answer:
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
        declared = codec_for_label(self.charset or "")
        if not declared and "html" in self.media_type and (meta := _META_CHARSET.search(self.body[:1024])):
            declared = codec_for_label(meta[1].decode())
            declared = "utf-8" if declared and declared.startswith("utf-16") else declared  # or it could not be read
        try:
            text = encoding_of("", self.body, declared=declared).decode(self.body, "replace")
        except (ToolError, UnicodeError):
            return None
        return None if "\0" in text else text


def send(hop: Hop, is_named: bool, aborted: threading.Event) -> Answer:
    """The work has a thread of its own, because neither a name lookup nor a slow server can be interrupted."""
    import httpx2

    result: Future[Answer] = Future()
    abandoned = threading.Event()
    proxy = proxy_for(str(hop.url))

    def work() -> None:
        try:
            result.set_result(_send_to_any(hop, _hosts_for(hop, is_named, proxy), proxy, abandoned))
        except Exception as error:
            result.set_exception(error)

    deadline = time.monotonic() + MAX_SECONDS
    try:
        if not aborted.is_set():
            threading.Thread(target=work, name="openprogram-http", daemon=True).start()
        while not wait([result], 0.05).done:
            if aborted.is_set():
                raise ToolError(f"The request to {shown(hop.url)} was stopped")
            if time.monotonic() > deadline:
                raise ToolError(f"{shown(hop.url)} did not finish answering within {MAX_SECONDS:g} s")
        return result.result()
    except PermissionDenied:
        raise
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        if isinstance(error, httpx2.ProxyError) and not is_named and not setup_problem(error):
            raise _unchecked(hop, f"The proxy refused a tunnel to the checked address ({error})") from None
        problem = setup_problem(error) or str(error) or type(error).__name__
        way = " through the proxy" if proxy else ""
        raise ToolError(f"{hop.method} {shown(hop.url)} failed{way}: {problem}") from None
    finally:
        abandoned.set()


def _hosts_for(hop: Hop, is_named: bool, proxy: str | None) -> list[str]:
    """The very addresses that were checked: a second lookup, such as a proxy's, could give another answer."""
    host = hop.url.raw_host.decode()
    if proxy and is_named:
        return [host]
    if proxy and proxy.startswith("http") and hop.url.scheme == "http":
        raise _unchecked(hop, "A proxy looks up the address of a plain http:// page itself")
    try:
        found = addresses.resolve(host, addresses.port_of(hop.url))
    except socket.gaierror:
        if proxy:
            raise _unchecked(hop, "Only the proxy can look up its address") from None
        raise
    if not is_named and not all(map(addresses.is_public, found)):
        if proxy:
            raise _unchecked(hop, "Here its address is not public, and the proxy's own is unknown")
        raise denied_for(hop.url, f"{hop.url.host} leads to an address that is not public")
    return found


def _unchecked(hop: Hop, why: str) -> PermissionDenied:
    return denied_for(hop.url, f"Behind the proxy, it cannot be checked that {hop.url.host} is public. {why}")


def _send_to_any(hop: Hop, hosts: list[str], proxy: str | None, abandoned: threading.Event) -> Answer:
    import httpx2

    def stop_if_abandoned(*_: object) -> None:
        if abandoned.is_set():
            raise ToolError("The request was abandoned")

    by_name = httpx2.Request(hop.method, hop.url, cookies=hop.cookies)
    headers = httpx2.Headers({"user-agent": "OpenProgram", "accept-encoding": "gzip", "host": hop.url.netloc.decode()})
    headers.update({name: value.strip() for name, value in hop.headers.items()})
    if "cookie" in by_name.headers:
        headers["cookie"] = "; ".join(filter(None, [by_name.headers["cookie"], headers.get("cookie")]))
    timeout = httpx2.Timeout(MAX_SECONDS, connect=_CONNECT_SECONDS)
    extensions = {"sni_hostname": hop.url.raw_host.decode(), "trace": stop_if_abandoned}
    with httpx2.Client(verify=trusted_certificates(), proxy=proxy, trust_env=False, timeout=timeout) as client:
        for host in hosts:
            pinned = hop.url.copy_with(host=host)
            try:
                with client.stream(hop.method, pinned, headers=headers, json=hop.json, extensions=extensions) as reply:
                    hop.cookies.extract_cookies(httpx2.Response(200, headers=reply.headers, request=by_name))
                    body = _body(hop, reply, stop_if_abandoned)
                    return Answer(
                        hop.method, hop.url, reply.status_code, dict(reply.headers), reply.charset_encoding, body
                    )
            except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
                if host == hosts[-1] or setup_problem(error):
                    raise
    raise ToolError(f"{hop.url.host} has no address")


def _body(hop: Hop, reply: "httpx2.Response", stop_if_abandoned: Callable[[], None]) -> bytes:
    body = bytearray()
    for chunk in reply.iter_bytes():
        stop_if_abandoned()
        body += chunk
        limit = MAX_DOCUMENT_BYTES if is_document("", bytes(body[:1024])) else MAX_BYTES
        if len(body) > limit:
            raise ToolError(f"{shown(hop.url)} sent more than the limit of {limit >> 20} MiB")
    return bytes(body)

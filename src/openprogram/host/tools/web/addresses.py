"""Which URLs and addresses a run may reach."""

import ipaddress
import re
import socket
from typing import TYPE_CHECKING

from openprogram.core.advice import denied
from openprogram.core.grants import Grants
from openprogram.errors import PermissionDenied, ToolError

if TYPE_CHECKING:
    import httpx2

_PORTS = {"http": 80, "https": 443}
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ipaddress.ip_network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.ip_network("192.0.0.0/24")  # older Pythons call most of it global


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


def parse(url: str, base: "httpx2.URL | None" = None) -> "httpx2.URL":
    import httpx2

    try:
        parsed = base.join(url) if base else httpx2.URL(url.strip())
        is_web = parsed.scheme in _PORTS and parsed.host and 0 < port_of(parsed) < 65536
    except (httpx2.InvalidURL, ValueError) as error:
        raise ToolError(f"{url[:200]!r} is not a URL: {error}") from None
    if not is_web:
        raise ToolError(f"{url[:200]!r} is not a web address. Give one that starts with https:// or http://")
    return parsed


def port_of(url: "httpx2.URL") -> int:
    return _PORTS[url.scheme] if url.port is None else url.port


def shown(url: "httpx2.URL") -> str:
    """The URL without the parts that may hold a key."""
    return f"{url.scheme}://{url.netloc.decode()}{url.raw_path.decode().partition('?')[0]}"


def is_named(method: str, url: "httpx2.URL", grants: Grants) -> bool:
    """True if a grant names the host, and False if the request may go ahead only to a public address."""
    if not re.fullmatch("[A-Z-]+", method):
        raise ToolError(f"{method!r} is not an HTTP method")
    hosts = {url.host, url.raw_host.decode()}
    bracketed = {f"[{host}]" if ":" in host else host for host in hosts}
    with_port = {f"{host}:{port_of(url)}" for host in bracketed}
    if (hosts | bracketed | with_port).intersection(grants.values("http")):
        return True
    if method != "GET" or "http" not in grants:
        raise denied_for(url, f"{method} {shown(url)} is not permitted in this run")
    try:
        is_local = not is_public(url.host)
    except ValueError:
        is_local = url.host.rstrip(".").rpartition(".")[2] == "localhost"
    if is_local:
        raise denied_for(url, f"{url.host} is not a public address")
    return False


def denied_for(url: "httpx2.URL", reason: str) -> PermissionDenied:
    return denied(reason, f"http={url.host}")

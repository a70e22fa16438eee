"""What every HTTP client of the host shares: which proxy to use, which certificates to trust, and how long to wait."""

import contextlib
import functools
import ipaddress
import re
import time
from fnmatch import fnmatch
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

if TYPE_CHECKING:
    import ssl

_THIS_MACHINE = ("localhost", "127.0.0.1", "0.0.0.0", "::1")
_PROXY_SCHEMES = {
    "": "http",
    "http": "http",
    "https": "https",
    "socks": "socks5",
    "socks5": "socks5",
    "socks5h": "socks5",
}
_NO_CERTIFICATES = "SSL_CERT_FILE names no readable file of PEM certificates"
_MOST_CAUSES = 10
_PROXY_REFUSAL = re.compile(r"(?:^|failed: )407\b|Invalid username/password|Requested .* from proxy server")
PROXY_WANTS_PASSWORD = "the proxy wants a user name and a password that it knows. Set them as in HTTPS_PROXY=http://USER:PASSWORD@HOST:PORT"


def proxy_for(url: str) -> str | None:
    """From HTTPS_PROXY or HTTP_PROXY, and else ALL_PROXY. A proxy would take `localhost` for its own machine."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    proxies = getproxies()
    if host in _THIS_MACHINE or _is_exempt(host, proxies.get("no", "")):
        return None
    for proxy in filter(None, [proxies.get(parts.scheme), proxies.get("all")]):
        scheme, _, address = proxy.strip().rpartition("://")
        if scheme.lower() in _PROXY_SCHEMES:
            if proxy_bypass(parts.netloc.rpartition("@")[2]):
                return None
            login, at, place = address.rpartition("@")  # a password's # or / would make its start pass for a port
            return f"{_PROXY_SCHEMES[scheme.lower()]}://{quote(login, safe=':%')}{at}{place}"
    return None


def without_proxy_passwords(said: str) -> str:
    """For the words of a library that reads the proxy variables itself. It may quote a password up to a # or a /."""
    from urllib.request import getproxies

    for proxy in getproxies().values():
        password = proxy.rpartition("@")[0].split("://")[-1].partition(":")[2]
        for form in filter(None, [password, re.split("[#/?]", password)[0]]):
            said = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", "[password]", said)
    return said


def _is_exempt(host: str, no_proxy: str) -> bool:
    """By the entries of NO_PROXY that Python does not read: 10.0.0.0/8, *.example.org, a URL, or * among others."""
    for entry in no_proxy.lower().replace(",", " ").split():
        if fnmatch(host, entry.rpartition("://")[2].rstrip("/")):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False


@functools.cache
def trusted_certificates() -> "ssl.SSLContext":
    import httpx2

    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise OSError(f"{_NO_CERTIFICATES}: {error.strerror}") from None


def setup_problem(error: BaseException | None) -> str | None:
    """An untrusted certificate, or a proxy's wrong password. Trying again cannot mend these.

    Each library wraps the error in its own, and some keep only its words.
    """
    for _ in range(_MOST_CAUSES):
        if error is None:
            break
        if _NO_CERTIFICATES in str(error):
            return str(error)
        if "Proxy" in type(error).__name__ and _PROXY_REFUSAL.search(str(error)):
            return PROXY_WANTS_PASSWORD
        if found := re.search(r"certificate verify failed: ([^(]+)", str(error)):
            return (
                f"its certificate is not trusted ({found[1].strip()}). If a proxy or your organisation signs it, "
                "set SSL_CERT_FILE to a PEM file with that authority's certificate"
            )
        error = error.__cause__ or error.__context__
    return None


def seconds_to_wait(retry_after: str) -> float | None:
    """What a Retry-After header asks for, in seconds or as a date."""
    from email.utils import mktime_tz, parsedate_tz

    if re.fullmatch(r"\d+(\.\d+)?", retry_after.strip(), re.ASCII):
        return float(retry_after)
    with contextlib.suppress(ValueError, OverflowError):
        if moment := parsedate_tz(retry_after):
            return max(0.0, mktime_tz(moment) - time.time())
    return None

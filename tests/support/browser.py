"""`openprogram ui` in a child process, a client that keeps no cookie, and the browsers on PATH."""

import http.client
import shutil
import socket
from dataclasses import dataclass
from subprocess import Popen
from urllib.parse import parse_qs, urlencode, urlsplit


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    text: str


@dataclass(frozen=True)
class Ui:
    process: Popen | None
    address: str
    port: int
    token: str

    def path(self, path, /, **query):
        return f"{path}?{urlencode({**query, 'token': self.token})}"

    def url(self, path="/", /, **query):
        return f"http://127.0.0.1:{self.port}{self.path(path, **query)}"

    def get(self, path="/", /, **query):
        return self.request("GET", self.path(path, **query))

    def post(self, path, fields=()):
        return self.request("POST", self.path(path), urlencode(fields, doseq=True))

    def request(self, method, target, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read().decode())
        finally:
            connection.close()


def start_ui(cli, *flags):
    process = cli.start("ui", "--port", "0", *flags)
    address = process.stdout.readline().strip()
    assert address, process.stderr.read()
    parts = urlsplit(address)
    return Ui(process, address, parts.port, parse_qs(parts.query)["token"][0])


def launch_chromium(playwright):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH"
    return playwright.chromium.launch(executable_path=path, args=[*quiet, "--disable-gpu", "--no-first-run"])


def launch_firefox(playwright, closed: socket.socket):
    """Over WebDriver BiDi. All but loopback traffic goes to a proxy at `closed`, a bound port that does not listen."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    assert path, "firefox-esr is not on PATH"
    off = [
        "app.normandy.enabled",
        "datareporting.healthreport.uploadEnabled",
        "datareporting.policy.dataSubmissionEnabled",
        "network.captive-portal-service.enabled",
        "network.connectivity-service.enabled",
        "network.proxy.allow_bypass",
        "network.proxy.failover_direct",
        "toolkit.telemetry.enabled",
    ]
    preferences = dict.fromkeys(off, False) | {"network.proxy.type": 1, "network.dns.disabled": True}
    for scheme in ("http", "ssl"):
        preferences |= {f"network.proxy.{scheme}": "127.0.0.1", f"network.proxy.{scheme}_port": closed.getsockname()[1]}
    return playwright.firefox.launch(channel="moz-firefox", executable_path=path, firefox_user_prefs=preferences)

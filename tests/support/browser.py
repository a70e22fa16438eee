"""`openprogram ui` in a child process, a client that keeps no cookie, and the Chromium on PATH."""

import http.client
import shutil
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
    process: Popen
    address: str
    port: int
    token: str

    def path(self, path, **query):
        return f"{path}?{urlencode({**query, 'token': self.token})}"

    def url(self, path="/", **query):
        return f"http://127.0.0.1:{self.port}{self.path(path, **query)}"

    def get(self, path="/", **query):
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

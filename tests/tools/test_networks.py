"""Busy sites, proxies and certificates, all on ports of the test's own. Names resolve through an injected resolver."""

import base64
import contextlib
import os
import re
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.provider import KEY, MockProvider

from openprogram.core import network
from openprogram.core.grants import Grants
from openprogram.errors import PermissionDenied, ToolError
from openprogram.host.tools.web import addresses, requests
from openprogram.packages import dependencies


@pytest.fixture(autouse=True)
def network_of_our_own(monkeypatch):
    for name in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)
    monkeypatch.setattr(addresses, "resolve", lambda host, port: ["127.0.0.1"])
    network.trusted_certificates.cache_clear()
    yield
    network.trusted_certificates.cache_clear()


@pytest.fixture
def serve():
    """Starts a server, and gives its port."""
    with contextlib.ExitStack() as stack:

        def start(server):
            server.daemon_threads = True
            server.handle_error = lambda *_: None
            threading.Thread(target=stack.enter_context(server).serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            return server.server_address[1]

        yield start


def site(answer, certificate=None):
    """`answer(request)` gives a status, a body and headers."""

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, headers = answer(self)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_CONNECT = do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, certificate.with_name("key"))
        server.socket = context.wrap_socket(server.socket, server_side=True)
    return server


def proxy(port, asked, refuses=False):
    """An HTTP and SOCKS 5 proxy that leads to `port`, whatever it is `asked` for."""

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            first = self.request.recv(65536)
            if first[0] == 5:
                self.request.sendall(b"\5\0")
                asked.append("SOCKS " + self.request.recv(300)[5:-2].decode())
                self.request.sendall(b"\5\0\0\1" + bytes(6))
                first = b""
            else:
                asked.append(" ".join(first.decode().split()[:2]))
            if first.startswith(b"CONNECT"):
                self.request.sendall(b"HTTP/1.1 403 No\r\n\r\n" if refuses else b"HTTP/1.1 200 OK\r\n\r\n")
                first = b""
            with socket.create_connection(("127.0.0.1", port)) as far:
                far.sendall(first.replace(b" http://a.test/", b" /"))
                ends = {self.request: far, far: self.request}
                while data := (end := select.select(ends, [], [])[0][0]).recv(65536):
                    ends[end].sendall(data)

    return socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=t -addext"
    names = "subjectAltName=DNS:a.test,IP:127.0.0.1"
    subprocess.run([*command.split(), names], cwd=folder, check=True, capture_output=True)
    return folder / "cert"


def fetch(url, allow=("http=a.test", "http=b.test"), told=None):
    caller = requests.Caller(Grants.parse(allow), threading.Event(), (told if told is not None else []).append)
    return requests.fetch_url(url, caller)


def page(_):
    return 200, b"page", {}


@pytest.mark.parametrize("status", [429, 503])
def test_a_read_waits_as_long_as_the_site_asks(serve, status):
    opens = int(time.time()) + 2
    wait = {429: "1", 503: formatdate(opens, usegmt=True)}[status]
    port = serve(site(lambda request: page(request) if time.time() > opens else (status, b"", {"Retry-After": wait})))
    told = []
    assert fetch(f"http://a.test:{port}/", told=told) == "page"
    assert 1 <= len(told) <= 3 and f"status {status}" in told[0]


def test_it_gives_up_on_a_long_wait_a_bare_503_and_a_send(serve):
    seen = []
    headers = {"/long": {"Retry-After": "86400"}, "/bare": {}, "/ever": {"Retry-After": "0"}}
    url = f"http://a.test:{serve(site(lambda request: seen.append(request.path) or (503, b'', headers[request.path])))}"
    for path, cause in {"/long": "a wait of 86,400 s", "/bare": "503", "/ever": "503"}.items():
        with pytest.raises(ToolError, match=cause):
            fetch(url + path)
    assert seen == ["/long", "/bare", *["/ever"] * 6]
    caller = requests.Caller(Grants.parse(["http=a.test"]), threading.Event())
    assert (requests.http_request("POST", f"{url}/ever", None, None, caller)["status"], len(seen)) == (503, 9)


def test_a_batch_keeps_to_three_connections_and_outlasts_a_rate_limit(serve):
    now, counts, served = [], [], [0.0]

    def answer(request):
        now.append(1)
        counts.append(len(now))
        time.sleep(0.005)
        now.pop()
        if time.monotonic() - served[0] < 0.02:
            return 429, b"", {"Retry-After": "0.02"}
        served[0] = time.monotonic()
        return page(request)

    with ThreadPoolExecutor(30) as pool:
        assert set(pool.map(fetch, [f"http://a.test:{serve(site(answer))}/"] * 30)) == {"page"}
    assert max(counts) <= 3 < len(counts) - 30


def test_a_cookie_goes_through_a_redirect_but_not_to_another_host(serve):
    def answer(request):
        if request.path == "/":
            return 200, request.headers.get("Cookie", "none").encode(), {}
        return 302, b"", {"Location": f"http://{request.path[1:]}:{port}/", "Set-Cookie": "seen=1; Path=/"}

    port = serve(site(answer))
    assert [fetch(f"http://a.test:{port}/{path}") for path in ("a.test", "b.test", "")] == ["seen=1", "none", "none"]


@pytest.mark.parametrize(
    ("label", "text", "codec"),
    [("iso-8859-1", "€50 – it’s", "cp1252"), ("gb2312", "朱镕基𠀀", "gb18030"), ("x-sjis", "①髙橋", "cp932")],
)
def test_a_charset_is_read_as_browsers_read_it(serve, label, text, codec):
    pages = {
        "/header": (200, text.encode(codec), {"Content-Type": f"text/plain; charset={label}"}),
        "/meta": (200, f'<meta charset="{label}"><p>{text}'.encode(codec), {"Content-Type": "text/html"}),
    }
    port = serve(site(lambda request: pages[request.path]))
    assert [text in fetch(f"http://a.test:{port}{path}") for path in pages] == [True, True]


@pytest.mark.parametrize(("scheme", "request_line"), [("http://", "CONNECT a.test:443"), ("socks://", "SOCKS a.test")])
def test_a_named_host_is_left_to_the_proxy(serve, certificate, monkeypatch, scheme, request_line):
    asked = []
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}127.0.0.1:{serve(proxy(serve(site(page, certificate)), asked))}")
    monkeypatch.setattr(addresses, "resolve", None)
    assert (fetch("https://a.test/"), asked) == ("page", [request_line])


def test_behind_a_proxy_plain_http_keeps_the_address_check_or_says_that_it_cannot(serve, certificate, monkeypatch):
    def lookup_fails(*_):
        raise socket.gaierror

    def refusal(url):
        with pytest.raises(PermissionDenied, match=r"cannot be checked.*--allow http=a\.test") as caught:
            fetch(url, ["http"])
        return str(caught.value)

    asked = []
    port = serve(site(page, certificate))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("ALL_PROXY", f"127.0.0.1:{serve(proxy(port, asked))}")
    assert "not public" in refusal("https://a.test/")
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.1" or int(address))
    assert "plain http://" in refusal("http://a.test/")
    assert (fetch("https://a.test/", ["http"]), asked) == ("page", ["CONNECT 127.0.0.1:443"])
    monkeypatch.setenv("ALL_PROXY", f"127.0.0.1:{serve(proxy(port, asked, refuses=True))}")
    assert "refused a tunnel" in refusal("https://a.test/")
    monkeypatch.setattr(addresses, "resolve", lookup_fails)
    assert "Only the proxy" in refusal("https://a.test/")


def test_which_proxy_is_chosen(monkeypatch):
    monkeypatch.setenv("https_proxy", "user:word@proxy.test:3128")
    monkeypatch.setenv("all_proxy", "socks5h://socks.test:1080")
    monkeypatch.setenv("no_proxy", ".inside.test, 10.0.0.0/8")
    direct = ["https://localhost:1/", "http://[::1]/", "http://127.0.0.1", "https://a.inside.test", "http://10.1.2.3"]
    assert set(map(network.proxy_for, direct)) == {None}
    assert network.proxy_for("https://a.test") == "http://user:word@proxy.test:3128"
    assert network.proxy_for("http://a.test") == "socks5://socks.test:1080"
    monkeypatch.setenv("all_proxy", "socks4://socks.test:1080")
    assert network.proxy_for("http://a.test") is None


def test_a_model_is_reached_through_socks_and_a_local_mcp_server_is_not(serve, cli, home):
    asked, reached = [], []
    port = serve(site(lambda request: reached.append(request.path) or (401, b"", {})))
    home.mkdir()
    (home / "config.toml").write_text(f'[mcp.local]\nurl = "http://127.0.0.1:{port}/mcp"')
    with MockProvider(["hello"]) as mock:
        mock_port = int(mock.env["OPENAI_BASE_URL"].split(":")[2].split("/")[0])
        socks = f"socks5://127.0.0.1:{serve(proxy(mock_port, asked))}"
        cli.env = mock.env | {"OPENAI_BASE_URL": "http://a.test/v1", "all_proxy": socks}
        assert cli("run", cli.draft("def workflow(): return llm('Hi')"), "--json").json["result"] == "hello"
        failed = cli("run", cli.draft("def workflow(): return agent('Hi')"), "--allow", "mcp=local")
    assert (asked, reached[0], "HTTP 401" in failed.stderr) == (["SOCKS a.test"], "/mcp", True)


@pytest.mark.parametrize("family", ["openai", "anthropic"])
def test_an_untrusted_certificate_fails_at_once_with_the_cure(serve, certificate, cli, family):
    port = serve(site(page, certificate))
    with pytest.raises(ToolError, match=r"not trusted.*SSL_CERT_FILE"):
        fetch(f"https://a.test:{port}/")
    name = family.upper()
    cli.env = {f"{name}_BASE_URL": f"https://127.0.0.1:{port}", f"{name}_API_KEY": KEY}
    for more in ({}, {"SSL_CERT_FILE": "/nowhere"}):
        failed = cli("run", cli.draft("def workflow(): return llm('Hi')"), "--model", f"{family}:mock", env=more)
        assert ("SSL_CERT_FILE" in failed.stderr, "Trying again" in failed.stderr) == (True, False), failed.stderr


@pytest.mark.parametrize("told_by", ["a file", "a variable"])
def test_a_dependency_comes_from_pips_index_unless_uv_has_one(release, serve, tmp_path, monkeypatch, told_by):
    release("1.0")
    [wheel] = (tmp_path / "index").glob("*.whl")
    listing = (200, f'<a href="/{wheel.name}">{wheel.name}</a>'.encode(), {"Content-Type": "text/html"})
    seen = []

    def answer(request):
        seen.append(request.path)
        return listing if request.path == "/simple/tiny/" else (200, wheel.read_bytes(), {})

    url = f"http://127.0.0.1:{serve(site(answer))}/simple"
    (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = {url}\nextra-index-url =\nfind-links = /nowhere")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf") if told_by == "a file" else "/dev/null")
    monkeypatch.setenv("PIP_INDEX_URL", url if told_by == "a variable" else "")
    assert (dependencies.resolve(["tiny"], {}), seen) == ({"tiny": "1.0"}, [])
    (tmp_path / "uv.toml").write_text("")
    assert (dependencies.resolve(["tiny>0"], {}), seen[0]) == ({"tiny": "1.0"}, "/simple/tiny/")


@pytest.mark.parametrize("entry", ["*.inside.test", "localhost,*", "https://a.inside.test", "x.test A.inside.test"])
def test_no_proxy_is_read_as_people_write_it(monkeypatch, entry):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", entry)
    assert network.proxy_for("https://a.inside.test") is None


def asking_for_a_password(given):
    def answer(request):
        given.append(base64.b64decode(request.headers.get("Proxy-Authorization", "").removeprefix("Basic ")))
        return 407, b"", {"Content-Length": "0"}

    return site(answer)


@pytest.mark.parametrize("allow", ["http", "http=a.test"])
def test_a_proxys_password_may_have_any_character(serve, monkeypatch, allow):
    given = []
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.1" or int(address))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:s3cret#/?@%21@127.0.0.1:{serve(asking_for_a_password(given))}")
    with pytest.raises(ToolError, match="proxy wants a user name"):
        fetch("https://a.test/", [allow])
    assert given == [b"me:s3cret#/?@!"]


@pytest.mark.parametrize(
    ("family", "scheme", "password"),
    [
        ("openai", "https", "s3cret#1"),
        ("openai", "http", "s3cret"),
        ("anthropic", "https", "s3cret/1"),
        ("anthropic", "http", "s3cret"),
        ("bedrock", "https", "s3cret"),
    ],
)
def test_a_wrong_proxy_password_stops_the_run_at_once_and_is_not_shown(serve, cli, family, scheme, password):
    given = []
    cli.env = model_at(family, f"{scheme}://a.test")
    cli.env["all_proxy"] = f"http://me:{password}@127.0.0.1:{serve(asking_for_a_password(given))}"
    cli.env["https_proxy"] = cli.env["all_proxy"]
    said = cli("run", cli.draft("def workflow(): return llm('Hi')")).stderr
    assert re.search("ProviderUnavailable.*proxy wants a user name", said), said
    assert ("s3cret" in said, len(given)) == (False, 1)


def model_at(family, url):
    if family != "bedrock":
        return {f"{family.upper()}_BASE_URL": url, f"{family.upper()}_API_KEY": KEY, "OPENPROGRAM_MODEL": f"{family}:m"}
    aws = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": url, "AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_REGION": "us-east-1"}
    return aws | {"AWS_EC2_METADATA_DISABLED": "true", "OPENPROGRAM_MODEL": "bedrock:us.anthropic.claude-sonnet-5-5"}


def test_bedrock_names_its_own_variable_for_certificates(serve, certificate, cli):
    cli.env = model_at("bedrock", f"https://127.0.0.1:{serve(site(page, certificate))}")
    said = cli("run", cli.draft("def workflow(): return llm('Hi')")).stderr
    assert ("AWS_CA_BUNDLE" in said, "Trying again" in said) == (True, False), said


def test_a_librarys_words_lose_the_proxys_password(monkeypatch):
    address = "me:s3cret#1@proxy.test"
    monkeypatch.setenv("https_proxy", f"http://{address}")
    said = network.without_proxy_passwords(f"Invalid port 's3cret' in {address}")
    assert said == "Invalid port '[password]' in me:[password]@proxy.test"


def test_a_socks_variable_does_not_stop_a_models_download(serve, tmp_path):
    pytest.importorskip("huggingface_hub")
    reached = []
    url = f"http://127.0.0.1:{serve(site(lambda request: reached.append(request.path) or (404, b'', {})))}"
    env = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
    env["all_proxy"] = url.replace("http", "socks")
    code = "import openprogram.embedded.engine.weights as w; w.folder_of(w.DEFAULT, w.Control(), may_download=True)"
    said = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stderr
    assert any("SmolLM3" in path for path in reached), said

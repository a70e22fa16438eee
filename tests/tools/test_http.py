"""HTTP against a server of the test's own. Every name resolves to it, through an injected resolver."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from support.documents import SCAN, pdf

from openprogram.core.grants import Grants
from openprogram.errors import PermissionDenied, ToolError
from openprogram.host.tools.web import addresses, requests, sending

PAGE = (
    "<title>T</title><script>evil()</script><style>p{}</style><form><h1>Café &amp; tea</h1><a href=/x>more</a></form>"
)
BODIES = {
    "/page": ("text/html; charset=utf-8", PAGE.encode()),
    "/gbk": ("text/html", '<meta charset="gbk"><p>中文内容</p>'.encode("gbk")),
    "/plain": ("text/plain; charset=nonsense", b"\xef\xbb\xbf<b>as is</b>"),
    "/paper": ("application/octet-stream", pdf("Results", SCAN)),
    "/old": ("text/csv", "déjà vu, très tôt".encode("cp1252")),
    "/marked": ("text/plain; charset=iso-8859-1", "\ufeffdéjà".encode("utf-32-be")),
    "/png": ("image/png", b"\x89PNG\0\0"),
    "/bomb": ("text/plain", gzip.compress(b"a" * (sending.MAX_BYTES + 1), 1)),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.seen.append(self.path)
        echo = {"method": self.command, "body": sent, **{name.lower(): value for name, value in self.headers.items()}}
        kind, body = BODIES.get(self.path, ("application/json", json.dumps(echo).encode()))
        status, _, target = self.path[1:].partition("?")
        if self.path == "/stall":
            self.server.stalled.set()
            self.server.over.wait()
            return
        self.send_response(int(status) if status.isdigit() else 200)
        self.send_header("Content-Type", kind)
        self.send_header("Location", unquote(target) or self.path)
        if self.path == "/bomb":
            self.send_header("Content-Encoding", "gzip")
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(addresses, "resolve", lambda host, port: ["127.0.0.1"])
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.stalled, server.over = [], threading.Event(), threading.Event()
        server.a, server.b = (f"http://{name}.test:{server.server_port}" for name in "ab")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.over.set()
        server.shutdown()


def fetch(url, allow=("http=a.test",), aborted=None):
    return requests.fetch_url(url, requests.Caller(Grants.parse(allow), aborted or threading.Event()))


def request(method, url, headers=None, body=None, allow=("http=a.test", "http=b.test")):
    return requests.http_request(method, url, headers, body, requests.Caller(Grants.parse(allow), threading.Event()))


def test_documents_and_undeclared_encodings_are_read(server):
    assert fetch(f"{server.a}/paper").startswith("Results\n\n[Page 2 has no text layer")
    assert fetch(f"{server.a}/old") == "déjà vu, très tôt"
    assert "not readable text" in request("GET", f"{server.a}/paper")["text"]


def test_pages_come_as_readable_text(server):
    text = fetch(f"{server.a}/page")
    assert "# Café & tea" in text and f"[more]({server.a}/x)" in text
    assert "evil" not in text and "p{}" not in text
    assert "中文内容" in fetch(f"{server.a}/gbk")
    assert fetch(f"{server.a}/marked") == "déjà"
    assert fetch(f"{server.a}/plain") == "<b>as is</b>"


@pytest.mark.parametrize(
    ("path", "cause"), [("/404?key=SECRET", "404"), ("/png", "image/png"), ("/bomb", "limit"), ("/302", "redirects")]
)
def test_a_page_that_cannot_be_read_is_an_error(server, path, cause):
    with pytest.raises(ToolError, match=cause) as caught:
        fetch(server.a + path)
    assert "SECRET" not in str(caught.value)


def test_an_error_status_is_a_result_of_http_request(server):
    response = request("post", f"{server.a}/500", {"Host": "other.test"}, {"a": 1})
    assert (response["status"], response["headers"]["content-type"]) == (500, "application/json")
    echo = json.loads(response["text"])
    assert (json.loads(echo["body"]), echo["host"]) == ({"a": 1}, server.a.removeprefix("http://"))


def test_requests_need_their_grant(server):
    port = server.server_port
    for method, url, allow in [
        ("GET", server.a, []),
        ("POST", server.a, ["http"]),
        ("GET", server.b, ["http=a.test"]),
        ("GET", f"http://a.test@b.test:{port}", ["http=a.test"]),
        ("GET", server.a, [f"http=a.test:{port + 1}"]),
        ("GET", f"http://127.0.0.1:{port}", ["http"]),
        ("GET", f"http://localhost:{port}", ["http"]),
    ]:
        with pytest.raises(PermissionDenied, match="--allow http="):
            requests.check(method, url, Grants.parse(allow))
    assert request("POST", server.a, allow=[f"http=A.test:{port}"])["status"] == 200


def test_a_name_or_a_redirect_that_leads_to_a_private_address_is_not_followed(server):
    with pytest.raises(PermissionDenied, match="not public"):
        fetch(f"{server.b}/private", ["http"])
    for allow in (["http=a.test"], ["http", "http=a.test"]):
        with pytest.raises(PermissionDenied, match=r"http=b\.test"):
            fetch(f"{server.a}/302?{server.b}/private", allow)
    assert "/private" not in server.seen


def test_the_address_that_was_checked_is_the_one_connected_to(server, monkeypatch):
    answers, checked = [["127.0.0.1"]], []
    monkeypatch.setattr(addresses, "resolve", lambda host, port: answers.pop())
    monkeypatch.setattr(addresses, "is_public", lambda address: checked.append(address) or True)
    assert fetch(f"{server.a}/plain", ["http"]) == "<b>as is</b>"
    assert checked[-1] == "127.0.0.1"


def test_which_addresses_are_public():
    private = [
        "10.1.2.3",
        "100.64.0.1",
        "169.254.1.1",
        "0.0.0.0",
        "224.0.0.1",
        "192.0.0.200",
        "::1",
        "fe80::1",
        "fec0::1",
    ]
    wrapped = ["::ffff:10.1.2.3", "::10.1.2.3", "64:ff9b::10.1.2.3", "2002:a01:203::"]
    assert not [address for address in private + wrapped if addresses.is_public(address)]
    assert all(map(addresses.is_public, ["11.1.2.3", "2600::1", "64:ff9b::11.1.2.3"]))


def test_credentials_stay_with_their_origin(server):
    headers = {"Authorization": "SECRET", "X-Api-Key": "SECRET", "Cookie": "SECRET"}
    assert request("GET", f"{server.a}/302?/echo", headers)["text"].count("SECRET") == 3
    assert "SECRET" not in request("GET", f"{server.a}/302?{server.b}/echo", headers)["text"]


@pytest.mark.parametrize(("status", "method", "body"), [(303, "GET", ""), (307, "POST", "1")])
def test_redirects_keep_or_drop_the_body_as_their_status_says(server, status, method, body):
    echo = json.loads(request("POST", f"{server.a}/{status}?/echo", body=1)["text"])
    assert (echo["method"], echo["body"]) == (method, body)


def test_a_stalled_server_is_left_on_abort_and_at_the_time_limit(server, monkeypatch):
    with pytest.raises(ToolError, match="stopped"):
        fetch(f"{server.a}/stall", aborted=server.stalled)
    monkeypatch.setattr(sending, "MAX_SECONDS", 0.2)
    with pytest.raises(ToolError, match=r"within|timed out"):
        fetch(f"{server.a}/stall")


def test_bad_input_is_named(server):
    for url in ["file:///x", "a.test/page", "http://", "http://a.test:99999", "http://a.test/\n/x"]:
        with pytest.raises(ToolError, match="is not a"):
            requests.check("GET", url, Grants.parse(["http"]))
    with pytest.raises(ToolError, match="X-Key") as caught:
        request("GET", server.a, {"X-Key": "SECRET\r\nOther: 1"})
    assert "SECRET" not in str(caught.value)
    assert not server.seen


def test_a_confined_workflow_has_the_host_post_once_over_two_attempts(server, cli):
    address = f"127.0.0.1:{server.server_port}"
    draft = cli.draft(f"""
        def workflow():
            status = http_request("POST", "http://{address}/201", json=[1]).status
            return [status, ask_user("Go on?"), fetch_url("http://{address}/plain")]
    """)
    assert cli("run", draft, "--id", "r", "--allow", f"http={address}").returncode == 3
    assert cli("resume", "r", "--answer", "yes", "--json").json["result"] == [201, "yes", "<b>as is</b>"]
    assert server.seen == ["/201", "/plain"]

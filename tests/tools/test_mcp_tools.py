"""MCP servers, through the real SDK on both sides."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.provider import MockProvider, call

from openprogram.core.settings import home
from openprogram.errors import Refused, ToolError
from openprogram.host.tools.mcp.schemas import without_root_union
from openprogram.host.tools.mcp.tools import McpTools

SERVER = str(Path(__file__).with_name("sample_mcp_server.py"))
STDIO = f"command = {json.dumps(sys.executable)}\nargs = [{json.dumps(SERVER)}]\nenv = {{ GIVEN = 'by-config' }}"
NEVER = threading.Event()


def configure(table):
    home().mkdir(exist_ok=True)
    (home() / "config.toml").write_text(f"[mcp.shop]\n{table}\n")


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return not state or state.startswith("Z")


def test_a_stdio_server_serves_many_threads_gets_no_keys_and_comes_back_after_a_crash(monkeypatch, capfd, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", "sk-canary")
    configure(STDIO)
    with contextlib.closing(McpTools(["shop"])) as tools:
        names = [spec.name for spec in tools.specs()]
        assert len(set(names)) == 5 and all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
        assert (tools.effect("shop__add"), tools.effect("shop__fail")) == ("read", "once")
        with ThreadPoolExecutor(8) as pool:
            sums = pool.map(lambda n: tools.call("shop__add", {"a": n, "b": 1}, NEVER), range(20))
            assert list(sums) == [str(n + 1) for n in range(20)]
        for name, cause in [("fail", "out of stock"), ("add", "required"), ("other", "No granted"), ("crash", "shop")]:
            with pytest.raises(ToolError, match=cause):
                tools.call(f"shop__{name}", {}, NEVER)
        pid, environment = tools.call(names[-1], {}, NEVER).split(" ", 1)
        assert "by-config" in environment and "canary" not in environment
        os.kill(int(pid), signal.SIGKILL)  # between calls, so no call is lost
        eventually(lambda: not list(tmp_path.glob("openprogram-mcp-*")))
        pid = tools.call(names[-1], {}, NEVER).split()[0]
    eventually(lambda: is_gone(pid))
    assert "Traceback" not in capfd.readouterr().err


def test_a_busy_server_ends_with_a_killed_host(tmp_path):
    configure(STDIO)
    code = f"""if True:
        import threading
        from openprogram.host.tools.mcp.tools import McpTools
        tools = McpTools(["shop"])
        print(tools.call(tools.specs()[-1].name, {{}}, threading.Event()), flush=True)
        tools.call("shop__hang", {{"marker": {str(tmp_path / "busy")!r}}}, threading.Event())"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as host:
        try:
            pid = host.stdout.readline().split()[0]
            eventually((tmp_path / "busy").exists)
        finally:
            host.kill()
    eventually(lambda: is_gone(pid))


def test_an_http_server_is_called_and_a_hung_call_can_be_stopped(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        configure(f"url = 'http://127.0.0.1:{listener.getsockname()[1]}/mcp'")
        server = subprocess.Popen([sys.executable, SERVER, str(listener.fileno())], pass_fds=[listener.fileno()])
    try:
        with contextlib.closing(McpTools(["shop"])) as tools, ThreadPoolExecutor() as pool:
            assert tools.call("shop__add", {"a": 2, "b": 3}, NEVER) == "5"
            aborted = threading.Event()
            call = pool.submit(tools.call, "shop__hang", {"marker": str(tmp_path / "busy")}, aborted)
            eventually((tmp_path / "busy").exists)
            aborted.set()
            with pytest.raises(ToolError, match="stopped"):
                call.result()
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("comand = 'x'", "Did you mean 'command'"),
        ("command = 'x'\nargs = 'y'", "list of strings"),
        ("command = 'x'\nenv = { A = 1 }", "table of strings"),
        ("", "either"),
        ("url = 'shop.test'", "https://"),
    ],
)
def test_a_bad_table_is_refused(table, cause):
    configure(table)
    with pytest.raises(Refused, match=cause):
        McpTools(["shop"])


def test_a_missing_server_or_program_is_named(tmp_path):
    configure(f"command = {json.dumps(os.fspath(tmp_path / 'absent'))}")
    with pytest.raises(Refused, match=r"\[mcp.other\].*shop"):
        McpTools(["other"])
    with contextlib.closing(McpTools(["shop"])) as tools, pytest.raises(ToolError, match="absent: No such file"):
        tools.specs()


def test_an_agent_uses_a_granted_server_and_an_unknown_one_stores_no_run(cli):
    configure(STDIO)
    draft = cli.draft("def workflow():\n    return agent('Add 2 and 3')")
    assert cli("run", draft, "--allow", "mcp=other").returncode == 2
    assert cli("runs", "--json").json == []
    with MockProvider([call("shop__add", a=2, b=3), "Five"]) as mock:
        assert cli("run", draft, "--allow", "mcp=shop", "--json", env=mock.env).json["result"] == "Five"
    assert mock.requests[-1].results == ["5"]
    assert mock.requests[0].system.count("Prices are in cents.") == 1


@contextlib.contextmanager
def http_server(answer):
    """`answer(message)` gives an HTTP status, or the result of any request but the handshake."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            result = answer(message) if message["method"].startswith("tools/") else 202 if "id" not in message else 400
            if message["method"] == "initialize":
                result = {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {},
                    "serverInfo": {"name": "", "version": ""},
                }
            body = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}).encode()
            self.send_response(result if isinstance(result, int) else 200)
            for name, value in {"Content-Type": "application/json", "Mcp-Session-Id": "one"}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"{}" if isinstance(result, int) else body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        configure(f"url = 'http://127.0.0.1:{server.server_port}/mcp'")
        with contextlib.closing(McpTools(["shop"])) as tools:
            yield tools
        server.shutdown()


def test_a_call_is_repeated_only_if_its_session_was_gone_and_a_refusal_names_its_status():
    rows = {"content": [{"type": "text", "text": "Found 2 rows"}], "structuredContent": {"rows": [17, 42]}}
    replies = [{"tools": [{"name": "t", "inputSchema": {"type": "object"}}]}, 404, rows, 500, 401]
    with http_server(lambda message: replies.pop(0)) as tools:
        assert tools.call("shop__t", {}, NEVER) == 'Found 2 rows\n{"rows": [17, 42]}'
        for cause in ("HTTP 500", "HTTP 401.*`headers`"):
            with pytest.raises(ToolError, match=cause):
                tools.call("shop__t", {}, NEVER)


def test_a_union_at_the_root_becomes_one_object():
    cat = {"properties": {"kind": {"const": "cat"}, "lives": {"type": "integer"}}, "required": ["kind"]}
    dog = {"properties": {"kind": {"const": "dog"}, "toy": {"type": "string"}}, "required": ["kind", "toy"]}
    schema = {"type": "object", "oneOf": [{"$ref": "#/$defs/cat"}, dog], "$defs": {"cat": cat}}
    with http_server(lambda message: {"tools": [{"name": "t", "inputSchema": schema}]}) as tools:
        [spec] = tools.specs()
    assert "oneOf" not in spec.parameters
    assert (list(spec.parameters["properties"]), spec.parameters["required"]) == (["kind", "lives", "toy"], ["kind"])
    assert spec.description.endswith("kind='cat', lives (optional); kind='dog', toy.")
    loop = {"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}] * 9, "required": ["x"]}}}
    assert without_root_union(loop)[0]["required"] == ["x"]


def test_a_tilde_in_a_servers_arguments_is_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    configure("command = 'sh'\nargs = ['-c', 'echo $0 $@ >&2', '~/a', '--in=~', 'b~', '~no-such-user']")
    said = "/home/someone/a --in=/home/someone b~ ~no-such-user"
    with contextlib.closing(McpTools(["shop"])) as tools, pytest.raises(ToolError, match=said):
        tools.specs()

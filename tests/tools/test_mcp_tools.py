"""MCP servers, through the real SDK on both sides."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.provider import MockProvider, call

from openprogram.core.settings import home
from openprogram.errors import Refused, ToolError
from openprogram.host.mcp_tools import McpTools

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


def test_a_stdio_server_serves_many_threads_gets_no_keys_and_comes_back_after_a_crash(monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-canary")
    configure(STDIO)
    with contextlib.closing(McpTools(["shop"])) as tools:
        names = [spec.name for spec in tools.specs()]
        assert len(set(names)) == 5 and all(re.fullmatch(r"[\w-]{1,64}", name) for name in names)
        assert (tools.effect("shop__add"), tools.effect("shop__fail")) == ("read", "write")
        with ThreadPoolExecutor(8) as pool:
            sums = pool.map(lambda n: tools.call("shop__add", {"a": n, "b": 1}, NEVER), range(20))
            assert list(sums) == [str(n + 1) for n in range(20)]
        for name, cause in [("fail", "out of stock"), ("add", "required"), ("other", "No granted"), ("crash", "shop")]:
            with pytest.raises(ToolError, match=cause):
                tools.call(f"shop__{name}", {}, NEVER)
        pid, environment = tools.call(names[-1], {}, NEVER).split(" ", 1)
        assert "by-config" in environment and "canary" not in environment
    eventually(lambda: is_gone(pid))
    assert "Traceback" not in capfd.readouterr().err


def test_a_busy_server_ends_with_a_killed_host(tmp_path):
    configure(STDIO)
    code = f"""if True:
        import threading
        from openprogram.host.mcp_tools import McpTools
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

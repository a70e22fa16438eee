"""The MCP project's own server against our client, and its TypeScript client against our server."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.packages import make_package

from openprogram.core.settings import home
from openprogram.host.tools.mcp.tools import McpTools
from openprogram.journal import open_journal

NODE = Path(__file__).with_name("node")
EVERYTHING = NODE / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
NEVER = threading.Event()


@pytest.fixture(autouse=True)
def installed():
    if not EVERYTHING.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Run: npm install --prefix {NODE}")


def connected(table):
    home().mkdir(exist_ok=True)
    (home() / "config.toml").write_text(f"[mcp.all]\n{table}\n")
    return contextlib.closing(McpTools(["all"]))


def test_server_everything_over_stdio():
    with connected(f"command = 'node'\nargs = {json.dumps([str(EVERYTHING), 'stdio'])}") as tools:
        assert all("Everything" in spec.instructions for spec in tools.specs())
        assert (tools.effect("all__echo"), tools.effect("all__toggle-simulated-logging")) == ("read", "once")
        assert tools.call("all__echo", {"message": "你好"}, NEVER) == "Echo: 你好"
        assert "temperature" in json.loads(tools.call("all__get-structured-content", {"location": "Chicago"}, NEVER))
        assert "[image/png content" in tools.call("all__get-tiny-image", {}, NEVER)
        assert "[resource demo://" in tools.call("all__get-resource-links", {"count": 1}, NEVER)


def test_server_everything_over_http_is_reached_again_after_a_restart():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        connected(f"url = 'http://127.0.0.1:{listener.getsockname()[1]}/mcp'") as tools,
    ):
        command = ["node", "--require", NODE / "listen.cjs", EVERYTHING, "streamableHttp"]
        variables = {"PATH": os.environ["PATH"], "LISTEN_FD": str(listener.fileno())}
        for number in range(2):
            with subprocess.Popen(command, env=variables, pass_fds=[listener.fileno()]) as server:
                try:
                    assert tools.call("all__get-sum", {"a": number, "b": 40}, NEVER).endswith(f"{number + 40}.")
                finally:
                    server.kill()


def test_the_typescript_client_answers_a_question_and_gets_a_run_that_outlasted_its_timeout(workspace):
    make_package("asker", "return ask_user(task, ['red', 'blue'])", top="from openprogram import ask_user")
    make_package("slow", "while not os.path.exists(task): time.sleep(0.05)\n    return 'late'", top="import os, time")
    output = subprocess.check_output(["node", NODE / "client.mjs", sys.executable], cwd=workspace, timeout=120)
    seen = json.loads(output)
    assert seen.pop("progress") > 0
    tools = ["asker", "slow", "get-run", "cancel-run", "read-run", "run-draft", "draft-guide", "search-packages"]
    assert seen == {"errors": [], "tools": tools, "answered": "blue", "timeout": -32001, "fetched": "late"}
    with open_journal() as journal:
        assert [run.status for run in journal.runs()] == ["completed"] * 2

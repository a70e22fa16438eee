"""`openprogram mcp`, driven by the official client."""

import json
import os
import signal
import subprocess
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters, types
from support.commands import wait_until
from support.packages import make_package
from support.provider import FOREVER, Answer, MockProvider

from openprogram.journal import open_journal

TOOLS = "from openprogram import ask_user\nfrom openprogram.tools import write_file"
OWN_TOOLS = ["get-run", "cancel-run", "read-run", "run-draft", "draft-guide", "search-packages"]


def served(scenario, *flags, env=(), **options):
    async def connected():
        arguments = ["-m", "openprogram", "mcp", *flags]
        server = StdioServerParameters(command=sys.executable, args=arguments, env={**os.environ, **dict(env)})
        async with Client(server, **options) as client:
            await scenario(client)

    anyio.run(connected)


def statuses():
    with open_journal() as journal:
        return {run.id: run.status for run in journal.runs()}


def test_packages_are_listed_and_called_with_progress_and_can_be_cancelled(workspace):
    make_package(
        "shout", "return llm(task) * times", parameters="task: str, times: int = 1", toml='description = "Loud."'
    )
    make_package("broken", "return (")
    make_package("deep", parameters="task: Wide", top=f"Wide = {'|'.join(['int'] * 1500)}")
    make_package("nosy", top=f"open({str(workspace / 'imported')!r}, 'w')")
    news = []

    async def hear(progress, total, message):
        news.append((progress, message))

    async def scenario(client):
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        shout = tools["shout"]
        assert (tools.keys() - {"deep"}, shout.description) == ({"nosy", "shout", *OWN_TOOLS}, "Loud.")
        assert shout.input_schema["properties"]["times"] == {"type": "integer", "default": 1}
        assert shout.input_schema["required"] == ["task"]
        assert not (workspace / "imported").exists()
        done = await client.call_tool("shout", {"task": "hi", "times": 2}, progress_callback=hear)
        assert (done.is_error, done.content[0].text) == (False, "HIHI")
        assert statuses() == {done.structured_content["run"]: "completed"}
        assert news[0] == (1, f"Run {done.structured_content['run']} has started")
        assert "llm: done" in [message for _, message in news]
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.call_tool, "shout", {"task": "for ever"})
            await anyio.to_thread.run_sync(mock.wait_for, 2)
            tasks.cancel_scope.cancel()
        await anyio.to_thread.run_sync(wait_until, lambda: "cancelled" in statuses().values())
        make_package("later")
        assert {tool.name for tool in (await client.list_tools()).tools} == {*tools, "later"}

    with MockProvider(["HI", Answer("late", delay=FOREVER)]) as mock:
        served(scenario, env=mock.env)


def test_whatever_does_not_complete_is_a_tool_error(workspace):
    make_package("writer", "write_file('out.txt', task)", top=TOOLS)
    make_package("asker", "return ask_user('Which colour?')", top=TOOLS)
    make_package("greedy", toml='[tool.openprogram]\npermissions = ["shell"]')
    make_package("broken", "return (")
    (workspace / "draft.py").write_text("def workflow(task): return 1")

    async def scenario(client):
        for name, cause in [("greedy", "--allow shell"), ("broken", "SyntaxError"), ("draft.py", "cannot name")]:
            refused = await client.call_tool(name, {"task": "x"})
            assert refused.is_error
            assert cause in refused.content[0].text
        unfit = await client.call_tool("writer", {"task": "x", "allow": ["write"]})
        assert unfit.content[0].text.endswith("unexpected keyword argument 'allow'")
        assert statuses() == {}
        for name, status, cause in [("writer", "failed", "PermissionDenied"), ("asker", "paused", "Which colour?")]:
            stopped = await client.call_tool(name, {"task": "x"})
            run_id = stopped.structured_content["run"]
            assert stopped.is_error
            assert statuses()[run_id] == status
            assert all(part in stopped.content[0].text for part in (run_id, status, cause))
        assert not (workspace / "out.txt").exists()

    served(scenario)


@pytest.mark.parametrize("ending", ["waits", "leaves", "signals"])
def test_stdout_is_only_the_protocol_and_a_client_that_leaves_stops_its_runs(cli, workspace, ending):
    body = "print('noise'); write_file('out.txt', 'x'); time.sleep(float(task)); return 'odd \\udc80'"
    make_package("noisy", body, top=f"import time\n{TOOLS}")
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    call = {"name": "noisy", "arguments": {"task": "0" if ending == "waits" else "600"}}
    command = [sys.executable, "-m", "openprogram", "mcp", "--allow", "write"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    cli.started.append(server)

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    send(id=1, method="initialize", params=hello)
    assert json.loads(server.stdout.readline())["id"] == 1
    send(method="notifications/initialized")
    send(id=2, method="tools/call", params=call)
    wait_until((workspace / "out.txt").exists)
    if ending == "signals":
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == -signal.SIGINT  # with its stdin still open
    elif ending == "waits":
        assert json.loads(server.stdout.readline())["result"]["content"][0]["text"] == "odd ?"
    assert all(json.loads(line)["jsonrpc"] for line in cli.finish(server).stdout.splitlines())
    assert ending == "signals" or server.returncode == 0
    assert [*statuses().values()] == ["completed" if ending == "waits" else "cancelled"]


def test_a_long_run_outlasts_its_call_and_its_server_and_is_fetched_later(workspace):
    make_package("slow", "while not os.path.exists(task): time.sleep(0.05)\n    return task", top="import os, time")
    runs = {}

    async def start(client, task):
        while not (early := await client.call_tool("slow", {"task": task})).structured_content["run"]:
            pass
        assert early.is_error and early.structured_content["status"] == "running"
        return early.structured_content["run"]

    async def fetch(client, run):
        while (got := await client.call_tool("get-run", {"run": run})).structured_content["status"] == "running":
            pass
        return got.content[0].text

    async def first(client):
        runs.update({task: await start(client, task) for task in ("soon", "never", "later")})
        assert await start(client, "soon") == runs["soon"]
        (workspace / "soon").touch()
        assert await fetch(client, runs["soon"]) == "soon"
        assert not (await client.call_tool("cancel-run", {"run": runs["never"]})).is_error

    async def second(client):
        (workspace / "later").touch()
        assert [await fetch(client, runs[task]) for task in ("soon", "later")] == ["soon", "later"]
        assert "cancelled" in await fetch(client, runs["never"])

    async def with_fewer_permissions(client):
        assert "has no run" in (await client.call_tool("get-run", {"run": runs["soon"]})).content[0].text

    served(first, "--wait", "0.3", "--allow", "write")
    served(second, "--wait", "0.3", "--allow", "write")
    served(with_fewer_permissions)


def test_questions_reach_the_client_and_a_declined_one_stays_pending(workspace):
    make_package("asker", "return ask_user(task, ['red', 'blue']) + ask_user('Why?')", top=TOOLS)

    async def answer(context, form):
        if form.message == "Secret?":
            return types.ElicitResult(action="decline")
        options = form.requested_schema["properties"]["answer"].get("enum", [" is calm"])
        return types.ElicitResult(action="accept", content={"answer": options[-1]})

    async def scenario(client):
        assert (await client.call_tool("asker", {"task": "Colour?"})).content[0].text == "blue is calm"
        assert (await client.call_tool("asker", {"task": "Secret?"})).structured_content["status"] == "paused"

    served(scenario, elicitation_callback=answer)


def test_a_client_samples_runs_and_reads_a_draft_with_only_the_servers_permissions(workspace, cli):
    make_package("shout", toml='description = "Make a text loud."')
    code = "def workflow(count=2):\n    return for_each(range(count), lambda n: llm(f'Say {n}'))"
    cli("run", cli.draft("def workflow(): return 'private'"), "--id", "users")

    async def scenario(client):
        found = await client.call_tool("search-packages", {"words": "loud"})
        assert [package["name"] for package in found.structured_content["packages"]] == ["shout"]
        assert "`for_each(" in (await client.call_tool("draft-guide", {})).content[0].text
        tried = await client.call_tool("run-draft", {"code": code, "arguments": {"count": 6}, "sample": 2})
        run = tried.structured_content["run"]
        assert (tried.structured_content["estimate"]["model_requests"], len(mock.prompts)) == (4, 2)
        assert f'run="{run}"' in tried.content[0].text
        done = await client.call_tool("run-draft", {"code": code, "run": run})
        assert (done.structured_content["status"], len(mock.prompts)) == ("completed", 6)
        read = (await client.call_tool("read-run", {"run": run, "start": 5})).structured_content
        assert (read["code"], read["item_count"], read["items"][0]["result"]) == (code, 6, "SAY 5")
        writer = "# allow: write\ndef workflow():\n    write_file('out.txt', 'x')"
        for tool, arguments, cause in [
            ("run-draft", {"code": writer}, "--allow write"),
            ("run-draft", {"code": writer, "allow": ["write"]}, "'allow' was unexpected"),
            ("run-draft", {"code": "def workflow(:"}, "line 1"),
            ("run-draft", {"code": code, "run": "users"}, "no run"),
            ("read-run", {"run": "users"}, "no run"),
        ]:
            refused = await client.call_tool(tool, arguments)
            assert (refused.is_error, cause in refused.content[0].text) == (True, True), refused.content[0].text
        assert not (workspace / "out.txt").exists()

    with MockProvider(lambda request: request.prompt.upper()) as mock:
        served(scenario, env=mock.env)


def test_a_draft_goes_on_with_the_permissions_and_budget_of_a_restarted_server(workspace):
    code = "def workflow():\n    write_file('out.txt', llm('a') + llm('b'))"
    runs = []

    async def scenario(client):
        earlier = {"run": runs[0]["run"]} if runs else {}
        runs.append((await client.call_tool("run-draft", {"code": code, **earlier})).structured_content)

    with MockProvider(lambda request: request.prompt) as mock:
        served(scenario, "--max-calls", "1", env=mock.env)
        served(scenario, "--max-calls", "2", "--allow", "write", env=mock.env)
    assert ([run["status"] for run in runs], mock.prompts) == (["paused", "completed"], ["a", "b"])

"""The page and the MCP server, on a machine that has no key."""

import os
import re
import sys

import anyio
from mcp import Client, StdioServerParameters
from support.browser import start_ui
from support.packages import make_package


def test_page_starts_answers_and_finds_a_run_that_a_worker_makes(staffed, cli, workspace):
    make_package("greet", "return llm(task + ask_user('Who?'))", top="from openprogram import ask_user")
    ui = start_ui(cli, "--cluster")
    started = ui.post("/packages/greet/run", {"arg.task": "hello 世界 ", "workspace": workspace})
    run_id = re.match(r"/runs/(\w+)", started.headers["Location"])[1]
    [question] = staffed.ended(run_id).pending
    assert run_id in ui.get(q="HELLO 世界", status="paused").text
    assert run_id not in ui.get(older_than=run_id).text
    ui.post(f"/runs/{run_id}/resume", {f"pending.{question['id']}": "ada"})
    assert staffed.ended(run_id).result == "HELLO 世界 ADA"
    for path in (f"/runs/{run_id}", f"/runs/{run_id}/history", f"/runs/{run_id}/changes"):
        assert "HELLO 世界 ADA" in ui.get(path).text
    assert run_id in ui.get("/packages/greet").text


def test_mcp_call_is_handed_to_a_worker(staffed, workspace):
    make_package("shout", "return llm(task)")

    async def call():
        arguments = ["-m", "openprogram", "mcp", "--cluster"]
        async with Client(
            StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        ) as client:
            return await client.call_tool("shout", {"task": "over there"})

    assert anyio.run(call).content[0].text == "OVER THERE"

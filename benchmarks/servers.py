"""CPU and memory for many concurrent async runs of three model calls, beside LangGraph with its async SQLite saver.

uv run --with langgraph --with langgraph-checkpoint-sqlite --with langchain-openai python benchmarks/servers.py

Each side has a process of its own, and talks to the same mock of OpenAI's API. The mock holds each step's replies
until every run has asked, so all the runs really are open at once.
"""

import argparse
import asyncio
import contextlib
import json
import os
import resource
import sys
import tempfile
import time
from typing import TypedDict

CALLS = 3


@contextlib.asynccontextmanager
async def openprogram():
    from openprogram import Runtime, aio

    async def one_run(text):
        async with Runtime(model="openai:mock"):
            for _ in range(CALLS):
                text = await aio.llm(text)
        return text

    yield one_run


@contextlib.asynccontextmanager
async def langgraph():
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        text: str

    model = ChatOpenAI(model="mock", use_responses_api=False)

    async def ask(state):
        return {"text": (await model.ainvoke(state["text"])).content}

    graph = StateGraph(State).add_sequence([(f"step{n}", ask) for n in range(CALLS)]).add_edge(START, "step0")
    async with AsyncSqliteSaver.from_conn_string("graph.db") as saver:
        await saver.conn.execute("PRAGMA synchronous = NORMAL")
        compiled = graph.compile(checkpointer=saver)

        async def one_run(text):
            return (await compiled.ainvoke({"text": text}, {"configurable": {"thread_id": text}}))["text"]

        yield one_run


async def measure(side, runs):
    async with side() as one_run:
        await one_run("warm-up")
        cpu, wall = time.process_time(), time.perf_counter()
        results = await asyncio.gather(*(one_run(f"run {number}") for number in range(runs)))
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    assert results == [f"run {number}{'!' * CALLS}" for number in range(runs)]
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"CPU s": cpu, "CPU s with start-up": time.process_time(), "peak MB": megabytes, "wall s": wall}


def response(request):
    """The prompt with a "!" added, streamed if the client asks for that."""
    message = {"role": "assistant", "content": request["messages"][-1]["content"] + "!"}
    choice = {"index": 0, "finish_reason": "stop", "delta" if request.get("stream") else "message": message}
    usage = {"prompt_tokens": 5, "completion_tokens": 5, "total_tokens": 10}
    kind = "chat.completion.chunk" if request.get("stream") else "chat.completion"
    body = json.dumps({"id": "1", "object": kind, "created": 1, "model": "mock", "choices": [choice], "usage": usage})
    media = "application/json"
    if request.get("stream"):
        media, body = "text/event-stream", f"data: {body}\n\ndata: [DONE]\n\n"
    return f"HTTP/1.1 200 OK\r\nContent-Type: {media}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def compare(runs, pythons):
    everyone = asyncio.Barrier(runs)

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                if b"warm-up" not in body:
                    await everyone.wait()
                writer.write(response(json.loads(body)))

    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=runs)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    figures = {}
    for side, python in pythons.items():
        with tempfile.TemporaryDirectory() as folder:
            env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "mock", "OPENPROGRAM_HOME": folder, "HOME": folder}
            command = [python, os.path.abspath(__file__), "--side", side, "--runs", str(runs)]
            process = await asyncio.create_subprocess_exec(*command, cwd=folder, env=env, stdout=-1)
            figures[side] = json.loads((await process.communicate())[0])
    print(f"{f'{runs} runs':22}{'OpenProgram':>12}{'LangGraph':>12}{'ratio':>8}")
    for name, ours in figures["openprogram"].items():
        theirs = figures["langgraph"][name]
        print(f"{name:22}{ours:12.1f}{theirs:12.1f}{ours / theirs:8.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--langgraph-python", default=sys.executable, help="an interpreter that has LangGraph")
    parser.add_argument("--side", choices=["openprogram", "langgraph"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 3 * options.runs + 100), hard))
    if options.side:
        print(json.dumps(asyncio.run(measure(globals()[options.side], options.runs))))
    else:
        asyncio.run(compare(options.runs, {"openprogram": sys.executable, "langgraph": options.langgraph_python}))


if __name__ == "__main__":
    main()

"""The host's CPU for each model call, beside LangGraph with its OpenAI client, on one mock in another process.

uv run --with langgraph --with langchain-openai python benchmarks/model_calls.py

Each side runs a warm-up and then the calls, 16 at a time. We record each call; LangGraph has no checkpointer.
"""

import argparse
import json
import operator
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, TypedDict

MODEL = "gpt-6-luna"  # a name with a price, so that our side works out each cost
CONCURRENCY = 16
DRAFT = """
def workflow():
    return len(for_each(range({calls}), lambda number: llm(f"Classify row {{number}}")))
"""


def openprogram(folder):
    """The calls are made in a confined worker. As in the other side's figure, only this process is counted."""
    from openprogram import run

    def ask(calls):
        draft = Path(folder, "draft.py")
        draft.write_text(DRAFT.format(calls=calls))
        done = run(str(draft), model=f"openai:{MODEL}", workspace=folder, max_calls=calls, concurrency=CONCURRENCY)
        assert done.result == done.usage.model_requests == calls, done.error

    return ask


def langgraph(folder):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, StateGraph
    from langgraph.types import Send

    class State(TypedDict):
        calls: int
        answers: Annotated[list, operator.add]

    model = ChatOpenAI(model=MODEL, use_responses_api=False)
    builder = StateGraph(State)
    builder.add_node("ask", lambda number: {"answers": [model.invoke(f"Classify row {number}").content]})
    builder.add_conditional_edges(START, lambda state: [Send("ask", number) for number in range(state["calls"])])
    graph = builder.compile()

    def ask(calls):
        assert len(graph.invoke({"calls": calls}, {"max_concurrency": CONCURRENCY})["answers"]) == calls

    return ask


def measure(side, calls):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as home:
        os.environ["OPENPROGRAM_HOME"] = home
        ask = {"openprogram": openprogram, "langgraph": langgraph}[side](folder)
        ask(CONCURRENCY)
        cpu, wall = time.process_time(), time.monotonic()
        ask(calls)
        print(json.dumps([(time.process_time() - cpu) / calls * 1000, (time.monotonic() - wall) / calls * 1000]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--langgraph-python", default=sys.executable, help="an interpreter that has LangGraph")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        measure(options.side, options.calls)
        return
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.provider import MockProvider

    cpu = {}
    with MockProvider(lambda request: "It is a complaint about delivery.") as mock:
        env = {**os.environ, **mock.env, "LANGSMITH_TRACING": "false"}
        for side, python in (("openprogram", sys.executable), ("langgraph", options.langgraph_python)):
            command = [python, __file__, "--side", side, "--calls", str(options.calls)]
            cpu[side], wall = json.loads(subprocess.check_output(command, env=env))
            print(f"{side:12} {cpu[side]:.2f} ms of CPU a call, {wall:.2f} ms of wall time")
    print(f"ratio        {cpu['openprogram'] / cpu['langgraph']:.2f}")


if __name__ == "__main__":
    main()

"""Memory and CPU of a long for_each, and the host's CPU for each model call beside LangGraph's, on one mock provider.

uv run --with langgraph --with langgraph-checkpoint-sqlite --with langchain-openai python benchmarks/batches.py
"""

import argparse
import json
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.provider import MockProvider

CONCURRENCY = 16
PROMPT = "Is this review a complaint? " + "The parcel came late, but it was whole. " * 5
DRAFT = f"""
import resource, time

def workflow(count: int, every: int):
    verdicts = for_each(range(count), lambda number: "No" if number % every else llm(f"{PROMPT}{{number}}"))
    return [len(verdicts), time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024]
"""


def run_draft(count, every=1):
    """The worker's CPU seconds and peak megabytes."""
    import openprogram

    Path("draft.py").write_text(DRAFT)
    run = openprogram.run(
        "draft.py", arguments={"count": count, "every": every}, max_calls=count, concurrency=CONCURRENCY
    )
    assert (run.status, run.usage.model_requests) == ("completed", len(range(0, count, every))), run.error
    return run.result[1:]


def long_batch(count, every):
    """The model answers in the host's process, so that the figures are those of the batch and its records."""
    from openprogram import scripted

    with scripted(lambda prompt: "No") as model:
        model.requests = deque(maxlen=0)  # or the stand-in would keep every request
        began = time.process_time()
        worker_seconds, worker_megabytes = run_draft(count, every)
    host_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"seconds": time.process_time() - began + worker_seconds, "host": host_megabytes, "worker": worker_megabytes}


def cpu_for_each_call(work, count):
    work(CONCURRENCY)  # imports and connections
    began = time.process_time()
    work(count)
    return (time.process_time() - began) / count


def openprogram_calls(count):
    return cpu_for_each_call(run_draft, count)


def langgraph_calls(count):
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.func import entrypoint, task

    connection = sqlite3.connect("graph.db", check_same_thread=False)
    connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL")
    model = ChatOpenAI(model="mock")

    @task
    def ask(number):
        return model.invoke(f"{PROMPT}{number}").content

    @entrypoint(SqliteSaver(connection))
    def batch(size):
        return len([future.result() for future in [ask(number) for number in range(size)]])

    def work(size):
        config = {"configurable": {"thread_id": str(size)}, "max_concurrency": CONCURRENCY + 1}
        assert batch.invoke(size, config, durability="sync") == size

    return cpu_for_each_call(work, count)


def measure(function, variables, *numbers):
    """In a process of its own."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "work").mkdir()
        command = [sys.executable, os.path.abspath(__file__), "--one", function.__name__, *map(str, numbers)]
        environment = {**os.environ, **variables, "OPENPROGRAM_HOME": f"{folder}/home", "LANGSMITH_TRACING": "false"}
        done = subprocess.run(command, cwd=f"{folder}/work", env=environment, check=True, stdout=subprocess.PIPE)
        return json.loads(done.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=100_000, help="0 leaves this part out")
    parser.add_argument("--every", type=int, default=1, help="one item in this many asks the model")
    parser.add_argument("--calls", type=int, default=500, help="0 leaves this part out")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return print(json.dumps(globals()[options.one[0]](*map(int, options.one[1:]))))
    base = 0
    for count in (options.items // 10, options.items) if options.items else ():
        found = measure(long_batch, {}, count, options.every)
        each = found["seconds"] / count
        base = base or each
        memory = f"host {found['host']:.0f} MB + worker {found['worker']:.0f} MB"
        print(f"{count:>9,} items: {memory}, {each * 1000:.2f} ms of CPU each ({each / base:.2f}x)", flush=True)
    if options.calls:
        with MockProvider(lambda request: "No") as mock:
            engines = (openprogram_calls, langgraph_calls)
            rounds = [[measure(engine, mock.env, options.calls) for engine in engines] for _ in range(options.rounds)]
        ours, theirs = (statistics.median(times) * 1000 for times in zip(*rounds, strict=True))
        print(f"CPU for each model call: host {ours:.2f} ms, LangGraph {theirs:.2f} ms ({ours / theirs:.2f}x)")
    return None


if __name__ == "__main__":
    main()

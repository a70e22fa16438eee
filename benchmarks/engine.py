"""What a recorded step costs, beside LangGraph, DBOS and bare SQLite, all in WAL mode at synchronous=NORMAL.

uv run --with langgraph --with langgraph-checkpoint-sqlite --with dbos python benchmarks/engine.py
"""

import argparse
import contextlib
import json
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from typing import TypedDict

STEPS, BRANCHES, NAP = 1000, 200, 0.2
PAYLOAD = "x" * 1024


@contextlib.contextmanager
def timed(results, name, clock=time.process_time):
    start = clock()
    yield
    results[name] = clock() - start


def connect(path):
    connection = sqlite3.connect(path, check_same_thread=False)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


def bare_sqlite(results, steps):
    database = connect("bare.db")
    database.execute("CREATE TABLE steps (id INTEGER PRIMARY KEY, value TEXT)")
    with timed(results, "live"):
        for number in range(steps):
            with database:
                database.execute("INSERT INTO steps VALUES (?, ?)", (number, json.dumps(PAYLOAD)))
    with timed(results, "replay"):
        for number in range(steps):
            json.loads(database.execute("SELECT value FROM steps WHERE id = ?", (number,)).fetchone()[0])


def openprogram(results, steps):
    from openprogram import Runtime, parallel, tool

    @tool(effect="read")
    def step(number: int) -> str:
        return PAYLOAD

    @tool(effect="read")
    def nap(number: int) -> None:
        time.sleep(NAP)

    with Runtime():
        step(-1)
    for phase in ("live", "replay"):
        with timed(results, phase), Runtime(run_id="steps") as run:
            for number in range(steps):
                step(number)
        assert run.usage.replayed == (steps if phase == "replay" else 0)
    with timed(results, "branches", time.perf_counter), Runtime():
        parallel([lambda number=number: nap(number) for number in range(BRANCHES)])
    results["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    for command in (["runs"], ["show", "steps"]):
        with timed(results, command[0], time.perf_counter):
            subprocess.run([sys.executable, "-m", "openprogram", *command], check=True, capture_output=True)


def langgraph_tasks(results, steps):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.func import entrypoint, task

    saver, ran, crash = SqliteSaver(connect("graph.db")), [0], [False]

    @task
    def step(number):
        ran[0] += 1
        return PAYLOAD

    @task
    def nap(number):
        time.sleep(NAP)

    @entrypoint(checkpointer=saver)
    def in_a_row(count):
        for number in range(count):
            step(number).result()
        if crash.pop():
            raise InterruptedError

    @entrypoint(checkpointer=saver)
    def at_once(count):
        return [future.result() for future in [nap(number) for number in range(count)]]

    def thread(name, **more):
        return {"config": {"configurable": {"thread_id": name}, **more}, "durability": "sync"}

    in_a_row.invoke(1, **thread("warm"))
    crash += [False, True]
    with timed(results, "live"), contextlib.suppress(InterruptedError):
        in_a_row.invoke(steps, **thread("steps"))
    with timed(results, "replay"):
        in_a_row.invoke(None, **thread("steps"))
    assert ran == [steps + 1]
    with timed(results, "branches", time.perf_counter):
        at_once.invoke(BRANCHES, **thread("branches", max_concurrency=256))


def langgraph_graph(results, steps):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        left: int
        value: str

    builder = StateGraph(State)
    builder.add_node("step", lambda state: {"left": state["left"] - 1, "value": PAYLOAD})
    builder.add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if state["left"] else END)
    graph = builder.compile(SqliteSaver(connect("graph.db")))
    for name, count in (("warm", 1), ("live", steps)):
        with timed(results, name):
            config = {"configurable": {"thread_id": name}, "recursion_limit": steps + 10}
            graph.invoke({"left": count}, config, durability="sync")
    del results["warm"]


def dbos(results, steps):
    from dbos import DBOS
    from sqlalchemy import Engine, event

    connect("dbos.db").close()
    event.listen(Engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = NORMAL"))
    DBOS(config={"name": "bench", "system_database_url": "sqlite:///dbos.db", "log_level": "ERROR"})

    @DBOS.step()
    def step(number):
        return PAYLOAD

    @DBOS.workflow()
    def in_a_row(count):
        for number in range(count):
            step(number)

    DBOS.launch()
    in_a_row(1)
    with timed(results, "live"):
        in_a_row(steps)
    DBOS.destroy()


DRAFT = """
import time

@tool(effect="read")
def step(number: int) -> str:
    return "x" * 1024

def workflow(steps: int):
    step(-1)
    first = time.time()
    for number in range(steps):
        step(number)
    return first, time.time() - first
"""


def confined(results, steps):
    os.mkdir("workspace")
    with open("draft.py", "w") as draft:
        draft.write(DRAFT)
    command = [sys.executable, "-m", "openprogram", "run", "draft.py", "--workspace", "workspace", "--arg"]
    for count in (0, steps):
        start = time.time()
        done = subprocess.run([*command, f"steps={count}"], check=True, capture_output=True)
    first, results["live, wall"] = json.loads(done.stdout)
    results["first call"] = first - start


ENGINES = {
    engine.__name__: engine for engine in (bare_sqlite, openprogram, langgraph_tasks, langgraph_graph, dbos, confined)
}


def measure(engine, steps):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, os.path.abspath(__file__), "--one", engine, str(steps)]
        environment = {**os.environ, "OPENPROGRAM_HOME": f"{folder}/home"}
        return json.loads(
            subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE).stdout
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--one", nargs=2, metavar=("ENGINE", "STEPS"), help="measure one engine, in this folder")
    options, results = parser.parse_args(), {}
    if options.one:
        ENGINES[options.one[0]](results, int(options.one[1]))
        return print(json.dumps(results))
    jobs = {name: (name, STEPS) for name in ENGINES} | {"10,000 steps": ("openprogram", 10 * STEPS)}
    rounds = [{name: measure(*job) for name, job in jobs.items()} for _ in range(options.rounds)]
    for name in jobs:
        results[name] = {key: statistics.median(one[name][key] for one in rounds) for key in rounds[0][name]}
    results["100,000 steps"] = measure("openprogram", 100 * STEPS)
    for name, figures in results.items():
        shown = (
            f"{key} {value:.0f}" if key == "megabytes" else f"{key} {value * 1000:.0f} ms"
            for key, value in figures.items()
        )
        print(f"{name:16} {', '.join(shown)}")
    ours, tasks = results["openprogram"], results["langgraph_tasks"]
    best = min(results[peer]["live"] for peer in ("langgraph_tasks", "langgraph_graph", "dbos"))
    print(f"step CPU / best peer      {ours['live'] / best:.2f}")
    print(f"step CPU / bare SQLite    {ours['live'] / results['bare_sqlite']['live']:.2f}")
    print(f"replay CPU / LangGraph    {ours['replay'] / tasks['replay']:.2f}")
    print(f"200 branches / LangGraph  {ours['branches'] / tasks['branches']:.2f}")
    print(f"step at 10,000 / at 1,000 {results['10,000 steps']['live'] / 10 / ours['live']:.2f}")
    return print(f"confined step / best peer {results['confined']['live, wall'] / best:.2f}")


if __name__ == "__main__":
    main()

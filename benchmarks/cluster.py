"""Many runs through real PostgreSQL and Temporal on this machine, with a mock model and workers killed on the way.

python benchmarks/cluster.py [--runs 500] [--workers 1 2 4] [--slots 8] [--kills 3]      throughput
python benchmarks/cluster.py --workers --moves 3                                        the time a run takes to move

It exits with 1 if a run is lost or finished twice, if a finished call is repeated, or if a move takes over 15 s.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import psycopg

from openprogram.cluster import Cluster, trial
from openprogram.host.runs.prepare import prepare_target

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.provider import FOREVER, Answer, MockProvider
from support.services import new_database

CALLS = 2
MOVE_LIMIT = 15
DRAFT = f"def workflow(name):\n    return [llm(f'{{name}} {{step}}') for step in range({CALLS})]\n"


class Site:
    """A database of its own, with the workers that serve it."""

    def __init__(self, stack, server_url, reply):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.url = new_database(server_url)
        self.model = stack.enter_context(MockProvider(reply))
        os.environ.update(self.model.env, OPENPROGRAM_DATABASE_URL=self.url, OPENPROGRAM_HOME=f"{self.folder}/home")
        self.cluster = stack.enter_context(Cluster())
        self.journal = self.cluster.journal
        self.workers = []
        stack.callback(self.end_workers)
        (self.folder / "workspace").mkdir()
        (self.folder / "draft.py").write_text(DRAFT)

    def submit(self, name):
        given = {"workspace": self.folder / "workspace"}
        target = {"name": f"{self.folder}/draft.py", "args": [name], "arguments": {}}
        self.cluster.submit(partial(prepare_target, **target, given=given, run_id=name))

    def start_worker(self, slots):
        home = self.folder / f"worker-{len(self.workers)}"
        with open(f"{home}.log", "w") as log:
            command = [sys.executable, "-m", "openprogram", "cluster-worker", "--slots", str(slots)]
            self.workers.append(subprocess.Popen(command, env={**os.environ, "OPENPROGRAM_HOME": home}, stderr=log))
        wait(lambda: "is ready" in Path(f"{home}.log").read_text())
        return self.workers[-1]

    def end_workers(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def ask(self, sql):
        with psycopg.connect(self.url) as connection:
            return connection.execute(sql).fetchone()[0]


def wait(condition, seconds=600, pause=0.05):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("Gave up waiting: a run is lost, or a worker did not start")
        time.sleep(pause)


def cpu_seconds(pid):
    """Of a process and all below it, living or waited for. Linux only."""
    with contextlib.suppress(OSError):
        ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
        return ticks / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))
    return 0


def throughput(site, services, workers, options):
    names = [f"run-{number}" for number in range(options.runs)]
    before, began = {name: cpu_seconds(service.process.pid) for name, service in services.items()}, time.time()
    size = site.ask("SELECT pg_database_size(current_database())")
    for name in names:
        site.submit(name)
    submitting = time.time() - began
    live = [site.start_worker(options.slots) for _ in range(workers)]

    def ended(count):
        return site.journal.database.read("SELECT COUNT(*) FROM runs WHERE status != 'running'")[0][0] >= count

    spent = 0
    for kill in range(1, options.kills + 1):
        wait(partial(ended, options.runs * kill // (options.kills + 1)), pause=0.5)
        spent += cpu_seconds(live[0].pid)
        live.pop(0).kill()
        live.append(site.start_worker(options.slots))
    wait(partial(ended, options.runs), pause=0.5)
    cpu = {name: cpu_seconds(service.process.pid) - before[name] for name, service in services.items()}
    cpu["workers"] = spent + sum(cpu_seconds(worker.pid) for worker in live)
    site.end_workers()

    attempts = {name: site.journal.attempts(name) for name in names}
    seconds = max(tries[-1].ended for tries in attempts.values()) - min(tries[0].started for tries in attempts.values())
    lost = sum(site.journal.get(name).result != [f"{name} {step}" for step in range(CALLS)] for name in names)
    twice = sum(sum(1 for attempt in tries if attempt.ended) > 1 for tries in attempts.values())
    live_calls = [call for name in names for call in site.journal.calls(name) if call.kind == "model" and call.key]
    repeated = sum(count - 1 for count in Counter(call.key for call in live_calls if call.state == "done").values())
    repeated += max(0, len(site.model.requests) - len(live_calls))
    transactions = site.ask("SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()")
    size = site.ask("SELECT pg_database_size(current_database())") - size
    shares = ", ".join(f"{name} {1000 * used / options.runs:.0f} ms" for name, used in cpu.items())
    rate, ideal = options.runs / seconds, workers * options.slots / CALLS
    print(
        f"{workers} workers: {seconds:.0f} s, {rate:.2f} runs/s ({rate / ideal:.0%} of what the slots allow), "
        f"load {os.getloadavg()[0]:.1f}\n"
        f"  moved {sum(len(tries) > 1 for tries in attempts.values())}, lost {lost}, finished twice {twice}, "
        f"finished calls repeated {repeated}, requests sent again {len(site.model.requests) - CALLS * options.runs}\n"
        f"  for each run: CPU {shares}; "
        f"{transactions / options.runs:.0f} transactions; {size / options.runs / 1024:.1f} KiB; "
        f"submitted in {1000 * submitting / options.runs:.0f} ms",
        flush=True,
    )
    return not (lost or twice or repeated)


def moves(site, how, count):
    """From the signal until another worker, already waiting, sends the request again."""
    seconds, host = [], site.start_worker(2)
    for name in (f"{how.name}-{number}" for number in range(count)):
        site.submit(name)
        wait(lambda name=name: f"{name} 0" in site.model.prompts)
        lost, host = host, site.start_worker(2)
        began = time.monotonic()
        lost.send_signal(how)
        wait(lambda name=name: site.model.prompts.count(f"{name} 0") > 1)
        seconds.append(time.monotonic() - began)
        lost.kill()
        site.journal.withdraw(name)
    print(f"{how.name}: moved after {', '.join(f'{each:.1f}' for each in seconds)} s", flush=True)
    return max(seconds) <= MOVE_LIMIT


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, nargs="*", default=[1, 2, 4])
    for name, default in {"runs": 500, "slots": 8, "kills": 3, "moves": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, sound = parser.parse_args(), True
    with trial.postgres() as (postgres, url), trial.temporal() as (temporal, address):
        os.environ["OPENPROGRAM_TEMPORAL_ADDRESS"] = address
        for workers in options.workers:
            with contextlib.ExitStack() as stack:
                site = Site(stack, url, lambda request: Answer(request.prompt, delay=1))
                sound &= throughput(site, {"PostgreSQL": postgres, "Temporal": temporal}, workers, options)
        for how in (signal.SIGKILL, signal.SIGSTOP) if options.moves else ():
            with contextlib.ExitStack() as stack:
                sound &= moves(Site(stack, url, lambda request: Answer("late", delay=FOREVER)), how, options.moves)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())

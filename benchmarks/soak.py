"""SIGKILL hosts and workers at random moments, resume and rerun, and check that nothing is lost or done twice.

A second process edits the workspace all the while: files of its own, and the table that the run writes.

python benchmarks/soak.py --kills 1000
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import random
import re
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.provider import MockProvider

from openprogram.host.runs import undoing
from openprogram.journal import open_journal

BRANCHES, ROUNDS = 4, 12
DRAFT = f"""
import os

@tool(effect="once")
def pay(item: str) -> None:
    with open("ledger", "a") as ledger:
        ledger.write(item + "\\n")

@tool(effect="read")
def sample(item: str) -> str:
    return os.urandom(8).hex()

def seen(item, value):
    os.write(2, f"<seen {{item}} {{value}}>\\n".encode())

def branch(name):
    write_file(name, "end")
    for number in range({ROUNDS}):
        item = f"{{name}}.{{number}}"
        seen("llm" + item, llm("the same prompt everywhere"))
        seen("sample" + item, sample(item))
        pay(item)
        edit_file(name, "end", f"{{number}} end")
        with open(f"{{name}}.plain", "a") as plain:
            plain.write(f"{{number}} ")
    run_command(f"echo row >> {{name}}.command; sleep 0.05")

def workflow():
    os.write(2, b"<started>\\n")
    parallel([lambda name=f"b{{index}}": branch(name) for index in range({BRANCHES})])
    write_table("out.csv", [{{"id": "a", "draw": sample("table"), "note": ""}}])
"""


def edit_meanwhile(workspace, stop, log):
    """Each edit is noted in `log` once it is saved. The table gets a new row."""
    for number in itertools.count():
        if stop.wait(0.03):
            return
        name = ("notes", f"mine/{number}", "out.csv")[number % 3]
        path = workspace / name
        if name == "out.csv" and (number % 30 != 2 or not path.exists()):  # a merge needs a moment to itself
            continue
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(f"user{number},0,edited\n")
        with log.open("a") as file:
            file.write(f"{name} user{number},0,edited\n")


def host(arguments, log, environment):
    from openprogram.cli import main

    os.environ.update(environment)
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.exit(main(arguments))


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in children.read_text().split():
                yield int(child)
                yield from descendants(child)


def is_worker(pid):
    with contextlib.suppress(OSError):
        words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        return b"python" in words[0] and words[-3:-1] == [b"-m", b"openprogram.worker"] and len(words) < 9
    return False


class Soak:
    def __init__(self, folder, environment, seed):
        self.folder, self.environment, self.random = folder, environment, random.Random(seed)
        self.kills, self.settled, self.edits = Counter(), Counter(), 0
        self.forks = multiprocessing.get_context("forkserver")  # imports would take most of each short life
        self.forks.set_forkserver_preload(["openprogram.cli.running", "httpx2", "genai_prices.data"])
        (folder / "draft.py").write_text(DRAFT)

    def one_run(self, run_id, kills):
        """The run is finished, then rerun and finished again. A rerun draws new samples, but keeps all else."""
        workspace, log = self.folder / run_id, self.folder / "log"
        workspace.mkdir()
        seen, edits, stop = defaultdict(set), self.folder / f"{run_id}.edits", self.forks.Event()
        editor = self.forks.Process(target=edit_meanwhile, args=(workspace, stop, edits), daemon=True)
        editor.start()
        kills_before = self.kills.total()
        while (run := self.stored(run_id)) is None or run.status != "completed" or not run.replay.since:
            arguments = self.next_command(run_id, run, workspace)
            log.write_text("")
            process = self.forks.Process(target=host, args=(arguments, log, self.environment))
            process.start()
            longest = 0.25 + 0.02 * (self.kills.total() - kills_before)  # so that a run gets on, on any machine
            killed = self.kills.total() < kills and self.kill_one(process, log, longest)
            process.join()
            assert killed or process.exitcode in (0, 3) or "just as it was to be" in log.read_text(), log.read_text()
            for item, value in re.findall(r"<seen (\S+) (\S+)>", log.read_text()):
                seen[item, item.startswith("sample") and self.stored(run_id).replay.since].add(value)
        stop.set()
        editor.join()
        assert all(len(values) == 1 for values in seen.values()), "an acknowledged answer was lost"
        assert len(set().union(*seen.values())) == len(seen) == 3 * BRANCHES * ROUNDS, "an answer was given twice"
        paid = (workspace / "ledger").read_text().split()
        assert len(paid) == len(set(paid)) == BRANCHES * ROUNDS, "a payment was lost or repeated"
        numbers = "".join(f"{number} " for number in range(ROUNDS))
        for name in (f"b{index}" for index in range(BRANCHES)):
            texts = [(workspace / f"{name}{suffix}").read_text() for suffix in ("", ".plain", ".command")]
            assert texts == [f"{numbers}end", numbers * 2, "row\n" * 2], texts  # a rerun appends anew
        self.check_edits(workspace, edits)
        with open_journal(self.folder / "home") as journal:
            undoing.undo(journal, run_id)
        self.edits += self.check_edits(workspace, edits)

    def check_edits(self, workspace, log):
        edits = [line.split() for line in log.read_text().splitlines()]
        lost = [(name, line) for name, line in edits if line not in (workspace / name).read_text().split()]
        assert not lost, f"edits were lost: {lost}"
        return len(edits)

    def stored(self, run_id):
        with open_journal(self.folder / "home") as journal:
            return journal.find(run_id)

    def next_command(self, run_id, run, workspace):
        """Uncertain payments are settled as a person would: by looking in the ledger."""
        if run is None:
            draft = str(self.folder / "draft.py")
            return [
                "run",
                draft,
                "--id",
                run_id,
                "--workspace",
                str(workspace),
                "--allow",
                "write",
                "--allow",
                "shell",
                "--max-calls",
                "9999",
            ]
        if run.status == "completed":
            return ["rerun", run_id]
        ledger = workspace / "ledger"
        paid, flags = ledger.read_text().split() if ledger.exists() else [], []
        for entry in run.pending:
            if entry["kind"] == "conflict":
                assert entry["path"] == "out.csv", f"a conflict where nobody has edited: {entry}"
                self.settled["keep"] += 1
                flags += ["--keep", entry["path"]]
                continue
            choice = "skip" if entry["call"].split("'")[1] in paid else "retry"
            self.settled[choice] += 1
            flags += ["--uncertain", f"{entry['id']}={choice}"]
        return ["resume", run_id, *flags]

    def kill_one(self, process, log, longest):
        if self.random.random() < 0.85:  # else during start-up
            while process.is_alive() and "<started>" not in log.read_text():
                time.sleep(0.01)
        time.sleep(self.random.uniform(0, longest))
        workers = [pid for pid in descendants(process.pid) if is_worker(pid)]
        whom = "worker" if workers and self.random.random() < 0.5 else "host"
        if not process.is_alive():
            return False
        with contextlib.suppress(ProcessLookupError):
            os.kill(workers[-1] if whom == "worker" else process.pid, signal.SIGKILL)
            self.kills[whom] += 1
        deadline = time.monotonic() + 30
        while any(map(is_worker, workers)):
            assert time.monotonic() < deadline, "a worker outlived its host"
            time.sleep(0.01)
        return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options, answers, runs = parser.parse_args(), itertools.count(), 0
    with tempfile.TemporaryDirectory() as name, MockProvider(lambda _: f"answer{next(answers)}") as mock:
        folder = Path(name)
        soak = Soak(folder, {**mock.env, "OPENPROGRAM_HOME": str(folder / "home")}, options.seed)
        while soak.kills.total() < options.kills:
            soak.one_run(f"run{(runs := runs + 1)}", options.kills)
        with contextlib.closing(sqlite3.connect(folder / "home" / "journal.db")) as journal:
            assert journal.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    print(f"{soak.kills.total()} kills {json.dumps(soak.kills)} over {runs} runs: nothing lost, repeated or corrupt")
    print(f"{soak.edits} edits by a second process, all kept. Settled: {json.dumps(soak.settled)}")


if __name__ == "__main__":
    main()

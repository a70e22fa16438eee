"""What a rerun and a correction cost over many files with one model call each, beside CocoIndex's memoised function.

uv run --with cocoindex --with psutil python benchmarks/rerun.py
"""

import argparse
import contextlib
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.provider import MockProvider

DRAFT = """
from functools import partial
from dataclasses import dataclass

@dataclass
class Summary:
    title: str
    words: int

def summarise(path):
    return llm("Summarise: " + read_file(path))

def describe(path):
    return llm("Describe: " + read_file(path), output=Summary)

def workflow():
    return len({batch})
"""

BATCHES = {
    "for_each": "for_each(list_files(), summarise)",
    "parallel": "parallel([partial(summarise, path) for path in list_files()])",
    "typed": "for_each(list_files(), describe)",
}

COCOINDEX = """
import json, os, pathlib, urllib.request
import cocoindex as coco
from cocoindex.connectors import localfs

@coco.fn(memo=True)
async def summarise(file):
    body = {"model": "mock", "messages": [{"role": "user", "content": "Summarise: " + await file.read_text()}]}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]

@coco.fn
async def main(source):
    await coco.mount_each(summarise, localfs.walk_dir(source).items())

coco.App(coco.AppConfig(name="benchmark"), main, source=pathlib.Path("files")).update_blocking()
"""


class Bench:
    def __init__(self, folder, mock, count, batch="for_each", python=sys.executable):
        self.folder = folder
        self.mock = mock
        self.count = count
        self.python = python
        self.day = 0
        (folder / "files").mkdir(parents=True)
        for number in range(count):
            self.write(f"{number:06}")
        (folder / "draft.py").write_text(DRAFT.format(batch=BATCHES[batch]))
        (folder / "peer.py").write_text(COCOINDEX)
        self.env = os.environ | mock.env | {"OPENPROGRAM_HOME": str(folder / "home")}
        self.env |= {"COCOINDEX_DISABLE_USAGE_TRACKING": "1", "COCOINDEX_DB": str(folder / "peer.db")}
        self.ours("run", "draft.py", "--id", "r", "--workspace", "files", "--max-calls", str(2 * count))

    def write(self, name):
        (self.folder / "files" / name).write_text(f"Note {name} of day {self.day}. " + "Some words. " * 40)

    def change(self):
        """A third each of 1% of the files is changed, added and renamed. Returns how many prompts are new."""
        self.day += 1
        share = max(1, self.count // 300)
        names = sorted(os.listdir(self.folder / "files"))[:: self.count // (2 * share)]
        for old, renamed in zip(names[:share], names[share:], strict=False):
            self.write(old)
            self.write(f"{old}+{self.day}")
            (self.folder / "files" / renamed).rename(self.folder / "files" / f"{self.day}-{renamed}"[:40])
        return 2 * share

    def measure(self, *arguments):
        """Wall seconds, CPU seconds and model requests of a command, with all the processes that it starts."""
        self.mock.requests.clear()
        wall = time.perf_counter()
        cpu = psutil.cpu_times()
        own = time.process_time()
        with tempfile.TemporaryFile() as log:
            subprocess.run([self.python, *arguments], cwd=self.folder, env=self.env, check=True, stdout=log, stderr=log)
        return {
            "wall": time.perf_counter() - wall,
            "cpu": busy(psutil.cpu_times()) - busy(cpu) - (time.process_time() - own),
            "requests": len(self.mock.requests),
        }

    def ours(self, *arguments):
        return self.measure("-m", "openprogram", *arguments)

    def journal_bytes(self):
        with contextlib.closing(sqlite3.connect(self.folder / "home/journal.db")) as journal:
            sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return journal.execute(sql).fetchone()[0]


def busy(times):
    """The whole machine's, since a sandboxed worker's time is not reported to its parent. So keep the machine idle."""
    return times.user + times.system


def reply(request):
    text = request.prompt[:60]
    return json.dumps({"title": text, "words": 85}) if text.startswith("Describe") else text


def median(rounds):
    return {key: round(statistics.median(one[key] for one in rounds), 2) for key in rounds[0]}


def beside_cocoindex(bench, rounds):
    bench.measure("peer.py")
    pairs = [(bench.ours("rerun", "r"), bench.measure("peer.py")) for _ in range(rounds)]
    ours, peer = (median(side) for side in zip(*pairs, strict=True))
    print(f"nothing changed: ours {json.dumps(ours)}, CocoIndex {json.dumps(peer)}")
    print(f"ours / CocoIndex: {ours['wall'] / peer['wall']:.2f}")
    new = bench.change()
    paid = bench.ours("rerun", "r")["requests"], bench.measure("peer.py")["requests"]
    print(f"1% changed, added or renamed: {new} new prompts; we paid for {paid[0]}, and CocoIndex for {paid[1]}")


def long_history(bench, reruns):
    """One file changes before each rerun. Five reruns are taken together at each end, to even out noise."""
    days = []
    for day in range(reruns + 4):
        bench.day = day + 1
        size = bench.journal_bytes()
        bench.write(f"{day % bench.count:06}")
        days.append(bench.ours("rerun", "r") | {"growth": bench.journal_bytes() - size})
    early = median(days[1:6])
    late = median(days[-5:])
    ratios = ", ".join(f"{key} {late[key] / early[key]:.2f}" for key in ("wall", "growth"))
    print(f"rerun {reruns} / rerun 2, over {bench.count} files: {ratios}")


def one_correction(bench, rounds, *, has_correct):
    """Each round corrects another item. An earlier release has only `--set`, where every second call is the model's."""
    measured = []
    for number in range(rounds):
        size = bench.journal_bytes()
        command = ("correct", "r", f"{number:06}", "words=1")
        if not has_correct:
            command = ("resume", "r", "--set", f'{2 * number + 2}={{"title": "mine", "words": 1}}')
        measured.append(bench.ours(*command) | {"MB": (bench.journal_bytes() - size) / 1e6})
    print(f"one correction among {bench.count} items, with {command[0]}: {json.dumps(median(measured))}")
    return median(measured)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000, help="0 leaves out the comparison")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--reruns", type=int, default=100, help="0 leaves out the long history")
    parser.add_argument("--history-files", type=int, default=10_000)
    parser.add_argument("--items", type=int, default=20_000, help="0 leaves out the correction")
    parser.add_argument("--earlier", metavar="PYTHON", help="an interpreter with an earlier release, to compare with")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, MockProvider(reply) as mock:
        for batch in ("for_each", "parallel") if options.files else ():
            print(f"With {batch}")
            beside_cocoindex(Bench(Path(folder, batch), mock, options.files, batch), options.rounds)
        if options.items:
            now = one_correction(
                Bench(Path(folder, "now"), mock, options.items, "typed"), options.rounds, has_correct=True
            )
        if options.items and options.earlier:
            bench = Bench(Path(folder, "earlier"), mock, options.items, "typed", options.earlier)
            earlier = one_correction(bench, options.rounds, has_correct=False)
            print(f"CPU now / earlier: {now['cpu'] / earlier['cpu']:.2f}")
        if options.reruns:
            long_history(Bench(Path(folder, "history"), mock, options.history_files), options.reruns)


if __name__ == "__main__":
    main()

"""How long Chromium takes to open a long list, a long run and a long table of items, beside short ones in the same run.

python benchmarks/ui.py [--size 10000] [--rounds 7] [--only tables]
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

from openprogram.core.settings import Settings
from openprogram.journal import Attempt, ErrorInfo, Target, open_journal

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.browser import launch_chromium, start_ui
from support.commands import Cli
from support.provider import MockProvider

DRAFT = """
@tool(effect="read")
def look_up(number: int) -> str:
    return f"The answer for {number}. " * 20

def workflow(count: int):
    return len(parallel([lambda n=n: look_up(n) for n in range(count - 1)], max_concurrency=16))
"""
BATCH = DRAFT.replace(
    "len(parallel([lambda n=n: look_up(n) for n in range(count - 1)], max_concurrency=16))",
    "for_each(range(count), lambda n: {'number': n, 'answer': look_up(n)[:60]})",
)
RECEIPTS = """
from pydantic import BaseModel

class Receipt(BaseModel):
    number: int
    shop: str
    total: float

def workflow(count: int):
    return for_each([f"{n}.txt" for n in range(count)], lambda path: extract(path, Receipt))
"""


def receipt(request: Any) -> str:
    number = re.findall(r"Receipt no. (\d+)", request.transcript)[0]
    return json.dumps({"number": int(number), "shop": "Corner Bakery", "total": 14.5})


def store_runs(count: int) -> None:
    with open_journal() as journal:
        for number in range(count):
            with journal.create(None, Target("task", f"Summarise report {number}"), Settings(), Attempt(1)) as claim:
                claim.run.status = "completed" if number % 10 else "failed"
                claim.run.error = None if number % 10 else ErrorInfo("ValueError", f"Report {number} is empty")
                claim.save()


def opening_seconds(page: Page, address: str, rounds: int) -> list[float]:
    """Each time from asking for the page to the frame after it has loaded."""
    times = []
    for _ in range(rounds):
        page.goto("about:blank")
        began = time.perf_counter()
        response = page.goto(address)
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        times.append(time.perf_counter() - began)
        assert response and response.ok and page.locator("[data-row]").count()
    return times


class Bench:
    def __init__(self, cli: Cli, page: Page, options: argparse.Namespace) -> None:
        self.cli = cli
        self.page = page
        self.size = options.size
        self.rounds = options.rounds
        self.ui = start_ui(cli)

    def report(self, label: str, address: str, base: float = 0) -> float:
        """The median, and the first time alone. A short one is opened once beforehand, to warm the server."""
        if not base:
            opening_seconds(self.page, address, 1)
        times = opening_seconds(self.page, address, self.rounds)
        seconds = statistics.median(times)
        base = base or seconds
        print(f"{label:46} {seconds:5.2f} s  {seconds / base:4.1f}x  first {times[0] / base:4.1f}x", flush=True)
        return seconds

    def run(self, name: str, code: str, *flags: str, **options: Any) -> None:
        for length, count in (("short", 10), ("long", self.size)):
            arguments = ["--id", f"{length}-{name}", "--arg", f"count={count}", *flags]
            self.cli("run", self.cli.draft(code), *arguments, **options).check_returncode()

    def calls(self) -> None:
        self.run("calls", DRAFT)
        self.cli("resume", "long-calls").check_returncode()
        short = self.report("A run of 10 calls", self.ui.url("/runs/short-calls"))
        self.report(f"A run of {self.size:,} calls", self.ui.url("/runs/long-calls", attempt=1), short)
        self.report("The same, all replayed", self.ui.url("/runs/long-calls"), short)

    def tables(self) -> None:
        self.run("batch", BATCH)
        long = self.ui.url("/runs/long-batch")
        short = self.report("A table of 10 items", self.ui.url("/runs/short-batch"))
        self.report(f"A table of {self.size:,} items", long, short)
        self.cli("correct", "long-batch", "3", "answer=mine").check_returncode()
        self.report("The same, after a correction", long, short)
        self.report("The same, sorted", self.ui.url("/runs/long-batch", sort="-result.number"), short)

    def receipts(self) -> None:
        for number in range(self.size):
            lines = f"Corner Bakery\nReceipt no. {number}\n" + "Bread and cake\n" * 40 + "Total 14.50"
            Path(self.cli.workspace, f"{number}.txt").write_text(lines)
        with MockProvider(receipt) as mock:
            self.run("receipts", RECEIPTS, "--max-calls", str(2 * self.size), env=mock.env, timeout=3600)
        short = self.report("A table of 10 receipts, with evidence", self.ui.url("/runs/short-receipts"))
        self.report(f"A table of {self.size:,} receipts", self.ui.url("/runs/long-receipts"), short)
        last = self.ui.url("/runs/long-receipts", item=self.size, cell="total")
        self.report("The same, at its last cell", last, short)

    def runs(self) -> None:
        store_runs(4)
        short = self.report("A list of a few runs", self.ui.url())
        store_runs(self.size - 4)
        self.report(f"A list of {self.size:,} runs", self.ui.url(), short)
        self.report("A search for one of the oldest", self.ui.url(q="Report 10 is empty"), short)


def main() -> None:
    parts = ["calls", "tables", "receipts", "runs"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        os.environ.pop("OPENPROGRAM_DATABASE_URL", None)
        os.environ["OPENPROGRAM_HOME"] = f"{scratch}/home"
        Path(scratch, "workspace").mkdir()
        cli = Cli(Path(scratch, "workspace"), Path(scratch))
        try:
            bench = Bench(cli, launch_chromium(playwright).new_page(), options)
            for part in options.only:
                getattr(bench, part)()
        finally:
            cli.close()


if __name__ == "__main__":
    main()

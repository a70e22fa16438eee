"""How long Chromium takes to open a long list, a long run and a long table of items, beside short ones in the same run.

python benchmarks/ui.py [--size 10000] [--rounds 7]
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from openprogram.core.settings import Settings
from openprogram.journal import Attempt, ErrorInfo, Target, open_journal

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.browser import launch_chromium, start_ui
from support.commands import Cli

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


def store_runs(count: int) -> None:
    with open_journal() as journal:
        for number in range(count):
            with journal.create(None, Target("task", f"Summarise report {number}"), Settings(), Attempt(1)) as claim:
                claim.run.status = "completed" if number % 10 else "failed"
                claim.run.error = None if number % 10 else ErrorInfo("ValueError", f"Report {number} is empty")
                claim.save()


def opening_seconds(page: Page, address: str, rounds: int) -> float:
    """The median time from asking for the page to the frame after it has loaded."""
    times = []
    for _ in range(rounds):
        page.goto("about:blank")
        began = time.perf_counter()
        response = page.goto(address)
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        times.append(time.perf_counter() - began)
        assert response and response.ok and page.locator("[data-row]").count()
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        os.environ.pop("OPENPROGRAM_DATABASE_URL", None)
        os.environ["OPENPROGRAM_HOME"] = f"{scratch}/home"
        Path(scratch, "workspace").mkdir()
        cli = Cli(Path(scratch, "workspace"), Path(scratch))
        try:
            for name, count in (("short", 10), ("long", options.size)):
                cli("run", cli.draft(DRAFT), "--id", name, "--arg", f"count={count}").check_returncode()
                cli("run", cli.draft(BATCH), "--id", f"{name}-batch", "--arg", f"count={count}").check_returncode()
            cli("resume", "long-batch").check_returncode()  # so that each item is compared with the attempt before
            cli("resume", "long").check_returncode()
            ui, page = start_ui(cli), launch_chromium(playwright).new_page()

            def report(label: str, address: str, base: float = 0) -> float:
                seconds = opening_seconds(page, address, options.rounds)
                print(f"{label:42} {seconds:5.2f} s  {seconds / (base or seconds):4.1f}x", flush=True)
                return seconds

            short = report("A run of 10 calls", ui.url("/runs/short"))
            report(f"A run of {options.size:,} calls", ui.url("/runs/long", attempt=1), short)
            report("The same, all replayed", ui.url("/runs/long"), short)
            short = report("A table of 10 items", ui.url("/runs/short-batch"))
            report(f"A table of {options.size:,} items", ui.url("/runs/long-batch"), short)
            report("The same, sorted", ui.url("/runs/long-batch", sort="-result.number"), short)
            short = report("A list of 4 runs", ui.url())
            store_runs(options.size - 4)
            report(f"A list of {options.size:,} runs", ui.url(), short)
            report("A search for one of the oldest", ui.url(q="Report 10 is empty"), short)
        finally:
            cli.close()


if __name__ == "__main__":
    main()

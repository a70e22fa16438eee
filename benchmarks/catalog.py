"""What the catalog's size costs: each command with many packages, as a ratio to the same command with three.

python benchmarks/catalog.py [--packages 1000] [--rounds 5]
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from openprogram.authoring.scaffold import starter, with_files
from openprogram.packages.repository import create_repository

TOPICS = ("papers 论文", "invoices 发票", "tickets 工单", "meetings 会议", "contracts 合同")
COMMANDS = {
    "list": ["list"],
    "search": ["search", "summarise invoices 汇总发票"],
    "deps": ["deps", "package_1"],
    "run": ["run", "package_2", "a task"],
}


def add_packages(home, numbers):
    """In threes: each imports the one before it."""
    os.environ["OPENPROGRAM_HOME"] = str(home)
    for number in numbers:
        name, called = f"package_{number}", f"package_{number - 1}" if number % 3 else "str"
        imports = "from openprogram import agentic_function\n"
        imports += f"from workflows.{called} import {called}\n" if number % 3 else ""
        source = f"{imports}\n\n@agentic_function\ndef {name}(task: str) -> str:\n    return {called}(task)\n"
        snapshot = starter(name, f"Summarise {TOPICS[number % len(TOPICS)]} in way {number}.")
        create_repository(with_files(snapshot, {"workflow.py": source}), "Add")


def measure(home, workspace, arguments):
    """Seconds by the clock and of processor time."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    environment = {**os.environ, "OPENPROGRAM_HOME": str(home)}
    command = [sys.executable, "-m", "openprogram", *arguments]
    subprocess.run(command, cwd=workspace, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - start, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--packages", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small, large, workspace = (Path(scratch, name) for name in ("small", "large", "workspace"))
        workspace.mkdir()
        add_packages(small, range(3))
        shutil.copytree(small, large)
        add_packages(large, range(3, options.packages))
        measure(small, workspace, ["list"])
        print("first list, building the index: {:.2f} s, {:.2f} s CPU".format(*measure(large, workspace, ["list"])))
        print(f"{'':8}{'3 packages':>22}{f'{options.packages} packages':>22}  CPU ratio")
        for name, arguments in COMMANDS.items():
            rounds = [[measure(home, workspace, arguments) for home in (small, large)] for _ in range(options.rounds)]
            medians = [[statistics.median(row[size][kind] for row in rounds) for kind in (0, 1)] for size in (0, 1)]
            cells = "".join(f"{f'{wall:.2f} s, {cpu:.2f} s CPU':>22}" for wall, cpu in medians)
            print(f"{name:8}{cells}  {medians[1][1] / medians[0][1]:.2f}")


if __name__ == "__main__":
    main()

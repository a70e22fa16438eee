"""Listing and searching a large workspace, as ratios to Git on the same files in the same run.

python benchmarks/workspace.py [--files 100000] [--rounds 7]
"""

import argparse
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from openprogram.core.grants import Grants
from openprogram.tools import listing
from openprogram.tools.workspace import Workspace

PER_FOLDER = 50
IGNORED = ["__pycache__/", "*.py[cod]", "/build/", "docs/_build/", "*.log", *(f"*.ext{n}" for n in range(50))]


def build(root: Path, files: int) -> None:
    body = "".join(f"def function_{n}(value):\n    return value * {n}\n\n" for n in range(22))
    for number in range(files):
        folder = root / f"package_{number // 2000}" / f"part_{number // PER_FOLDER}"
        if number % PER_FOLDER == 0:
            folder.mkdir(parents=True)
        (folder / f"module_{number}.py").write_text(body + ("" if number % 1000 else "NEEDLE_1 = 1\n"))
    (root / ".gitignore").write_text("\n".join(IGNORED))
    time.sleep(1.1)  # or Git would take every file for racy, and read it again
    git(root, "init", "-q")
    git(root, "add", ".")
    git(root, "-c", "user.name=bench", "-c", "user.email=bench@example.org", "-c", "gc.auto=0", "commit", "-qm", "all")


def git(root: Path, *arguments: str) -> bytes:
    return subprocess.check_output(["git", "-C", root, *arguments])


def measure(work: Callable[[], object]) -> tuple[float, float]:
    """Wall and CPU seconds, those of finished child processes included."""

    def cpu() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, spent = time.perf_counter(), cpu()
    work()
    return time.perf_counter() - wall, cpu() - spent


def compare(label: str, ours: Callable[[], object], root: Path, command: str, rounds: int) -> None:
    pairs = [(*measure(ours), *measure(lambda: git(root, *command.split()))) for _ in range(rounds)]
    wall, cpu, git_wall, git_cpu = map(statistics.median, zip(*pairs, strict=True))
    times = f"{wall * 1000:.0f} ms | `git {command}` | {git_wall * 1000:.0f} ms"
    print(f"| {label} | {times} | {wall / git_wall:.2f} | {cpu / git_cpu:.2f} |", flush=True)


def main(base: Path, files: int, rounds: int) -> None:
    root = base / "workspace"
    if not root.exists():
        build(root, files)
    workspace = Workspace(str(root), Grants())
    assert len(workspace.list()) == git(root, "ls-files").count(b"\n")
    assert len(workspace.search("NEEDLE_[0-9]")) == git(root, "grep", "-nE", "NEEDLE_[0-9]").count(b"\n") > 0

    def first_listing() -> None:
        listing._cache.clear()
        workspace.list()

    print("| Work | Ours | Git | Git's time | Ratio | CPU ratio |\n|---|---|---|---|---|---|")
    compare("First listing", first_listing, root, "ls-files -co --exclude-standard", rounds)
    compare("First listing", first_listing, root, "ls-files", rounds)
    compare("Later listings", workspace.list, root, "ls-files", rounds)
    compare("Search", lambda: workspace.search("NEEDLE_[0-9]"), root, "grep -nE NEEDLE_[0-9]", rounds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--keep", type=Path, help="build the workspace in this folder, or use the one built there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.keep or Path(scratch), options.files, options.rounds)

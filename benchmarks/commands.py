"""What a command costs in a run that may write: to start beside many ignored files, and to have its changes known.

python benchmarks/commands.py [--rounds 7]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

IGNORED_FILES = 10_000
IGNORED_BYTES = 500 << 20
JOBS = {
    "Read 5,000 files": "cat data/* > /dev/null",
    "Write 2,000 files": "mkdir out; for n in $(seq 2000); do echo $n > out/$n; done",
    "Import 20 modules": "python3 -c 'import asyncio, email, http.server, json, logging, sqlite3, unittest'",
}
DRAFT = """
import time

def workflow(command):
    began = time.perf_counter()
    assert run_command(command).exit_code == 0
    return time.perf_counter() - began
"""


def in_a_run(base, workspace, command):
    """The seconds of the run's first command, those of the whole run, and the bytes that its home then holds."""
    with tempfile.TemporaryDirectory(dir=base) as home:
        arguments = ["run", base / "draft.py", command, "--allow", "write", "--allow", "shell", "--json"]
        began = time.perf_counter()
        printed = subprocess.run(
            [sys.executable, "-m", "openprogram", *arguments],
            cwd=workspace,
            env={**os.environ, "OPENPROGRAM_HOME": home},
            capture_output=True,
            check=True,
        )
        whole = time.perf_counter() - began
        return json.loads(printed.stdout)["result"], whole, sum(file.stat().st_size for file in Path(home).rglob("*"))


def plainly(workspace, command):
    began = time.perf_counter()
    subprocess.run(["bash", "-c", command], cwd=workspace, check=True)
    return time.perf_counter() - began


def main(base, rounds):
    (base / "draft.py").write_text(DRAFT)
    empty, full, small = base / "empty", base / "full", base / "small"
    for workspace in (empty, full, small):
        workspace.mkdir()
        (workspace / ".gitignore").write_text("node_modules/\ndata/\n")
    for number in range(IGNORED_FILES):
        file = full / f"node_modules/package{number // 100}/part{number // 10}/{number}.js"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(os.urandom(IGNORED_BYTES // IGNORED_FILES))
    (small / "data").mkdir()
    for number in range(5000):
        (small / f"data/{number}").write_text("text")
    os.sync()
    time.sleep(2)  # a younger folder is listed again for each command

    for backend in ("namespaces", "landlock"):
        os.environ["OPENPROGRAM_SANDBOX"] = backend
        pairs = [(*in_a_run(base, empty, "true"), *in_a_run(base, full, "true")) for _ in range(rounds)]
        command, whole, _, full_command, full_whole, stored = map(statistics.median, zip(*pairs, strict=True))
        print(
            f"{backend}: beside 500 MB of ignored files a command takes {full_command * 1000:.0f} ms, against "
            f"{command * 1000:.0f} ms ({full_command / command:.2f}). The whole run: {full_whole / whole:.2f}. "
            f"The home holds {stored / 1e6:.1f} MB"
        )
        for name, job in JOBS.items():
            times = []
            for _ in range(rounds):
                for measure in (lambda job=job: in_a_run(base, small, job)[0], lambda job=job: plainly(small, job)):
                    times.append(measure())
                    subprocess.run(["rm", "-rf", small / "out"], check=True)
            ours, plain = statistics.median(times[::2]) - command, statistics.median(times[1::2])
            print(f"  {name}: {ours * 1000:.0f} ms after the start, against {plain * 1000:.0f} ms ({ours / plain:.1f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), parser.parse_args().rounds)

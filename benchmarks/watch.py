"""`watch` over many arrivals, some half-copied, with kills; then its CPU when idle, and the journal's size.

python benchmarks/watch.py [--arrivals 200] [--kills 2] [--seed 1]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.commands import wait_until
from support.provider import Answer, MockProvider

COMMAND = [sys.executable, "-m", "openprogram"]
JOB = """
def workflow():
    rows = for_each(list_files("in/*"), lambda path: {"file": path, "says": llm(read_file(path))})
    write_table("out.json", rows)
"""
IDLE_SECONDS = 30


def arrive(path: Path, stall: float) -> None:
    with path.open("w") as file:
        print(path.name, end="", file=file, flush=True)
        time.sleep(stall)
        file.write(" whole")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def soak(arrivals: int, kills: int, chance: random.Random, mock: MockProvider) -> None:
    def start() -> subprocess.Popen[bytes]:
        return subprocess.Popen([*COMMAND, "watch", "r", "--keep", "5"], stdout=log, stderr=log)

    def rows() -> list[dict[str, str]]:
        return json.loads(Path("out.json").read_text())

    Path("in").mkdir()
    Path("job.py").write_text(JOB)
    arrive(Path("in/0"), 0)
    subprocess.run([*COMMAND, "run", "job.py", "--id", "r", "--allow", "write"], check=True, capture_output=True)
    kill_at = chance.sample(range(20, arrivals), kills)
    with open("watch.log", "w") as log:
        watch = start()
        try:
            for number in range(1, arrivals + 1):
                stall = chance.choice([0, 0, 0, 0, 0, 0, 1, 4])
                threading.Thread(target=arrive, args=(Path(f"in/{number}"), stall)).start()
                time.sleep(chance.expovariate(2))
                if number in kill_at:
                    watch.kill()
                    watch.wait()
                    watch = start()
            wait_until(lambda: len(rows()) == arrivals + 1, 120)
            time.sleep(10)
            before = cpu_seconds(watch.pid)
            time.sleep(IDLE_SECONDS)
            idle = (cpu_seconds(watch.pid) - before) / IDLE_SECONDS
        finally:
            watch.terminate()
            watch.wait()
    paid = Counter(mock.prompts)
    wrong = [row for row in rows() if row["says"] != f"{Path(row['file']).name} whole"]
    history = json.loads(subprocess.check_output([*COMMAND, "history", "r", "--json"]))
    home = sum(path.stat().st_size for path in Path(os.environ["OPENPROGRAM_HOME"]).rglob("*") if path.is_file())
    print(f"{arrivals} arrivals, {kills} kills: {len(rows()) - 1} rows, {len(wrong)} wrong")
    print(f"Paid twice: {paid.total() - len(paid)}. Read half-copied: {sum('whole' not in text for text in paid)}")
    print(f"{history[-1]['version']} versions, {len(history)} kept, in a home of {home / 1e6:.1f} MB")
    print(f"Idle: {idle:.2%} of a core")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arrivals", type=int, default=200)
    parser.add_argument("--kills", type=int, default=2)
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, MockProvider(lambda asked: Answer(asked.prompt, delay=0.1)) as mock:
        os.environ.update(mock.env, OPENPROGRAM_HOME=f"{scratch}/home")
        Path(scratch, "work").mkdir()
        os.chdir(Path(scratch, "work"))
        soak(given.arrivals, given.kills, random.Random(given.seed), mock)


if __name__ == "__main__":
    main()

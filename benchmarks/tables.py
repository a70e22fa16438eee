"""`read_table`, recorded in a run, as a ratio to `csv.DictReader` with the same conversions written by hand.
Then five queries on one file, as a ratio to one.

python benchmarks/tables.py [--rows 500000] [--query-rows 1000000] [--rounds 1]
"""

import argparse
import csv
import multiprocessing
import os
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from openprogram import Runtime
from openprogram.tools import query, read_table, tables_for_models

COLUMNS = ["id", "customer", "zip", "day", "quantity", "amount"]
QUERIES = [
    "SELECT SUM(amount) AS n FROM t",
    "SELECT quantity, AVG(amount) AS n FROM t GROUP BY quantity",
    "SELECT COUNT(*) AS n FROM t WHERE day >= '2024-01-01' AND amount > 500",
    "SELECT id, amount FROM t ORDER BY amount DESC LIMIT 10",
    "SELECT MAX(amount) AS n FROM t WHERE customer LIKE '%er 12%'",
]
WAYS = ["rows that were read once", "an agent's path", "read_table in each query"]


def build(path: Path, rows: int, is_untidy: bool) -> None:
    chance = random.Random(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([["Orders"], [], COLUMNS] if is_untidy else [COLUMNS])
        for number in range(rows):
            day, amount = date(2020, 1, 1) + timedelta(chance.randrange(2000)), chance.randrange(10**7) / 100
            customer, code = f"Customer {chance.randrange(50_000)}", f"{chance.randrange(10**5):05}"
            spelled = (f"{day:%m/%d/%Y}", f"${amount:,.2f}") if is_untidy else (day, amount)
            writer.writerow([number, customer, code, spelled[0], chance.randrange(100), spelled[1]])


def by_hand(path: Path) -> list[dict[str, Any]]:
    rows = []
    with path.open(newline="") as file:
        if is_untidy := path.stem == "untidy":
            next(file), next(file)
        for row in csv.DictReader(file):
            row["id"], row["quantity"] = int(row["id"]), int(row["quantity"])
            if is_untidy:
                month, day, year = row["day"].split("/")
                row["day"], row["amount"] = f"{year}-{month}-{day}", row["amount"][1:].replace(",", "")
            row["amount"] = float(row["amount"])
            rows.append(row)
    return rows


def measure(path: Path, run_id: str) -> tuple[float, float, float, int]:
    """In a fresh process: CPU seconds, wall seconds, peak MB, and a checksum of the rows."""
    os.environ["OPENPROGRAM_HOME"] = str(path.parent.parent / "home")
    with Runtime(run_id=run_id or None, workspace=path.parent):
        cpu, wall = time.process_time(), time.perf_counter()
        rows = read_table(path.name) if run_id else by_hand(path)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return cpu, wall, peak, hash(tuple(hash(tuple(row.items())) for row in rows))


def ask(path: Path, way: str, run_id: str) -> tuple[float, float, float]:
    """In a fresh process: CPU seconds up to the first answer and up to the fifth, reading included, and peak MB."""
    os.environ["OPENPROGRAM_HOME"] = str(path.parent.parent / "home")
    times = []
    with Runtime(run_id=run_id, workspace=path.parent):
        start = time.process_time()
        rows = read_table(path.name) if way == WAYS[0] else None
        for sql in QUERIES:
            if way == WAYS[1]:
                tables_for_models.query(sql, {"t": path.name})
            else:
                query(sql, t=rows or read_table(path.name))
            times.append(time.process_time() - start)
    return times[0], times[-1], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def compare_queries(folder: Path, rows: int, rounds: int) -> None:
    print(f"\n| Queries on {rows:,} rows, given | One, CPU | Five, CPU | Ratio | Peak memory |")
    print("|---" * 5 + "|")
    path = folder / "queried.csv"
    build(path, rows, is_untidy=False)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for number, way in enumerate(WAYS):
            one, five, peak = min(pool.submit(ask, path, way, f"query-{number}-{n}").result() for n in range(rounds))
            print(f"| {way} | {one:.2f} s | {five:.2f} s | {five / one:.2f} | {peak:.0f} MB |")


def compare_reading(folder: Path, most: int, rounds: int) -> None:
    print("| File | Rows | By hand, CPU | `read_table`, CPU | Ratio, CPU | Ratio, wall | Replay, CPU | Peak memory |")
    print("|---" * 8 + "|")
    os.environ["PYTHONHASHSEED"] = "0"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for form, rows in (("clean", most // 5), ("clean", most), ("untidy", most)):
            path = folder / f"{form}.csv"
            build(path, rows, form == "untidy")
            ids = [f"{form}-{rows}-{number}" for number in range(rounds)]
            hand, ours, again = (
                min(pool.submit(measure, path, run_id).result() for run_id in run_ids)
                for run_ids in ([""] * rounds, ids, ids[:1])
            )
            assert hand[3] == ours[3] == again[3], "the rows differ"
            ratios = f"{ours[0] / hand[0]:.2f} | {ours[1] / hand[1]:.2f}"
            times = f"{hand[0]:.2f} s | {ours[0]:.2f} s"
            print(f"| {form} | {rows:,} | {times} | {ratios} | {again[0]:.2f} s | {ours[2]:.0f} MB |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--query-rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as base:
        workspace = Path(base, "workspace")
        workspace.mkdir()
        if options.rows:
            compare_reading(workspace, options.rows, options.rounds)
        if options.query_rows:
            compare_queries(workspace, options.query_rows, options.rounds)

"""Text from many PDFs, against bare PDFium; 20 questions against one; and the start of a run that reads no document.

python benchmarks/documents.py [--files 200] [--searched 3000] [--pdfs FOLDER] [--baseline OTHER_VENV]
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.documents import pdf

# Each program prints the seconds that it took, with the imports of its parsers, and the characters that it read.
TIMED = """
import os, sys, time
{before}
started = time.perf_counter()
{work}
print(time.perf_counter() - started, size)
"""
RUNTIME = (
    "from openprogram import Runtime\nfrom openprogram.tools import *\n"
    "import contextlib\nstack = contextlib.ExitStack()\nstack.enter_context(Runtime())"
)
PAGES = "page.get_textpage().get_text_range() for name in os.listdir() for page in pypdfium2.PdfDocument(name)"
READERS = {
    "read_file": (RUNTIME, "size = sum(len(read_file(name)) for name in list_files())"),
    "pypdfium2": ("", f"import pypdfium2\nsize = sum(map(len, ({PAGES})))"),
    "read_pages": (RUNTIME, "size = sum(len(page) for name in list_files() for page in read_pages(name))"),
}


def run(command: list[str], folder: Path) -> tuple[float, float, str]:
    """Wall seconds, CPU seconds with those of child processes, and the output."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2]), done.stdout


def reading(folder: Path, samples: list[bytes], count: int) -> None:
    for number in range(count):
        (folder / f"{number}.pdf").write_bytes(samples[number % len(samples)] + b"%% %d\n" % number)  # no two alike
    found = {}
    for name, (before, work) in READERS.items():
        idle = run([sys.executable, "-c", before], folder)[1]
        _, cpu, output = run([sys.executable, "-c", TIMED.format(before=before, work=work)], folder)
        seconds, size = output.split()
        assert int(size) > 100 * count
        found[name] = (float(seconds), cpu - idle)
    for ours, bare in (("read_file", "pypdfium2"), ("read_pages", "pypdfium2")):
        for unit, mine, theirs in zip(("wall", "CPU"), found[ours], found[bare], strict=True):
            ours_as = f"{ours}, cached" if ours == "read_pages" else ours
            print(f"{count} PDFs, {unit}: {ours_as} {mine:.2f} s, {bare} {theirs:.2f} s, ratio {mine / theirs:.2f}")


def questions(folder: Path, count: int) -> None:
    """Each in a new home, and then once more in that home."""
    for number in range(count):
        lines = [f"Paper {number}, line {line}, on refunds and delivery times" for line in range(35)]
        (folder / f"{number}.pdf").write_bytes(pdf(*["\n".join(lines)] * 5))
    seconds = {}
    for asked in (1, 20):
        os.environ["OPENPROGRAM_HOME"] = f"{folder}-home{asked}"
        draft = folder.with_name("questions.py")
        draft.write_text(
            f"def workflow():\n    for n in range({asked}):\n"
            "        assert find_passages(f'What does paper {n + 50} say on refunds?')[0].path == f'{n + 50}.pdf'"
        )
        seconds[asked] = [run([sys.executable, "-m", "openprogram", "run", str(draft)], folder)[0] for _ in range(2)]
    for state, one, twenty in zip(("new home", "cached"), seconds[1], seconds[20], strict=True):
        print(f"{count} PDFs, {state}: 1 question {one:.1f} s, 20 questions {twenty:.1f} s, ratio {twenty / one:.2f}")


def starting(folder: Path, baseline: Path, rounds: int = 41) -> None:
    (folder / "draft.py").write_text("def workflow():\n    return len(read_file('draft.py'))\n")
    times: dict[str, list[tuple[float, float, str]]] = {sys.executable: [], str(baseline / "bin/python"): []}
    for _ in range(rounds):
        for number, (python, samples) in enumerate(times.items()):
            os.environ["OPENPROGRAM_HOME"] = f"{folder}-home{number}"
            samples.append(run([python, "-m", "openprogram", "run", "draft.py"], folder))
    for index, unit in enumerate(("wall", "CPU")):
        mine, theirs = (statistics.median(sample[index] for sample in samples) for samples in times.values())
        print(f"A run that reads no document, {unit}: {mine:.2f} s, baseline {theirs:.2f} s, ratio {mine / theirs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=200)
    parser.add_argument("--searched", type=int, default=3000, help="how many PDFs the questions are about")
    parser.add_argument("--pdfs", type=Path, help="PDFs to copy, in place of a generated one of ten pages")
    parser.add_argument("--baseline", type=Path, help="the environment of another version, to compare start-up with")
    given = parser.parse_args()
    page = "\n".join(f"Line {number} reports that the measured effect was small but stable." for number in range(45))
    samples = [path.read_bytes() for path in sorted(given.pdfs.glob("*.pdf"))] if given.pdfs else [pdf(*[page] * 10)]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["OPENPROGRAM_HOME"] = f"{scratch}/home"
        for name in ("pdfs", "searched", "empty"):
            Path(scratch, name).mkdir()
        if given.files:
            reading(Path(scratch, "pdfs"), samples, given.files)
        if given.searched:
            questions(Path(scratch, "searched"), given.searched)
        if given.baseline:
            starting(Path(scratch, "empty"), given.baseline)


if __name__ == "__main__":
    main()

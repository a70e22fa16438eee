"""How many of the words and numbers that pdftotext finds are missing from our reading, and what the reading costs.

python benchmarks/reading.py FOLDER_OF_PDFS [--pdftotext PROGRAM]
"""

import argparse
import re
import subprocess
import time
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pypdfium2

from openprogram.formats import pdf
from openprogram.formats.documents import text_of

TOKEN = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+")


def tokens(text: str) -> Counter[str]:
    return Counter(TOKEN.findall(unicodedata.normalize("NFKC", text)))


def plain_text(data: bytes) -> list[str]:
    return [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(data)]


def cpu_seconds(read: Callable[[bytes], object], data: bytes) -> float:
    times = []
    for _ in range(5):
        started = time.process_time()
        read(data)
        times.append(time.process_time() - started)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pdftotext", default="pdftotext", help="Poppler's program")
    given = parser.parse_args()
    found = missed = 0
    ours = bare = 0.0
    for path in sorted(given.folder.glob("*.pdf")):
        data = path.read_bytes()
        printed = subprocess.run([given.pdftotext, path, "-"], check=True, capture_output=True, text=True).stdout
        expected = tokens(printed)
        read = tokens(text_of(path.name, data))
        missing = expected - read
        own_seconds = cpu_seconds(lambda file: pdf.pages(file, False), data)
        bare_seconds = cpu_seconds(plain_text, data)
        print(f"{path.name}: {missing.total()} of {expected.total():,} missing, CPU {own_seconds / bare_seconds:.1f}x")
        if missing:
            print(f"  only pdftotext has: {' '.join(missing.elements())}")
            print(f"  only we have: {' '.join((read - expected).elements())}")
        found += expected.total()
        missed += missing.total()
        ours += own_seconds
        bare += bare_seconds
    if not found:
        parser.error(f"{given.folder} holds no PDF with text")
    print(f"Missing: {missed} of {found:,}, {missed / found:.2%}")
    print(f"CPU: {ours:.2f} s, get_text_range {bare:.2f} s, ratio {ours / bare:.1f}")


if __name__ == "__main__":
    main()

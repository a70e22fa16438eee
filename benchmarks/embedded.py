"""The README's task on the embedded model: a machine's first run and warm runs, beside another installation.

python benchmarks/embedded.py [--baseline PATH/TO/bin/openprogram] [--warm 3]

The model must be downloaded and converted already. A first run is one with no saved prompts. Release 0.1.0 reads no
PDF or Word file, so both installations get the messages as plain text.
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

from huggingface_hub.constants import HF_HUB_CACHE

from openprogram.core.settings import cache_folder
from openprogram.formats.documents import pages_of

TASK = "Which messages report a damaged item?"
MESSAGES = Path(__file__).parent.parent / "examples" / "inbox" / "messages"


def children_cpu():
    return sum(os.times()[2:4])


def measure(command, folder, runs):
    """The wall and CPU seconds of each run, starting with no saved prompts."""
    (folder / "openprogram").mkdir(parents=True)
    (folder / "openprogram" / "models").symlink_to(cache_folder() / "models")
    (folder / "inbox" / "messages").mkdir(parents=True)
    for file in MESSAGES.iterdir():
        text = "\n".join(pages_of(file.name, file.read_bytes()))
        (folder / "inbox" / "messages" / f"{file.stem}.txt").write_text(text, encoding="utf-8")
    places = {"XDG_CACHE_HOME": str(folder), "OPENPROGRAM_HOME": str(folder / "home"), "HF_HUB_CACHE": HF_HUB_CACHE}
    for number in range(runs):
        started, cpu = time.monotonic(), children_cpu()
        arguments = [command, "do", TASK, "--workspace", folder / "inbox", "--model", "local", "--json"]
        done = subprocess.run(arguments, env=os.environ | places, stdin=subprocess.DEVNULL, capture_output=True)
        seconds = time.monotonic() - started, children_cpu() - cpu
        result = json.loads(done.stdout)["result"]
        print(f"{command}, run {number + 1}: {seconds[0]:.0f} s, {seconds[1]:.0f} s of CPU, {result!r}", flush=True)
        yield seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline")
    parser.add_argument("--warm", type=int, default=3)
    options = parser.parse_args()
    commands = [Path(sys.executable).with_name("openprogram"), *filter(None, [options.baseline])]
    with tempfile.TemporaryDirectory() as folder:
        times = [list(measure(command, Path(folder, str(n)), 1 + options.warm)) for n, command in enumerate(commands)]
    for kind, runs in (("First", slice(1)), ("Warm", slice(1, None))) if options.baseline else ():
        ours, theirs = (statistics.median(wall for wall, _ in side[runs]) for side in times)
        print(f"{kind} run: {ours:.0f} s, or {ours / theirs:.2f} of the baseline's {theirs:.0f} s")


if __name__ == "__main__":
    main()

"""The CPU that masking adds to the host's for a model request, as a ratio. The mock model is in another process.

python benchmarks/masking.py

The prompts are this repository's source and manual, and no two are alike. The workspace has 50 secrets in `.env`.
Masking is timed inside the run, since two runs differ by more than it takes.
"""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
TEXT = 'text = open("text.md").read()\n    '
WORKFLOWS = {
    "1,000 short prompts": 'for_each(range(1000), lambda n: llm(f"Classify row {n}"))',
    "500 prompts of 2 KB": TEXT + "for_each(range(500), lambda n: llm(text[n * 2000 :][:2000]))",
    "300 prompts of 20 KB": TEXT + "for_each(range(300), lambda n: llm(text[n * 5000 :][:20_000]))",
    "An agent that reads 100 files of 5 KB": 'agent("Read on", max_iterations=101)',
}


def answer(request):
    from support.provider import call

    turn = len(request.results)
    return call("read_file", path=f"part{turn}.md") if request.tools and turn < 100 else "It is about delivery."


def fill(workspace):
    files = [*sorted((ROOT / "docs").rglob("*.md")), *sorted((ROOT / "src").rglob("*.py"))]
    text = "".join(file.read_text() for file in files)
    (workspace / "text.md").write_text(text)
    for number in range(100):
        (workspace / f"part{number}.md").write_text(text[number * 15_000 :][:5000])
    (workspace / ".env").write_text("".join(f"TOKEN_{n}={secrets.token_urlsafe()}\n" for n in range(50)))


def measure(folder):
    from openprogram import run
    from openprogram.host.state.run_secrets import RequestMasker

    masked = RequestMasker.masked
    spent = []

    def timed(*arguments):
        started = time.thread_time()
        request = masked(*arguments)
        spent.append(time.thread_time() - started)
        return request

    def work(body):
        draft = folder / "draft.py"
        draft.write_text(f"def workflow():\n    {body}\n")
        done = run(str(draft), workspace=str(folder / "workspace"), max_calls=1000)
        assert done.status == "completed", done.error

    RequestMasker.masked = timed
    work('llm("Warm up")')
    print(f"The first request of a process: {spent[0] * 1000:.1f} ms more")
    for title, body in WORKFLOWS.items():
        spent.clear()
        started = time.process_time()
        work(body)
        others = time.process_time() - started - sum(spent)
        each = 1000 / len(spent)
        print(f"{title:38} {sum(spent) * each:.3f} ms on {others * each:.2f} ms, ratio {sum(spent) / others:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.folder:
        measure(options.folder)
        return
    sys.path.insert(0, str(ROOT / "tests"))
    from support.provider import MockProvider

    with tempfile.TemporaryDirectory() as folder, MockProvider(answer) as mock:
        Path(folder, "workspace").mkdir()
        fill(Path(folder, "workspace"))
        env = {**os.environ, **mock.env, "OPENPROGRAM_HOME": f"{folder}/home", "OPENPROGRAM_CONTEXT_TOKENS": "1000000"}
        subprocess.run([sys.executable, __file__, "--folder", folder], env=env, check=True)


if __name__ == "__main__":
    main()

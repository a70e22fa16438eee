"""Make the README's picture, docs/images/run.png, from real runs whose model is the tests' mock provider.

python scripts/screenshot.py [--all FOLDER]      # --all: every page too, in light, dark and a narrow window
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from support.browser import launch_chromium, start_ui  # noqa: E402
from support.commands import Cli  # noqa: E402
from support.packages import make_package  # noqa: E402
from support.provider import FOREVER, Answer, Call, MockProvider, Request  # noqa: E402

TASK = "Triage the bug reports in reports/ and write up the urgent ones"
REPORTS = {
    "crash.txt": ("The app crashes when I save a large project.", "Saving a large project crashes the app.", 1.3),
    "export.txt": ("CSV export silently drops the last row.", "CSV export loses its last row.", 0.8),
    "font.txt": ("Could the editor have a larger font?", "The editor's font is too small.", 0.4),
    "login.txt": ("Since the update nobody in our team can log in.", "No one can log in after the update.", 0.6),
    "theme.txt": ("In the dark theme the toolbar icons look pale.", "Toolbar icons are pale in the dark theme.", 0.4),
    "typo.txt": ("The settings page says 'Prefrences'.", "A heading in the settings is misspelt.", 0.5),
}
DRAFT = """\
def workflow():
    def triage(path):
        report = read_file(path)
        summary = llm(f"Summarise: {report}")
        level = route(
            "How urgent is this bug?",
            ["urgent", "later"],
            summary,
        )
        return {"summary": summary, "level": level}

    found = for_each(list_files("reports/*.txt"), triage)
    urgent = [bug for bug in found if bug["level"] == "urgent"]
    return goal(
        f"Write up these bugs in TRIAGE.md: {urgent}",
        "Every bug has steps to reproduce it",
    )
"""
FIRST_DRAFT = DRAFT.replace('"summary": summary', '"summary": summary.text')
WRITE_UP = "# Urgent bugs\n\n## Saving a large project crashes the app\n{}\n## CSV export loses its last row\n{}"
STEPS = ("1. Open a large project.\n2. Save it.\n", "1. Export any table.\n2. Count the rows.\n")
README = """\
# triage

Sorts a folder of bug reports by urgency, and writes up the urgent ones.

| Parameter | Meaning |
|---|---|
| `task` | What to look for |
| `limit` | How many reports to read |

```python
from workflows.triage import triage
```
"""


def reply(request: Request) -> Answer:
    prompt, transcript = request.prompt, request.transcript
    if "def workflow(" in transcript:
        return Answer(f"```python\n{DRAFT if 'AttributeError' in transcript else FIRST_DRAFT}```", delay=0.6)
    if "How urgent" in prompt:
        if any(word in prompt for word in ("misspelt", "font", "icons")):
            return Answer("later. It is only cosmetic.", delay=0.5)
        if "CSV" in prompt:
            return Answer("urgent. Data is lost without a warning.", delay=1.4)
        if "log in" in prompt:
            return Answer("urgent. A whole team is locked out.", delay=0.6)
        return Answer("urgent. Users lose their work.", delay=0.9)
    if "Does it hold?" in prompt:
        done = "Count the rows" in prompt
        return Answer("YES. Both bugs have steps." if done else "NO. The export bug has no steps.", delay=0.5)
    if "Wait" in prompt:
        return Answer("Built.", delay=FOREVER)
    if request.tools and not request.results:
        text = WRITE_UP.format(STEPS[0], STEPS[1] if "not enough" in transcript else "")
        return Answer(calls=[Call("write_file", {"path": "TRIAGE.md", "text": text})], delay=0.7)
    if request.tools:
        return Answer("Three of the six reports are urgent. They are written up in TRIAGE.md.", delay=0.3)
    answers = (Answer(summary, delay=delay) for text, summary, delay in REPORTS.values() if text in prompt)
    return next(answers, Answer("Version 2.1 saves large projects, and exports every row."))


def more_runs(cli: Cli) -> None:
    make_package("summarise", 'return llm(f"Summarise: {task}")', toml='description = "Summarise a text in a line."')
    make_package("rank", toml='description = "Put items in order of urgency."')
    make_package(
        "triage",
        "return rank(summarise(task))",
        top="from typing import Literal\nfrom workflows.rank import rank\nfrom workflows.summarise import summarise",
        parameters='task: str, limit: int = 20, tone: Literal["brief", "full"] = "brief"',
        toml='description = "Sort bug reports by urgency."\n[tool.openprogram]\npermissions = ["write"]',
        files={"README.md": README},
    )
    make_package("weekly_report", "return triage(task)", top="from workflows.triage import triage")
    make_package("unfinished", committed=False)
    cli("run", "triage", "Reports about lost data", "--allow", "write", "--id", "weekly")
    cli("do", TASK, "--plan-only", "--id", "plan")
    cli("run", cli.draft(DRAFT, "triage.py"), "--sample", 2, "--id", "sample")
    notes = "def workflow():\n    notes = llm('Draft the release notes')\n"
    cli("run", cli.draft(f"{notes}    return read_file('CHANGES.md') + notes\n", "changelog.py"), "--id", "notes-1")
    asks = "    return ask_user('Publish these notes?', ['Publish', 'Keep as a draft'])\n"
    cli("run", cli.draft(notes + asks, "release.py"), "--id", "notes-2")
    cli.start("run", cli.draft(f"{notes}    return agent('Wait for the build')\n", "build.py"), "--id", "build")


def shoot(browser: Browser, address: str, path: Path, *, click: str = "", **view: object) -> None:
    with browser.new_context(**view) as context:
        page = context.new_page()
        page.goto(address)
        if click:
            page.locator(click).first.click()
            page.mouse.move(0, 0)
            page.wait_for_timeout(3000)
        page.screenshot(path=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", type=Path, metavar="FOLDER")
    everything = parser.parse_args().all
    with tempfile.TemporaryDirectory() as scratch, MockProvider(reply) as mock, sync_playwright() as playwright:
        for name in [name for name in os.environ if name.startswith("OPENPROGRAM_")]:
            del os.environ[name]
        os.environ |= {**mock.env, "OPENPROGRAM_HOME": f"{scratch}/home", "OPENPROGRAM_MODEL": "openai:gpt-4.1"}
        workspace = Path(scratch, "project")
        (workspace / "reports").mkdir(parents=True)
        for name, (text, *_) in REPORTS.items():
            (workspace / "reports" / name).write_text(text)
        cli = Cli(workspace, Path(scratch))
        try:
            done = cli("do", TASK, "--allow", "write", "--json")
            if done.returncode:
                sys.exit(done.stderr)
            ui, browser, run = start_ui(cli), launch_chromium(playwright), f"/runs/{json.loads(done.stdout)['run']}"
            item, picture = "#item-2 [data-row]", ROOT / "docs/images/run.png"
            wide = {"viewport": {"width": 1280, "height": 1060}}
            shoot(browser, ui.url(run), picture, click=item, device_scale_factor=1.5, **wide)
            if everything:
                more_runs(cli)
                everything.mkdir(parents=True, exist_ok=True)
                shutil.copy(picture, everything)
                pages = {
                    "runs": ("/", ""),
                    "items": (run, item),
                    "result": (f"{run}/result", ""),
                    "call": (f"{run}/calls", ".call:has(.verdict.no) .pick"),
                    "agent": (f"{run}/calls", ".call.goal .pick"),
                    "plan": ("/runs/plan", ""),
                    "sample": ("/runs/sample", ""),
                    "history": (f"{run}/history", ""),
                    "changes": (f"{run}/changes", "#undo summary"),
                    "failed": ("/runs/notes-1", "#resume summary"),
                    "paused": ("/runs/notes-2", ""),
                    "live": ("/runs/build", ""),
                    "packages": ("/packages", ""),
                    "package": ("/packages/triage", ""),
                    "source": ("/packages/triage/source", ""),
                    "commits": ("/packages/triage/commits", ""),
                    "empty": ("/runs/notes-1/changes", ""),
                }
                narrow = {"viewport": {"width": 390, "height": 844}}
                for look, view in {"light": wide, "dark": {**wide, "color_scheme": "dark"}, "narrow": narrow}.items():
                    for name, (path, click) in pages.items():
                        shoot(browser, ui.url(path), everything / f"{name}-{look}.png", click=click, **view)
        finally:
            cli.close()


if __name__ == "__main__":
    main()

"""Store the homes that a release writes, in `homes/format-N`.

Install the release, with its `anthropic` extra, in a virtualenv of its own. Then:

    PYTHONPATH=tests python -m release.make_stored_home N VENV/bin/openprogram --earlier OLDER_VENV/bin/openprogram

Format 1 is commit 6664ca7, and needs no `--earlier`. Format 2 is commit fd6d814. A home that exists is left alone.

`basic` has settings, a package and a planned run. `cases` has the runs of `stored_cases.py`, their workspaces and
exports, and in `shown.json` what the release itself said of each run.
"""

import argparse
import collections
import json
import os
import subprocess
import tempfile
from pathlib import Path

from release.shop import open_shop
from release.stored_cases import CASES, Case
from release.stored_home import HOMES, STORED, Site, pack, write_json
from support.packages import write
from support.provider import Answer, Error, MockProvider, call

CONFIG = """\
model = "openai:stored"
max_calls = 20
max_revisions = 0

[mcp.notes]
command = "notes-server"
args = ["--stdio"]
"""

PLAN = """```python
def workflow():
    sides = parallel([lambda side=side: llm(f"Describe the {side}.") for side in ("north", "south")])
    return llm("Compare: " + " and ".join(sides))
```"""

DRAFT = '''\
import dataclasses
from datetime import date

from workflows.greet import greet

PRICES = {"tea": 3, "茶": 4}


@dataclasses.dataclass
class Receipt:
    cents: int
    day: date


class SoldOut(Exception):
    pass


@tool(effect="read")
def price(item: str, count: int = 1) -> str:
    """The price of an item."""
    print("RAN price")
    if item not in PRICES:
        raise SoldOut(item)
    return f"{PRICES[item] * count:>{count}} for {item!r}, as {PRICES['tea']} for tea"


@tool(effect="once")
def charge(cents: int) -> Receipt:
    print("RAN charge")
    return Receipt(cents, date(2030, 1, 2))


def workflow(task):
    try:
        price("cake")
    except SoldOut as error:
        lacking = str(error)
    quote = agent(f"Quote for {read_file('order.txt')}", tools=[price])
    receipt = charge(400)
    write_file("receipt.txt", f"{receipt.cents} on {receipt.day}")
    return [greet(task), lacking, quote, receipt.day.year, llm(ask_user("Ship it?", ["yes", "no"]))]
'''


def reply(request):
    if "# Task" in request.prompt:
        return PLAN
    if request.tools:
        return request.results[0] if request.results else call("price", item="茶")
    return Error(400) if request.prompt.startswith("Compare") else f"stored: {request.prompt}"


class CaseModel:
    """It numbers its replies to each prompt, so that a reply which goes to the wrong call shows."""

    def __init__(self):
        self.asked = collections.Counter()

    def __call__(self, request):
        if request.tools:
            return "stored: noted" if request.results else call("run_command", command="echo visit >> log.txt")
        if "Is it polite?" in request.transcript:
            return "YES"
        self.asked[request.prompt] += 1
        text = f"stored {self.asked[request.prompt]}: {request.prompt}"
        return Answer(text, reasoning="Let me think." if request.anthropic else "")


class Release:
    """A release's command, with the home under `root` and the mock as its only provider."""

    def __init__(self, command: Path, root: Path, mock: MockProvider):
        self.command = command
        self.env = {**mock.env, "PATH": os.defpath, "HOME": str(root / "user"), "LANG": "C.UTF-8"}
        self.env |= {"OPENPROGRAM_HOME": str(root / "home"), "OPENPROGRAM_MODEL": ""}
        for role in ("AUTHOR", "COMMITTER"):
            self.env |= {f"GIT_{role}_NAME": "OpenProgram", f"GIT_{role}_EMAIL": "openprogram@localhost"}

    def __call__(self, workspace: Path, *arguments: object, codes: tuple[int, ...] = (0,)) -> str:
        command = [self.command, *map(str, arguments)]
        done = subprocess.run(command, cwd=workspace, env=self.env, input="", capture_output=True, text=True)
        assert done.returncode in codes, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout


def store_basic(options: argparse.Namespace, root: Path, folder: Path) -> None:
    write(root, {"home/config.toml": CONFIG, "workspace/order.txt": "one 茶", "order.py": DRAFT})
    with MockProvider(reply) as mock:
        release = Release(options.command, root, mock)
        for code, *command in [
            (0, "init", "greet"),
            (0, "publish", "greet"),
            (0, "run", "greet", "Hello", "--id", "completed"),
            (1, "do", "Compare the two sides", "--id", "failed"),
            (3, "run", root / "order.py", "Thanks", "--id", "paused", "--allow", "write"),
        ]:
            release(root / "workspace", *command, codes=(code,))
    pack(Site(str(root), STORED.shop), folder)


def store_cases(options: argparse.Namespace, root: Path, folder: Path) -> None:
    write(root, {"home/config.toml": 'model = "openai:stored"\n'})
    cases = {name: case for name, case in CASES.items() if case.since <= options.format}
    model = CaseModel()
    shown = {}
    exports = {}
    with MockProvider(model) as mock, open_shop("stored") as shop:
        site = Site(str(root), shop.address)
        release = Release(options.command, root, mock)
        # The earlier release goes first: it cannot open the journal once this one has.
        for name, case in sorted(cases.items(), key=lambda item: not item[1].begun_earlier):
            model.asked.clear()
            begin(Release(options.earlier, root, mock) if case.begun_earlier else release, site, name, case)
        for name, case in cases.items():
            model.asked.clear()
            shown[name] = finish(release, root, name, case)
            if case.exported and options.format > 1:
                release(root, "export", name, root / "export.json")
                exports[name] = json.loads((root / "export.json").read_text(encoding="utf-8"))
    pack(site, folder)
    write_json(folder / "shown.json", shown, site)
    for name, export in exports.items():
        write_json(folder / f"exports/{name}.json", export, site)


def begin(release: Release, site: Site, name: str, case: Case) -> None:
    root = Path(site.root)
    workspace = root / "workspaces" / name
    workspace.mkdir(parents=True)
    write(workspace, case.files)
    write(root, {f"{name}.py": case.draft, f"{name}-edited.py": case.draft.replace(*case.edit)})
    arguments = ["--id", name, "--allow", "write", "--allow", "shell", *case.flags]
    if case.sends:
        arguments = [f"http://{site.shop}", *arguments, "--allow", f"http={site.shop}"]
    release(workspace, "run", root / f"{name}.py", *arguments, codes=(0, 1, 3))


def finish(release: Release, root: Path, name: str, case: Case) -> dict:
    """Give the case's later commands, and return what the release then says of the run."""
    workspace = root / "workspaces" / name
    for command, *flags in case.then:
        filled = [flag.format(edit=root / f"{name}-edited.py") for flag in flags]
        release(workspace, command, name, *filled, codes=(0, 3))
    run = json.loads(release(workspace, "show", name, "--json"))
    assert run["status"] == case.status, run
    checkpoints = json.loads(release(workspace, "show", name, "--checkpoints", "--json"))
    return {"run": run, "checkpoints": checkpoints}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("format", type=int, help="the release's journal format")
    parser.add_argument("command", type=os.path.abspath, help="the release's `openprogram`")
    parser.add_argument("--earlier", type=os.path.abspath, help="that of the release before")
    options = parser.parse_args()
    if options.format > 1 and not options.earlier:
        parser.error("--earlier is needed, since some runs are begun by the release before")
    os.umask(0o022)
    for name, store in [("basic", store_basic), ("cases", store_cases)]:
        folder = HOMES / f"format-{options.format}" / name
        if folder.exists():
            print(f"{folder} exists. A release's home is never made again")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            store(options, Path(scratch).resolve(), folder)


if __name__ == "__main__":
    main()

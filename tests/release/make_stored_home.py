"""Store a home as this version writes it, in `homes/VERSION`: `PYTHONPATH=tests python -m release.make_stored_home`.

Run it once for each release, and never again for that one. The programs here make no request that holds our own
wording (a judgment, `output=`, a built-in tool's description): a better prompt is a new request, and is asked anew.
"""

import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from release.stored_home import HOMES, pack
from support.commands import Cli
from support.packages import write
from support.provider import Error, MockProvider, call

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


def fill(root: Path) -> None:
    write(root, {"home/config.toml": CONFIG, "workspace/order.txt": "one 茶", "order.py": DRAFT})
    cli = Cli(root / "workspace", root)
    identity = {f"GIT_{role}_NAME": "OpenProgram" for role in ("AUTHOR", "COMMITTER")}
    identity |= {f"GIT_{role}_EMAIL": "openprogram@localhost" for role in ("AUTHOR", "COMMITTER")}
    with MockProvider(reply) as mock:
        cli.env = {**mock.env, **identity, "OPENPROGRAM_HOME": str(root / "home"), "OPENPROGRAM_MODEL": ""}
        for code, *command in [
            (0, "init", "greet"),
            (0, "publish", "greet"),
            (0, "run", "greet", "Hello", "--id", "completed"),
            (1, "do", "Compare the two sides", "--id", "failed"),
            (3, "run", root / "order.py", "Thanks", "--id", "paused", "--allow", "write"),
        ]:
            done = cli(*command)
            assert done.returncode == code, done.stderr


if __name__ == "__main__":
    folder = HOMES / version("openprogram-workflows")
    if folder.exists():
        sys.exit(f"{folder} exists. A release's home is never made again")
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(os.path.realpath(scratch)))
        pack(Path(os.path.realpath(scratch)), folder)

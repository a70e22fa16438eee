"""Asking the Planner for a package's `workflow.py`, and again when that does not pass."""

import re
import textwrap
from dataclasses import dataclass

from openprogram.agentic_programming.asking import ask
from openprogram.authoring.scaffold import fill
from openprogram.core.grants import Grants
from openprogram.core.protocol import Message, ModelRequest
from openprogram.planner.look import fitting_packages

_FENCED = re.compile(
    r"^[ \t]*(?:[^`\n]*[ :])?(`{3,})([^\n`]*)\n(.*?)(?:^[ \t]*\1`*[ \t]*$|\1[ \t]*\Z|\Z)", re.DOTALL | re.MULTILINE
)


@dataclass(frozen=True)
class Proposal:
    """A `workflow.py`, and the tests that came with it, if any."""

    code: str
    tests: str = ""


class Conversation:
    """Its requests go to the ambient run, which records and budgets them."""

    def __init__(self, name: str, topic: str, request: str, grants: Grants) -> None:
        offered = [package for package in fitting_packages(topic) if package.name != name and name not in package.calls]
        lines = [f"- from workflows.{it.name} import {it.name}  # {it.signature}: {it.description}" for it in offered]
        rules = fill(
            "planner_rules",
            name=name,
            dependencies="".join(f", and {dependency}" for dependency in grants.values("dep")),
            packages="\n".join(["", "Call one of these packages if it does a step:", *lines, ""]) if lines else "",
        )
        self._opening = (Message("system", rules), Message("user", request))
        self._last = ""

    def propose(self, problems: str | None) -> Proposal:
        """With `problems`, a correction of the last proposal."""
        messages: tuple[Message, ...] = self._opening
        if problems is not None:
            messages += (Message("assistant", self._last), Message("user", fill("planner_repair", problems=problems)))
        self._last = ask(ModelRequest(messages, role="planner")).text()
        return read_proposal(self._last)


def read_proposal(reply: str) -> Proposal:
    """The Python in a reply: fenced amid prose, in several blocks, or bare."""
    reply = reply.replace("\r\n", "\n").strip()
    blocks = [textwrap.dedent(body) for _, _, body in _FENCED.findall(reply)] or [reply]
    tests = [block for block in blocks if re.search(r"^class \w+\(.*TestCase\):", block, re.MULTILINE)]
    programs = [block for block in blocks if block not in tests and re.search(r"^def \w+\(", block, re.MULTILINE)]
    entries = [block for block in programs if re.search(r"^@agentic_function$|^def workflow\(", block, re.MULTILINE)]
    return Proposal((entries or programs or [""])[-1], tests[-1] if tests else "")

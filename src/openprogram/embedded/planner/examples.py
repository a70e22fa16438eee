"""The examples that the model sees before each of the Planner's questions."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from openprogram.agentic_programming.asking import ask
from openprogram.agentic_programming.judging.openings import opening
from openprogram.core.protocol import Message, ModelRequest, Reply
from openprogram.embedded.planner.sources import Source, main_sources
from openprogram.embedded.similarity import similarities

_NEAR = 0.55


@dataclass(frozen=True)
class Example:
    group: str
    sources: str
    task: str
    plan: str
    is_fixed: bool


class Examples:
    """Those for one shape of plan. A query has other examples for tables, folders and lists.

    `opening` is the same for every task of the group, and `attempts` has what each try at a plan adds to it.
    """

    def __init__(self, shape: str, task: str, sources: Sequence[Source]) -> None:
        instructions, everything = library()
        forms = {"folder" if source.form == "text" else source.form for source in main_sources(sources)}
        group = next((form for form in ("table", "folder") if form in forms), "list") if shape == "query" else shape
        fixed = [example for example in everything if example.group == group and example.is_fixed]
        more = {example.task: example for example in everything if example.group == group and not example.is_fixed}
        scores = (more and similarities(task, more, "planner")) or dict.fromkeys(more, 0.0)
        nearest = [_turns([more[text]], fixed[-1].sources) for text in scores]
        self.opening = [Message("system", instructions[group]), *_turns(fixed)]
        self.attempts = (nearest if max(scores.values(), default=0) >= _NEAR else [[], *nearest])[:2]


def ask_planner(topic: str, prompt: str, **constraints: Any) -> Reply:
    """Ask a question that follows the examples in the topic's own file."""
    fixed = opening(Path(__file__).with_name(f"{topic}.toml"))
    messages = (*fixed, Message("user", prompt))
    return ask(ModelRequest(messages, role="planner", fixed_messages=len(fixed), **constraints)).reply


@cache
def library() -> tuple[dict[str, str], list[Example]]:
    """Each group's instructions, and the examples."""
    file = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return file["instructions"], [
        Example(workspace["group"], workspace["sources"], task, plan, part == "fixed")
        for workspace in file["workspace"]
        for part in ("fixed", "more")
        for task, plan in workspace.get(part, ())
    ]


def _turns(examples: Sequence[Example], shown: str = "") -> list[Message]:
    """An example on the same sources as the one before it does not repeat them."""
    messages = []
    for example in examples:
        sources = "" if example.sources == shown else f"{example.sources}\n"
        messages += [Message("user", f"{sources}Task: {example.task}"), Message("assistant", example.plan)]
        shown = example.sources
    return messages

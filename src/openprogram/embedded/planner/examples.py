"""The examples that the model sees before each of the Planner's questions."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

from openprogram.agentic_programming.calls.asking import ask
from openprogram.agentic_programming.judging.openings import opening
from openprogram.core.protocol import Message, ModelRequest, Reply
from openprogram.embedded.planner.previews import FOUND
from openprogram.embedded.planner.sources import Source, main_sources
from openprogram.embedded.planner.steps import QUERIES
from openprogram.embedded.similarity import similarities

_NEAR = 0.55


def opening_for(shape: str, sources: Sequence[Source], kind: Literal["fixed", "more"]) -> list[Message]:
    """The instruction and the examples that are the same for every task of a group. The two kinds share no example."""
    group = _group(shape, sources)
    messages = [Message("system", data("examples")["instructions"][group])]
    for workspace in _workspaces(group):
        for number, example in enumerate(workspace.get(kind, ())):
            messages += _turn("" if number else workspace["sources"], *example)
    return messages


def nearest_example(shape: str, task: str, sources: Sequence[Source]) -> list[Message]:
    """One of the `more` examples, if any is near the task. The model copies the last example, even a far one."""
    workspaces = _workspaces(_group(shape, sources))
    shown = next(workspace for workspace in reversed(workspaces) if "fixed" in workspace)
    more = {
        example[0]: _turn("" if workspace is shown else workspace["sources"], *example)
        for workspace in workspaces
        for example in workspace.get("more", ())
    }
    if acting := [turn for turn in more.values() if f"\n{shape}" in turn[1].text]:  # no fixed example moves or deletes
        return acting[0]
    scores = similarities(task, more, "planner")
    return next((more[text] for text, score in scores.items() if score >= _NEAR), [])


def ask_planner(topic: str, prompt: str, **constraints: Any) -> Reply:
    """Ask a question that follows the examples in the topic's own file."""
    messages = (*opening(Path(__file__).with_name(f"{topic}.toml")), Message("user", prompt))
    return ask(ModelRequest(messages, role="planner", fixed_messages=len(messages) - 1, **constraints)).reply


@cache
def data(topic: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{topic}.toml").read_text(encoding="utf-8"))


def _group(shape: str, sources: Sequence[Source]) -> str:
    forms = {"folder" if source.form == "text" else source.form for source in main_sources(sources)}
    return next((form for form in ("table", "folder") if form in forms), "list") if shape in QUERIES else shape


def _workspaces(group: str) -> list[dict[str, Any]]:
    return [workspace for workspace in data("examples")["workspace"] if workspace["group"] == group]


def _turn(sources: str, task: str, plan: str, cells: str = "") -> list[Message]:
    lines = [sources, cells and f"{FOUND}{cells}", f"Task: {task}"]
    return [Message("user", "\n".join(filter(None, lines))), Message("assistant", plan)]

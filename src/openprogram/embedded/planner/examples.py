"""Choose the examples that the model sees before a task, from `examples.toml`."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from openprogram.core.protocol import Message
from openprogram.embedded.planner.sources import Source
from openprogram.embedded.similarity import similarities

_NEAR = 0.55
_KINDS = {"table": "table", "lines": "list", "files": "file"}


@dataclass(frozen=True)
class Example:
    kinds: list[str]
    sources: str
    task: str
    plan: str
    is_fixed: bool


class Examples:
    """The fixed examples for the task's main kind of source, and all that fit any of its sources, nearest first."""

    def __init__(self, task: str, sources: Sequence[Source]) -> None:
        self._instructions, everything = library()
        first_of = {source.paths: source for source in reversed(sources)}.values()
        main = {_kind(source) for source in first_of if source.mention or not sources[0].mention}
        kind = next((kind for kind in ("table", "folder", "list") if kind in main), "file")
        self._fixed = [example for example in everything if example.is_fixed and kind in example.kinds]
        kinds = {kind, *map(_kind, first_of)}
        fitting = {example.task: example for example in everything if kinds & set(example.kinds)}
        scores = similarities(task, fitting, "planner") or dict.fromkeys(fitting, 0.0)
        self._nearest = [fitting[text] for text in scores]
        self._is_near = max(scores.values()) >= _NEAR

    def opening(self) -> list[Message]:
        """The messages that are the same for every task of this kind."""
        return [Message("system", self._instructions), *_turns(self._fixed)]

    def nearest(self, attempt: int) -> list[Message]:
        """The first attempt adds the nearest example, unless it is a fixed one. The second adds another."""
        first = [example for example in self._nearest[: self._is_near] if example not in self._fixed]
        others = [example for example in self._nearest if example not in self._fixed and example not in first]
        chosen = others[:1] if attempt else first
        return _turns(chosen, self._fixed[-1].sources)


@cache
def library() -> tuple[str, list[Example]]:
    """The instructions and the examples."""
    file = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return file["instructions"], [
        Example(workspace["kinds"], workspace["sources"], task, plan, group == "fixed")
        for workspace in file["workspace"]
        for group in ("fixed", "more")
        for task, plan in workspace.get(group, ())
    ]


def _kind(source: Source) -> str:
    return "folder" if source.is_group and source.kind != "table" else _KINDS[source.kind]


def _turns(examples: Sequence[Example], shown: str = "") -> list[Message]:
    """An example on the same sources as the one before it does not repeat them."""
    messages = []
    for example in examples:
        sources = "" if example.sources == shown else f"{example.sources}\n"
        messages += [Message("user", f"{sources}Task: {example.task}"), Message("assistant", example.plan)]
        shown = example.sources
    return messages

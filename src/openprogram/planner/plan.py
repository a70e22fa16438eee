"""Asking a model for a draft."""

import re
from dataclasses import dataclass
from typing import Any

from openprogram.agentic_programming._asking import ask
from openprogram.journal import ErrorInfo
from openprogram.protocol import Message, ModelRequest


@dataclass(frozen=True)
class Setback:
    """A draft that failed its check or its run, with the checkpoints of the latest attempt that ran."""

    code: str
    error: ErrorInfo
    checkpoints: list[dict[str, Any]]


@dataclass(frozen=True)
class Plan:
    """`code` is empty if the reply had none. `redo` is a checkpoint to discard from, as `--from` does."""

    code: str
    redo: int | None = None


def write_plan(task: str, setback: Setback | None) -> Plan:
    """Runs in the host, inside the run: its requests are recorded and budgeted."""
    prompt = f"Write `def workflow():` for this task: {task}"
    if setback:
        prompt += f"\n{setback.code}\n{setback.error.traceback or setback.error.message}\n{setback.checkpoints}"
    text = ask(ModelRequest((Message("user", prompt),), role="planner")).text()
    blocks = re.findall(r"```(?:python)?\n(.*?)```", text, re.DOTALL)
    return Plan(blocks[-1] if blocks else "")

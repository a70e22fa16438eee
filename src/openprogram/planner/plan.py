"""What the Planner is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openprogram.agentic_programming.scope import current
from openprogram.core.plugin import own_planner
from openprogram.journal import ErrorInfo


@dataclass(frozen=True)
class FailedAttempt:
    """A draft that failed its check or its run, with the checkpoints of the latest attempt that ran."""

    code: str
    error: ErrorInfo
    checkpoints: list[dict[str, Any]]


@dataclass(frozen=True)
class Plan:
    """`code` is empty if the reply had none. `redo` is a checkpoint to discard from, as `--from` does.

    A `final` plan is not revised: its Planner would only write it again.
    """

    code: str
    redo: int | None = None
    final: bool = False


def write_plan(task: str, failed_attempt: FailedAttempt | None) -> Plan:
    """Runs in the host, inside the run: its requests are recorded and budgeted."""
    scope = current()
    if own := own_planner(scope.host.model_info(None, "planner")):
        return Plan(own.write(task, scope.run_info), final=True)
    from openprogram.planner import freehand

    return freehand.write(task, scope.run_info, failed_attempt)


def prompt_file(name: str) -> str:
    return (Path(__file__).parent / "prompts" / name).read_text(encoding="utf-8").strip()

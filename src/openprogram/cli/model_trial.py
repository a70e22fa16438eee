"""One tiny live request of each kind, to show what a model can do here."""

from collections.abc import Callable
from dataclasses import dataclass

from pydantic import BaseModel

from openprogram.agentic_programming import agent, conditional, llm, tool
from openprogram.errors import ModelError, OpenProgramError, Stop
from openprogram.host.runs.in_process import command_runtime


@dataclass(frozen=True)
class Trial:
    """`detail` is what the model said, or why the request failed."""

    kind: str
    ok: bool
    detail: str


class _City(BaseModel):
    name: str
    country: str


def try_model(model: str) -> list[Trial]:
    """Each kind's outcome, on record as one run. Once the model is unavailable, nothing more is sent."""
    trials: list[Trial] = []
    try:
        with command_runtime("doctor", model=model, judge_model=model, max_calls=20) as run:
            for kind, ask in _KINDS.items():
                trials.append(_run_trial(kind, ask))
    except (OpenProgramError, Stop) as error:
        failed, *skipped = list(_KINDS)[len(trials) :] or ["run"]
        return [*trials, Trial(failed, False, str(error)), *(Trial(kind, False, "not tried") for kind in skipped)]
    return [*trials, *(Trial("warning", True, warning) for warning in run.warnings)]


def _run_trial(kind: str, ask: Callable[[], str]) -> Trial:
    try:
        return Trial(kind, True, " ".join(ask().split())[:60])
    except OpenProgramError as error:
        return Trial(kind, False, f"{type(error).__name__}: {error}")


def _text() -> str:
    return str(llm("Say hello in one word."))


def _typed_output() -> str:
    return repr(llm("What is the capital of France?", output=_City))


def _verdict() -> str:
    return str(conditional("The text is about an animal.", "The cat sleeps.", lambda: "yes", lambda: "no"))


def _tool_turn() -> str:
    calls = []

    @tool(effect="read")
    def secret_word() -> str:
        """Get the secret word."""
        calls.append(1)
        return "marmalade"

    answer = agent("Call secret_word, then tell me the secret word.", [secret_word], max_iterations=3)
    if not calls:
        raise ModelError(f"The model answered without calling the tool: {answer[:60]}")
    return str(answer)


_KINDS = {"text": _text, "typed": _typed_output, "verdict": _verdict, "tools": _tool_turn}

"""Choose the back end that confines processes on this machine."""

import os
import sys
from dataclasses import dataclass, field
from typing import Protocol

from openprogram.errors import Refused
from openprogram.sandbox import bubblewrap, landlock, seatbelt
from openprogram.sandbox.policy import Launch, Policy


class Backend(Protocol):
    def gaps(self) -> list[str]:
        """What it cannot block on this machine."""

    def problem(self) -> str | None:
        """Why it cannot be used here, if so, and the cure."""

    def wrap(self, policy: Policy, argv: list[str]) -> Launch:
        """The command that runs `argv` confined."""


@dataclass(frozen=True)
class Report:
    """The back end in use, what it cannot block, and how to do better (empty when there is nothing to do)."""

    backend: str | None
    gaps: list[str]
    advice: str
    breaks: list[str] = field(default_factory=list)  # what does not work in it on this machine, in short phrases


_BY_PLATFORM: dict[str, dict[str, Backend]] = {  # best first
    "linux": {"bubblewrap": bubblewrap, "sandlock": landlock},
    "darwin": {"seatbelt": seatbelt},
}
BACKENDS = _BY_PLATFORM.get(sys.platform, {})


def describe() -> Report:
    forced = os.environ.get("OPENPROGRAM_SANDBOX")
    if forced and forced not in BACKENDS:
        return Report(None, [], f"OPENPROGRAM_SANDBOX is {forced!r}. Unset it, or choose from: {', '.join(BACKENDS)}.")
    problems: list[str] = []
    candidates = [forced] if forced else list(BACKENDS)
    for name in candidates:
        problem = BACKENDS[name].problem()
        if problem is None:
            return Report(name, BACKENDS[name].gaps(), " ".join(problems))
        problems.append(f"{name} cannot be used: {problem}.")
    return Report(None, [], " ".join(problems) or "Confinement needs Linux or macOS. On Windows, use WSL2.")


def choose() -> Backend:
    report = describe()
    if report.backend is None:
        raise Refused(f"No confinement is available. {report.advice} To run code that you trust, add --no-sandbox")
    return BACKENDS[report.backend]

"""Every exception that OpenProgram raises."""

from typing import Any, ClassVar

__all__ = [
    "AgentLimitReached",
    "BudgetSpent",
    "Cancelled",
    "CheckNotMet",
    "ContextOverflow",
    "GoalNotMet",
    "InputNeeded",
    "JournalError",
    "JournalUnavailable",
    "JudgmentError",
    "ModelError",
    "NotPerformed",
    "OpenProgramError",
    "OutputError",
    "PermissionDenied",
    "ProviderUnavailable",
    "Refused",
    "Stop",
    "TimedOut",
    "ToolError",
    "UnstorableValue",
]


class OpenProgramError(Exception):
    """An ordinary error: a workflow may catch it."""


class Refused(OpenProgramError):
    """Nothing was started, because of an argument, a setting, a package or a permission."""


class JournalError(OpenProgramError):
    """The journal cannot be read or written."""


class ModelError(OpenProgramError):
    """The provider rejected a request, or its reply was cut off or empty."""


class ContextOverflow(ModelError):
    """The request is longer than the model's context."""


class OutputError(OpenProgramError):
    """Two replies in a row did not fit `output=`."""


class JudgmentError(OpenProgramError):
    """Two replies in a row gave no clear verdict."""


class PermissionDenied(OpenProgramError, PermissionError):
    """The run was not granted what a tool needs."""


class ToolError(OpenProgramError):
    """A built-in tool or an MCP tool could not do its job."""


class NotPerformed(OpenProgramError):
    """Raise this from a `once` tool when it is certain that nothing happened."""


class UnstorableValue(OpenProgramError, TypeError):
    """A tool's argument or result cannot be put on record."""


class _OutOfTries(OpenProgramError):
    def __init__(self, message: str, result: Any = None, reason: str = "") -> None:
        super().__init__(message)
        self.result = result
        self.reason = reason


class CheckNotMet(_OutOfTries):
    """A strict `validate_and_retry` or `repeat_until` ran out of tries. `result` is the last one."""


class GoalNotMet(_OutOfTries):
    """A `goal` ran out of rounds. `result` is the last one."""


class AgentLimitReached(_OutOfTries):
    """An `agent` ran out of iterations. `result` is the last thing that it said or saw."""


class Stop(BaseException):
    """The host has stopped the run. Catching this changes nothing: further calls are refused."""

    status: ClassVar[str] = "failed"


class ProviderUnavailable(Stop):
    """A bad key, no quota, or an outage that outlasted the retries."""


class JournalUnavailable(Stop):
    """A record could not be stored, so no more work is started."""


class BudgetSpent(Stop):
    """The run has used its calls, tokens or cost."""

    status = "paused"


class TimedOut(BudgetSpent):
    """The attempt has used its time."""


class InputNeeded(Stop):
    """A person must answer a question or settle an uncertain call."""

    status = "paused"


class Cancelled(Stop):
    """Ctrl-C or `cancel`."""

    status = "cancelled"

"""What would cure an error, as data. Every front words it in its own way, and none parses a message."""

import errno
import os
from dataclasses import dataclass
from typing import Any, TypeVar

from openprogram.errors import PermissionDenied

E = TypeVar("E", bound=BaseException)

_ATTRIBUTE = "__openprogram_advice__"
_MAX_CAUSES = 10


@dataclass(frozen=True, slots=True)
class Advice:
    """`allow` lists the missing permissions, and `budget` names the setting to raise, such as `max_calls`.

    `refused_path` is a file that the operating system denied, and `module` is one that could not be imported.
    `cause` is the message without its advice for the command line, where the two differ.
    A reply that `is_cut_off` may fit if less is asked for. A call that `is_declined` lacks only a person's yes.
    """

    allow: tuple[str, ...] = ()
    budget: str = ""
    refused_path: str = ""
    module: str = ""
    cause: str = ""
    is_cut_off: bool = False
    is_declined: bool = False


NO_ADVICE = Advice()


def advised(error: E, **advice: Any) -> E:
    """The error, carrying these fields of `Advice`. They are plain data, so they survive the pipe and the journal."""
    vars(error)[_ATTRIBUTE] = advice
    return error


def denied(cause: str, *permissions: str) -> PermissionDenied:
    """The error for work that these permissions would allow."""
    flags = " ".join(f"--allow {permission}" for permission in permissions)
    return advised(PermissionDenied(f"{cause}. Run it again with {flags}"), allow=permissions, cause=cause)


def advice_of(error: BaseException | None) -> Advice:
    """The advice of the error, or of the nearest of its causes that has some."""
    for _ in range(_MAX_CAUSES):
        if error is None:
            break
        if given := vars(error).get(_ATTRIBUTE):
            return Advice(**given)
        if isinstance(error, ModuleNotFoundError) and error.name:
            return Advice(module=error.name)
        if isinstance(error, OSError) and error.errno in (errno.EPERM, errno.EACCES, errno.EROFS):
            path = error.filename
            if isinstance(path, str | os.PathLike):
                return Advice(refused_path=str(path))
        error = error.__cause__
    return NO_ADVICE

"""What every file tool shares: the run's workspace, and how a read or a write is recorded."""

import hashlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from openprogram.agentic_programming.records import record
from openprogram.agentic_programming.scope import current
from openprogram.core.protocol import FileUse
from openprogram.core.wire import digest
from openprogram.tools.workspace import Workspace


def current_workspace() -> Workspace:
    run = current().run_info
    return Workspace(run.workspace, run.grants, run.piped)


def require_strings(**arguments: object) -> dict[str, str]:
    """The arguments, checked. `path` may also be a Path."""
    strings = {}
    for name, value in arguments.items():
        value = os.fspath(value) if name == "path" and isinstance(value, os.PathLike) else value
        if not isinstance(value, str):
            raise TypeError(f"{name} must be a string, not {type(value).__name__}")
        strings[name] = value
    return strings


def name_of(path: str | os.PathLike[str], *, write: bool = False) -> str:
    """The name under which a file is recorded. Raises PermissionDenied if the run may not use it."""
    return current_workspace().resolve(require_strings(path=path)["path"], write=write)


def glob_use(pattern: str) -> FileUse:
    return FileUse(current_workspace().resolve_pattern(pattern), is_glob=True)


def key_of(tool: str, arguments: Mapping[str, Any]) -> str:
    return digest([tool, arguments, current().run_info.workspace])


def record_read(tool: str, arguments: Mapping[str, Any], work: Callable[[], Any], file: FileUse) -> Any:
    return record(tool, arguments, key_of(tool, arguments), "read", work, file=file)


def record_write(tool: str, arguments: Mapping[str, Any], content: Callable[[], bytes]) -> None:
    """Give the file `arguments["path"]`, a name, this content. It is worked out first, so that its hash is recorded."""
    workspace, name = current_workspace(), arguments["path"]
    with workspace.lock(name):
        file = FileUse(name, now=workspace.digest(name))
        planned: bytes | Exception
        try:
            planned = content()
            file.after = hashlib.sha256(planned).hexdigest()
        except Exception as error:  # raised only if the call is not replayed
            planned = error

        def work() -> None:
            if isinstance(planned, Exception):
                raise planned
            workspace.replace(name, planned)

        record(tool, arguments, key_of(tool, arguments), "write", work, file=file)

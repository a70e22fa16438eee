"""Telling the host which files plain Python is about to use. In a `Runtime` that holds only inside the user's tools."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

from openprogram.agentic_programming.context.scope import Scope, active
from openprogram.core.ownership import OURS, STANDARD, library_of
from openprogram.core.protocol import Access, Place

in_users_tool: ContextVar[bool] = ContextVar("in_users_tool", default=False)

Use = tuple[Access, Any, int | None]
"""How a path is used, the path, and the descriptor of the folder that it is relative to."""

_STARTS_A_PROGRAM = {"os.system", "os.exec", "os.fork", "os.posix_spawn", "subprocess.Popen", "ctypes.dlsym"}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_USES: dict[str, Callable[..., list[Use]]] = {
    "open": lambda path, _, flags: [(_access_of(flags), path, None)],
    "os.listdir": lambda path: [("list", path or ".", None)],
    "os.scandir": lambda path: [("list", path or ".", None)],
    "os.remove": lambda path, folder: [("remove", path, folder)],
    "os.rmdir": lambda path, folder: [("remove", path, folder)],
    "os.mkdir": lambda path, _, folder: [("make", path, folder)],
    "os.symlink": lambda _, path, folder: [("make", path, folder)],
    "os.link": lambda _, path, __, folder: [("make", path, folder)],
    "os.rename": lambda old, new, old_in, new_in: [("move", old, old_in), ("remove", new, new_in)],
    "os.chmod": lambda path, _, folder: [("change", path, folder)],
    "os.truncate": lambda path, _: [("replace", path, None)],
    "sqlite3.connect": lambda path: [("read", path, None), ("change", path, None)],
    **{event: lambda *_: [("anything", ".", None)] for event in _STARTS_A_PROGRAM},
}
_BY_NAME_ALONE = ("remove", "make", "move")
_ONLY_READ = ("read", "list", "look", "anything")
_ONLY_MAKE_FOLDERS = ("makedirs", "mkdir")


class _Watch:
    def __init__(self) -> None:
        self.root: Scope | None = None
        self._written: dict[int, set[str]] = {}  # what each thread may have open for writing
        self._pid = os.getpid()
        self._busy = threading.local()
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _USES and self.is_watching():
            self.tell(_USES[event](*arguments), sys._getframe(1))

    def is_watching(self) -> bool:
        return in_users_tool.get() or bool(self.root and self.root.run_info.tracks_files)

    def tell(self, uses: list[Use], frame: FrameType) -> None:
        scope = active.get() or self.root
        if scope is None or not _is_the_programs(frame) or vars(self._busy) or os.getpid() != self._pid:
            return
        self.tell_closed()
        with self._unwatched():
            for access, given, folder in uses:
                path = _real_path(given, folder, follow=access not in _BY_NAME_ALONE)
                if access == "anything" or (path and _is_granted(path, scope)):
                    thread = threading.get_ident()
                    scope.host.touch(Place(scope.parent, scope.index), path, access, thread)
                    if self.root and access not in _ONLY_READ:
                        self._written.setdefault(thread, set()).add(path)

    def tell_closed(self) -> None:
        """Only for this thread's own files. Another may have named a file that it has yet to open."""
        thread = threading.get_ident()
        written = self._written.get(thread)
        if not (written and self.root) or vars(self._busy):
            return
        with self._unwatched():
            held = {_inode(int(name)) for name in os.listdir("/dev/fd")} - {None}
            for path in [path for path in written if _inode(path) not in held]:
                written.remove(path)
                self.root.host.touch(Place(), path, "close", thread)

    @contextlib.contextmanager
    def _unwatched(self) -> Iterator[None]:
        self._busy.now = True
        try:
            yield
        finally:
            del self._busy.now


@functools.cache
def watch() -> _Watch:
    """From now on. An audit hook cannot be removed."""
    return _Watch()


def watch_worker(root: Scope) -> Callable[[], None]:
    """Also outside tools, and where a file is only looked at. The result tells the host which files are closed now."""
    watching = watch()
    watching.root = root
    for name in ("stat", "lstat"):
        setattr(os, name, _looking(watching, getattr(os, name)))
    return watching.tell_closed


def _looking(watching: _Watch, original: Callable[..., os.stat_result]) -> Callable[..., os.stat_result]:
    @functools.wraps(original)
    def look(path: Any, **options: Any) -> os.stat_result:
        frame = sys._getframe(1)
        if watching.is_watching():
            watching.tell([("look", path, options.get("dir_fd"))], frame)
        return original(path, **options)

    for functions in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in functions:
            functions.add(look)
    return look


def _access_of(flags: int) -> Access:
    if flags & os.O_TRUNC:
        return "replace"
    return "change" if flags & _WRITING else "read"


def _is_the_programs(frame: FrameType | None) -> bool:
    """Our own tools say for themselves what they use, and an import is no input."""
    is_only_looking = bool(frame and frame.f_code.co_name in ("exists", "isdir", "is_dir", "stat"))
    while frame and library_of(frame.f_code.co_filename) == STANDARD:
        if "importlib" in frame.f_code.co_filename or (is_only_looking and frame.f_code.co_name in _ONLY_MAKE_FOLDERS):
            return False
        frame = frame.f_back
    return frame is not None and library_of(frame.f_code.co_filename) != OURS


def _real_path(given: Any, folder: int | None, *, follow: bool) -> str:
    """It is empty for an open file, and for what is no path."""
    try:
        path = os.fsdecode(given)
        if folder is not None and folder >= 0:
            path = os.path.join(_folder_of(folder), path)
        if follow:
            return os.path.realpath(path)
        outer, name = os.path.split(os.path.abspath(path))
        return os.path.join(os.path.realpath(outer), name)
    except (TypeError, ValueError, OSError):
        return ""


def _folder_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _is_granted(path: str, scope: Scope) -> bool:
    grants = scope.run_info.grants
    folders = (scope.run_info.workspace, *grants.values("write"), *grants.values("read"))
    return any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def _inode(file: int | str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino

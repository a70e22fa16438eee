"""Making a confined process's changes to files for it, so that each can be checked and reported first.

A call is never checked and then left to its caller, which could change the path in between. It is left to the caller
only where the kernel itself refuses all that we would.
"""

import errno
import os
import stat

from .hard_links import has_several_names
from .places import CURRENT_FOLDER, Caller, Place, as_socket_address, path_in, refusal, within
from .reports import Reports
from .system import call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_NO_FOLLOW = 0x100
_REMOVE_FOLDER = 0x200
_FOLLOW = 0x400
_EMPTY_PATH = 0x1000
_EXCHANGE = 2
_ACCESS_LIST = "system.posix_acl_access"
_LARGEST_ATTRIBUTE = 1 << 16

# Each system call as one of the methods below. A number picks one of its six arguments, or one of these constants.
_CONSTANTS = (CURRENT_FOLDER, 0, _REMOVE_FOLDER, _NO_FOLLOW, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
_HERE, _ZERO, _FOLDER, _LINK_ITSELF, _AS_CREAT = range(6, 11)
_CALLS = {
    "open": ("open", [_HERE, 0, 1, 2]),
    "creat": ("open", [_HERE, 0, _AS_CREAT, 1]),
    "openat": ("open", [0, 1, 2, 3]),
    "truncate": ("truncate", [0, 1]),
    "unlink": ("remove", [_HERE, 0, _ZERO]),
    "rmdir": ("remove", [_HERE, 0, _FOLDER]),
    "unlinkat": ("remove", [0, 1, 2]),
    "mkdir": ("make_folder", [_HERE, 0, 1]),
    "mkdirat": ("make_folder", [0, 1, 2]),
    "mknod": ("make_node", [_HERE, 0, 1]),
    "mknodat": ("make_node", [0, 1, 2]),
    "symlink": ("make_symlink", [0, _HERE, 1]),
    "symlinkat": ("make_symlink", [0, 1, 2]),
    "link": ("link", [_HERE, 0, _HERE, 1, _ZERO]),
    "linkat": ("link", [0, 1, 2, 3, 4]),
    "rename": ("rename", [_HERE, 0, _HERE, 1, _ZERO]),
    "renameat": ("rename", [0, 1, 2, 3, _ZERO]),
    "renameat2": ("rename", [0, 1, 2, 3, 4]),
    "chmod": ("set_mode", [_HERE, 0, 1, _ZERO]),
    "fchmod": ("set_mode", [0, _ZERO, 1, _ZERO]),
    "fchmodat": ("set_mode", [0, 1, 2, _ZERO]),
    "fchmodat2": ("set_mode", [0, 1, 2, 3]),
    "chown": ("set_owner", [_HERE, 0, 1, 2, _ZERO]),
    "lchown": ("set_owner", [_HERE, 0, 1, 2, _LINK_ITSELF]),
    "fchown": ("set_owner", [0, _ZERO, 1, 2, _ZERO]),
    "fchownat": ("set_owner", [0, 1, 2, 3, 4]),
    "utimensat": ("set_times", [0, 1, 2, 3]),
    "setxattr": ("set_attribute", [_HERE, 0, _ZERO, 1, 2, 3, 4]),
    "lsetxattr": ("set_attribute", [_HERE, 0, _LINK_ITSELF, 1, 2, 3, 4]),
    "fsetxattr": ("set_attribute", [0, _ZERO, _ZERO, 1, 2, 3, 4]),
    "bind": ("bind", [0, 1, 2]),
}


class LeftToCaller(Exception):
    """The kernel is to make the call as it stands."""


class Opening:
    """A file to open for the caller. For a named pipe that may wait."""

    def __init__(self, work: "Callable[[], int]", flags: int, *, may_wait: bool) -> None:
        self.work = work
        self.flags = flags
        self.may_wait = may_wait


class FileCalls:
    """`rules` are the policy's. Unless it `enforces` them, mounts do. If it `hides` files, it opens all files.

    It then opens the `stand_ins` in place of the read-only files that they are listed under.
    """

    def __init__(
        self, rules: dict[str, str], stand_ins: dict[str, str], reports: Reports, *, enforces: bool, hides: bool
    ) -> None:
        # Some file systems take names in any case.
        self._narrowed = {path.casefold(): level for path, level in rules.items() if level != "write"}
        self._rules = rules
        self._stand_ins = stand_ins
        self._reports = reports
        self._enforces = enforces
        self._hides = hides

    def handle(self, caller: Caller, name: str, arguments: list[int]) -> Opening | None:
        method, picks = _CALLS[name]
        values = (*arguments, *_CONSTANTS)
        opening: Opening | None = getattr(self, f"_{method}")(caller, *(values[pick] for pick in picks))
        return opening

    def _access(self, path: str) -> str:
        """The deepest rule's, or "" if there is none."""
        while path:
            if level := self._rules.get(path) or self._narrowed.get(path.casefold()):
                return level
            path = path.rpartition("/")[0]
        return ""

    def _require_writable(self, place: Place) -> None:
        is_in_a_folder = place.path.startswith("/")
        if self._enforces and is_in_a_folder and self._access(place.path) != "write":
            raise refusal(errno.EACCES)

    def _require_movable(self, place: Place) -> None:
        """A mount would move with its folder, and what it protects would then look like the tree's new files."""
        self._require_writable(place)
        folder = place.path.casefold()
        if any(within(path, folder) for path in self._narrowed):
            raise refusal(errno.EACCES)

    def _change(self, work: "Callable[[], object]", replaced: list[str], kept: list[str]) -> None:
        replaced = list(filter(self._is_reported, replaced))
        kept = list(filter(self._is_reported, kept))
        if replaced or kept:
            self._reports.before(replaced, kept)
        try:
            work()
        finally:
            self._reports.changed([*replaced, *kept])

    def _is_reported(self, path: str) -> bool:
        return self._reports.covers(path) and self._access(path) == "write"

    def _change_in_place(self, work: "Callable[[], object]", place: Place, *, replaces: bool) -> None:
        """The file changes under each of its names."""
        own = [] if place.is_unlinked else [place.path]
        file = place.status()
        others = []
        if file and stat.S_ISREG(file.st_mode) and file.st_nlink > len(own) and self._is_reported(place.path):
            others = [path for path in self._reports.links.names_of(file) if path not in own]
        if replaces:
            self._change(work, own, others)
        else:
            self._change(work, [], own + others)

    def _open(self, caller: Caller, base: int, address: int, flags: int, mode: int) -> Opening:
        flags &= 0xFFFFFFFF
        if flags & os.O_PATH:
            raise LeftToCaller
        if flags & WRITING:
            return self._open_to_write(caller, base, address, flags, mode)
        if not self._hides:
            self._note_read(caller, base, address)
            raise LeftToCaller
        place = caller.file(base, caller.text(address), follow=not flags & os.O_NOFOLLOW)
        if self._access(place.path) == "hidden":
            raise refusal(errno.EACCES)
        self._reports.reading(place.path)
        if stand_in := self._stand_ins.get(place.path):
            place = Place(place.path, stand_in)
        if stat.S_ISFIFO(place.mode()):
            return Opening(lambda: _open_pipe(place, flags), flags, may_wait=True)
        return Opening(lambda: _open(place, flags, 0), flags, may_wait=False)

    def _note_read(self, caller: Caller, base: int, address: int) -> None:
        try:
            path = caller.text(address)
            if not path.startswith("/"):
                path = os.path.normpath(os.path.join(os.readlink(caller.start(base)), path))
        except OSError:
            return
        self._reports.reading(path)

    def _open_to_write(self, caller: Caller, base: int, address: int, flags: int, mode: int) -> Opening:
        follow = not flags & (os.O_NOFOLLOW | os.O_EXCL)
        place = caller.file(base, caller.text(address), follow=follow)
        could_read_hidden = self._hides and not flags & (os.O_WRONLY | os.O_RDWR)
        if not (could_read_hidden or caller.is_redirected or self._reports.covers(place.path)):
            raise LeftToCaller
        self._require_writable(place)
        found = place.mode()
        if stat.S_ISFIFO(found):
            return Opening(lambda: _open_pipe(place, flags), flags, may_wait=True)
        _take_umask(caller)

        def work() -> int:
            is_a_change = (stat.S_ISREG(found) and not flags & os.O_EXCL) or not found
            if not is_a_change:
                return _open(place, flags, mode)
            opened: list[int] = []
            replaces = bool(flags & os.O_TRUNC)
            self._change_in_place(lambda: opened.append(_open(place, flags, mode)), place, replaces=replaces)
            if flags & os.O_RDWR:
                self._reports.allow_for_mapping()
            return opened[0]

        return Opening(work, flags, may_wait=False)

    def _truncate(self, caller: Caller, address: int, size: int) -> None:
        place = caller.pinned(caller.file(CURRENT_FOLDER, caller.text(address)))
        self._require_writable(place)
        self._change_in_place(lambda: os.truncate(place.address, size), place, replaces=True)

    def _remove(self, caller: Caller, base: int, address: int, flags: int) -> None:
        place = caller.entry(base, caller.text(address))
        os.lstat(place.address)
        if self._enforces:
            self._require_movable(place)
        remove = os.rmdir if flags & _REMOVE_FOLDER else os.unlink
        self._change(lambda: remove(place.address), [place.path], [])

    def _new_entry(self, caller: Caller, base: int, address: int) -> Place:
        place = caller.entry(base, caller.text(address))
        if place.mode():
            raise refusal(errno.EEXIST)
        self._require_writable(place)
        _take_umask(caller)
        return place

    def _make_folder(self, caller: Caller, base: int, address: int, mode: int) -> None:
        place = self._new_entry(caller, base, address)
        self._change(lambda: os.mkdir(place.address, mode & 0o7777), [], [place.path])

    def _make_node(self, caller: Caller, base: int, address: int, mode: int) -> None:
        place = self._new_entry(caller, base, address)
        self._change(lambda: os.mknod(place.address, mode & 0o177777), [], [place.path])

    def _make_symlink(self, caller: Caller, target: int, base: int, address: int) -> None:
        place = self._new_entry(caller, base, address)
        self._change(lambda: os.symlink(caller.text(target), place.address), [], [place.path])

    def _link(self, caller: Caller, base: int, address: int, new_base: int, new_address: int, flags: int) -> None:
        source = _existing(caller, base, address, flags & _EMPTY_PATH | (0 if flags & _FOLLOW else _NO_FOLLOW))
        place = self._new_entry(caller, new_base, new_address)
        if self._enforces and self._access(source.path) != "write":
            raise refusal(errno.EXDEV)  # so that programs copy it instead, if they may read it
        file = os.stat(source.address)
        if file.st_nlink and self._is_reported(source.path) != self._is_reported(place.path):
            raise refusal(errno.EXDEV)  # a write under the one name would go unreported
        old = os.fsencode(source.address)
        new = os.fsencode(place.address)
        self._change(lambda: call("linkat", CURRENT_FOLDER, old, CURRENT_FOLDER, new, _FOLLOW), [], [place.path])
        for path in (source.path, place.path):
            self._reports.links.note(path, file.st_ino)

    def _rename(self, caller: Caller, base: int, address: int, new_base: int, new_address: int, flags: int) -> None:
        source = caller.entry(base, caller.text(address))
        target = caller.entry(new_base, caller.text(new_address))
        os.lstat(source.address)
        self._require_movable(source)
        self._require_movable(target)
        names = _names_inside(source) + (_names_inside(target) if flags & _EXCHANGE else [])
        inside = [place.path + name for place in (source, target) for name in names]
        crosses = self._is_reported(source.path) != self._is_reported(target.path)
        moved = [source.path, *inside, *([target.path] if flags & _EXCHANGE else [])]
        if crosses and any(map(has_several_names, moved)):
            raise refusal(errno.EXDEV)  # as for a new link

        def work() -> None:
            old = os.fsencode(source.address)
            call("renameat2", CURRENT_FOLDER, old, CURRENT_FOLDER, os.fsencode(target.address), flags)

        self._change(work, [target.path], [source.path, *inside])

    def _set_mode(self, caller: Caller, base: int, address: int, mode: int, flags: int) -> None:
        place = _existing(caller, base, address, flags)
        self._require_writable(place)
        if stat.S_IMODE(place.mode()) == mode & 0o7777:
            os.chmod(place.address, mode & 0o7777)
        else:
            self._change_in_place(lambda: os.chmod(place.address, mode & 0o7777), place, replaces=False)

    def _set_attribute(
        self, caller: Caller, base: int, address: int, flags: int, name: int, value: int, size: int, how: int
    ) -> None:
        """An access list sets the mode too."""
        place = _existing(caller, base, address, flags)
        self._require_writable(place)
        if not 0 <= size <= _LARGEST_ATTRIBUTE:
            raise refusal(errno.E2BIG)
        attribute = caller.text(name)
        content = caller.memory(value, size) if size else b""

        def work() -> None:
            os.setxattr(place.address, attribute, content, how & 0xFFFFFFFF)

        if attribute == _ACCESS_LIST:
            self._change_in_place(work, place, replaces=False)
        else:
            work()

    def _bind(self, caller: Caller, descriptor: int, address: int, size: int) -> None:
        """Only for a tree that mounts confine. A socket remembers its path, so that is kept as the caller gave it."""
        path = path_in(caller.socket_address(address, size))
        if not path:
            raise LeftToCaller
        place = caller.entry(CURRENT_FOLDER, path)
        if not self._is_reported(place.path):
            raise LeftToCaller
        if place.mode():
            raise refusal(errno.EADDRINUSE)
        _take_umask(caller)
        os.chdir(caller.start(CURRENT_FOLDER))
        target = as_socket_address(path if os.path.realpath(path) == place.path else place.address)
        self._change(lambda: call("bind", caller.socket(descriptor), target, len(target)), [], [place.path])

    def _set_owner(self, caller: Caller, base: int, address: int, user: int, group: int, flags: int) -> None:
        place = _existing(caller, base, address, flags)
        self._require_writable(place)
        call("chown", os.fsencode(place.address), user, group)

    def _set_times(self, caller: Caller, base: int, address: int, times: int, flags: int) -> None:
        place = _existing(caller, base, address, flags)
        self._require_writable(place)
        given = caller.memory(times, 32).ljust(32, b"\0") if times else None
        call("utimensat", CURRENT_FOLDER, os.fsencode(place.address), given, 0)


def _existing(caller: Caller, base: int, address: int, flags: int) -> Place:
    """With no path, it is the open file `base` itself."""
    path = caller.text(address) if address else ""
    if not address or (not path and flags & _EMPTY_PATH):
        return caller.open_file(base)
    return caller.pinned(caller.file(base, path, follow=not flags & _NO_FOLLOW))


def _open(place: Place, flags: int, mode: int) -> int:
    return os.open(place.address, flags | _own_flags(place), mode & 0o7777)


def _open_pipe(place: Place, flags: int) -> int:
    """Unlike `os.open`, a signal ends it."""
    return call("open", os.fsencode(place.address), flags | _own_flags(place), 0o600)


def _own_flags(place: Place) -> int:
    return os.O_NOCTTY | (0 if place.is_pinned else os.O_NOFOLLOW)


def _take_umask(caller: Caller) -> None:
    os.umask(int(caller.status(b"Umask"), 8))


def _names_inside(place: Place) -> list[str]:
    """Each starts with a slash."""
    if not stat.S_ISDIR(place.mode()):
        return []
    walk = os.walk(place.path)
    return [f"{folder[len(place.path) :]}/{name}" for folder, folders, files in walk for name in (*folders, *files)]

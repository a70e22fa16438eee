"""Finding what another process means by a path, in a way that it cannot change afterwards."""

import errno
import os
import stat
import sys

from .hard_links import is_named
from .system import call

CURRENT_FOLDER = -100

_DELETED = " (deleted)"
_PIDFD_GETFD = 438
_LONGEST_ADDRESS = 128
_UNIX_FAMILY = (1).to_bytes(2, sys.byteorder)
_MOST_LINKS = 40
_OWN_NAMES = (("/proc/self/", ""), ("/proc/thread-self/", ""), ("/dev/fd/", "fd/"))
_SHARED_MEMORY = "/dev/shm/"


def refusal(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def path_in(socket_address: bytes) -> str:
    """Only a Unix socket that is not abstract has one."""
    return os.fsdecode(socket_address[2:].partition(b"\0")[0]) if socket_address.startswith(_UNIX_FAMILY) else ""


def as_socket_address(path: str) -> bytes:
    return _UNIX_FAMILY + os.fsencode(path)


class Place:
    """`path` is its real path. `address` reaches it through one of our descriptors, whatever is renamed meanwhile.

    If it `is_pinned`, the address is a link to the very file, and has to be followed. Otherwise it must not be.
    If it `is_unlinked`, it is an open file that no longer has that path.
    """

    def __init__(self, path: str, address: str, *, is_pinned: bool = False, is_unlinked: bool = False) -> None:
        self.path = path
        self.address = address
        self.is_pinned = is_pinned
        self.is_unlinked = is_unlinked

    def status(self) -> os.stat_result | None:
        try:
            return os.stat(self.address, follow_symlinks=self.is_pinned)
        except FileNotFoundError:
            return None

    def mode(self) -> int:
        """0 if nothing is there."""
        status = self.status()
        return status.st_mode if status else 0


class Caller:
    """A thread that waits in a system call. `shared_memory` is a folder that stands in for /dev/shm, or ""."""

    def __init__(self, thread: int, shared_memory: str) -> None:
        self.folder = f"/proc/{thread}"
        self.is_redirected = False
        self._shared_memory = shared_memory
        self._descriptors: list[int] = []

    def close(self) -> None:
        for descriptor in self._descriptors:
            os.close(descriptor)

    def keep(self, descriptor: int) -> int:
        self._descriptors.append(descriptor)
        return descriptor

    def memory(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self.keep(os.open(f"{self.folder}/mem", os.O_RDONLY)), size, address)
        except (OSError, OverflowError):
            raise refusal(errno.EFAULT) from None

    def text(self, address: int) -> str:
        text, end, _ = self.memory(address, 4096).partition(b"\0")
        if not end:
            raise refusal(errno.ENAMETOOLONG)
        return os.fsdecode(text)

    def status(self, label: bytes) -> bytes:
        """A value from its status file."""
        text = os.read(self.keep(os.open(f"{self.folder}/status", os.O_RDONLY)), 4096)
        return text.partition(b"\n" + label + b":")[2].split(maxsplit=1)[0]

    def start(self, base: int) -> str:
        """The link to the folder that a relative path starts from."""
        return f"{self.folder}/cwd" if base & 0xFFFFFFFF == CURRENT_FOLDER & 0xFFFFFFFF else self.descriptor(base)

    def descriptor(self, number: int) -> str:
        return f"{self.folder}/fd/{number & 0xFFFFFFFF}"

    def socket(self, number: int) -> int:
        """Our own descriptor for one of its sockets."""
        process = self.keep(os.pidfd_open(int(self.status(b"Tgid"))))
        return self.keep(call("syscall", _PIDFD_GETFD, process, number, 0))

    def socket_address(self, address: int, size: int) -> bytes:
        return self.memory(address, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS))

    def entry(self, base: int, path: str) -> Place:
        """A name in a folder, for a call that makes, moves or removes it. Those calls never follow it."""
        place = self._named(self._whole(base, path.rstrip("/") or path))
        if path.endswith("/"):
            place.address += "/"
        return place

    def file(self, base: int, path: str, *, follow: bool = True) -> Place:
        whole = self._whole(base, path)
        for _ in range(_MOST_LINKS):
            place = self._named(whole)
            if not follow or not stat.S_ISLNK(place.mode()):
                return place
            if place.path.startswith("/proc/") and place.path.count("/") > 2:  # it leads to a file, not to a name
                return self._pin(place.address, 0)
            whole = self._as_its_own(os.path.join(os.path.dirname(place.path), os.readlink(place.address)))
        raise refusal(errno.ELOOP)

    def pinned(self, place: Place) -> Place:
        return place if place.is_pinned else self._pin(place.address, os.O_NOFOLLOW)

    def open_file(self, number: int) -> Place:
        try:
            return self._pin(self.start(number), 0)
        except FileNotFoundError:
            raise refusal(errno.EBADF) from None

    def _pin(self, path: str, flags: int) -> Place:
        address = f"/proc/self/fd/{self.keep(os.open(path, os.O_PATH | flags))}"
        real_path = os.readlink(address)
        if real_path.endswith(_DELETED) and not is_named(os.stat(address), real_path):  # a name may end so too
            return Place(real_path.removesuffix(_DELETED), address, is_pinned=True, is_unlinked=True)
        return Place(real_path, address, is_pinned=True)

    def _whole(self, base: int, path: str) -> str:
        if not path:
            raise refusal(errno.ENOENT)
        return self._as_its_own(path) if path[0] == "/" else f"{self.start(base)}/{path}"

    def _as_its_own(self, path: str) -> str:
        for name, meaning in _OWN_NAMES:
            if path.startswith(name):
                return f"{self.folder}/{meaning}{path[len(name) :]}"
        if self._shared_memory and path.startswith(_SHARED_MEMORY):
            self.is_redirected = True
            return f"{self._shared_memory}/{path[len(_SHARED_MEMORY) :]}"
        return path

    def _named(self, whole: str) -> Place:
        folder, name = os.path.split(whole)
        if name in ("", ".", ".."):
            folder = whole
            name = "."
        found = self._pin(folder, os.O_DIRECTORY)
        path = os.path.normpath(os.path.join(found.path, name))
        parts = path.split("/")
        is_a_process = path.startswith("/proc/") and parts[2].isdigit()
        if is_a_process and os.path.exists(f"/proc/self/task/{parts[2]}"):  # a link such as /proc/mounts led to us
            found = self._pin(os.path.join(self.folder, *parts[3:-1]), os.O_DIRECTORY)
            name = name if len(parts) > 3 and name != "." else "."
            path = os.path.normpath(os.path.join(found.path, name))
        return Place(path, f"{found.address}/{name}")

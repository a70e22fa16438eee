"""Entering new namespaces, and building in them a root that holds only what the host has listed."""

import _socket  # `socket` takes many times as long to import
import fcntl
import os
import stat
import struct

from .system import call

_NEW_MOUNTS = 0x00020000
_NEW_HOST_NAME = 0x04000000
_NEW_IPC = 0x08000000
_NEW_USERS = 0x10000000
_NEW_PIDS = 0x20000000
_NEW_NETWORK = 0x40000000

_NO_SETUID = 2
_NO_DEVICES = 4
_RECURSIVELY_PRIVATE = 0x44000
_DETACH = 2
_READ_ONLY = 1
_ATTRIBUTES = {"read": _READ_ONLY | _NO_SETUID | _NO_DEVICES, "write": _NO_SETUID | _NO_DEVICES}
_ATTRIBUTES["device"] = _READ_ONLY | _NO_SETUID  # a device can be written all the same, but its mode not changed

_OPEN_TREE = 428
_MOVE_MOUNT = 429
_MOUNT_SETATTR = 442
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_CLONE = 1
_EMPTY_PATH = 0x1000
_RECURSIVE = 0x8000
_BOTH_BY_DESCRIPTOR = 0x44

_SET_INTERFACE_FLAGS = 0x8914
_UP_AND_RUNNING = 0x41

Step = tuple[str, str, str]
"""What to do, at which path, and with what: the path to show there, a link's target, or a file system's options."""


def unshare(*, network: bool) -> None:
    """The next child is the first process of the new namespaces."""
    flags = _NEW_MOUNTS | _NEW_HOST_NAME | _NEW_IPC | _NEW_PIDS | (0 if network else _NEW_NETWORK)
    try:
        call("unshare", flags)  # root needs no user namespace, in which other users' files would be closed to it
    except PermissionError:
        user = os.geteuid()
        group = os.getegid()
        call("unshare", flags | _NEW_USERS)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            with open(f"/proc/self/{name}", "wb") as file:
                file.write(text.encode())
    if not network:
        any_socket = _socket.socket()
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP_AND_RUNNING))
        any_socket.close()


def build_root(root: str, steps: list[Step]) -> None:
    call("mount", None, b"/", None, _RECURSIVELY_PRIVATE, None)
    # These are copied first, or one that holds `root` would take the new mounts along.
    trees = [_copy_of(source, _ATTRIBUTES[kind]) if kind in _ATTRIBUTES else -1 for kind, _, source in steps]
    for (kind, path, source), tree in zip(steps, trees, strict=True):
        target = (root + path).rstrip("/")
        if kind in _ATTRIBUTES:
            _attach(tree, target)
        elif kind == "link":
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.symlink(source, target)
        elif kind == "seal":
            _change(_opened(target), _READ_ONLY, _EMPTY_PATH)
        else:
            os.makedirs(target, exist_ok=True)
            flags = _NO_SETUID if kind == "devpts" else _NO_SETUID | _NO_DEVICES
            call("mount", kind.encode(), os.fsencode(target), kind.encode(), flags, source.encode())
    os.chdir(root)
    call("syscall", _PIVOT_ROOT[os.uname().machine], b".", b".")
    call("umount2", b".", _DETACH)


def _copy_of(source: str, attributes: int) -> int:
    place = _opened(source)
    tree = call("syscall", _OPEN_TREE, place, b"", _CLONE | _RECURSIVE | _EMPTY_PATH | os.O_CLOEXEC)
    os.close(place)
    _change(os.dup(tree), attributes, _EMPTY_PATH | _RECURSIVE)
    return tree


def _change(mount: int, attributes: int, flags: int) -> None:
    """Closes `mount`."""
    call("syscall", _MOUNT_SETATTR, mount, b"", flags, struct.pack("4Q", attributes, 0, 0, 0), 32)
    os.close(mount)


def _attach(tree: int, target: str) -> None:
    if not os.path.lexists(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if stat.S_ISDIR(os.fstat(tree).st_mode):
            os.mkdir(target)
        else:
            os.close(os.open(target, os.O_CREAT | os.O_EXCL))
    place = _opened(target)
    call("syscall", _MOVE_MOUNT, tree, b"", place, b"", _BOTH_BY_DESCRIPTOR)
    os.close(place)
    os.close(tree)


def _opened(path: str) -> int:
    """A running worker could swap a path for a link to a hidden folder, just before it is mounted for a command."""
    descriptor = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{descriptor}") != path:
        raise OSError(f"{path} was moved or replaced meanwhile")
    return descriptor

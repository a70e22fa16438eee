"""The sandlock back end: Landlock and seccomp, for machines that forbid namespaces.

Landlock can only allow. sandlock denies a path inside an allowed folder by watching system calls, and it misses
those that make a new name: symlink, mknod, creat, and anything through a link. So those are withheld beside a `.git`.
"""

import marshal
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from openprogram.errors import Refused
from openprogram.sandbox import seccomp
from openprogram.sandbox.keeper import PYTHON, SETUP_FD
from openprogram.sandbox.policy import Access, Launch, Policy, access, parents, within

GAPS = (
    "a .env* file or a .git that appears while the worker or a command is running is not protected from it",
    "a named pipe in a readable folder can be read from",
    "the existence, size and times of any file can be seen, and the mode, times and attributes of yours changed",
    "with write, empty folders can be made in .git, and files too if the workspace already has a link into it",
    "with write, code that races sandlock's check may rename or delete a hidden file",
)
_LEAST_ABI = 6
_CREATE_RULESET, _ASK_VERSION = 444, 1
_REMOVE_DIR, _MAKE_SYM, _REFER = 1 << 4, 1 << 12, 1 << 13
_READ, _FOR_FILES, _ALL = 0b1101, 0b111 | 1 << 14, (1 << 15) - 1  # these too are from linux/landlock.h
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")

Layer = tuple[int, dict[str, int]]  # the Landlock rights that it withholds, and where it gives which back


@cache
def problem() -> str | None:
    import ctypes

    if not find_spec("sandlock"):
        return "it is not installed (pip install sandlock)"
    if not seccomp.supported():
        return f"there is no system-call filter for {os.uname().machine}"
    if ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION) < _LEAST_ABI:
        return "it needs Linux 6.12 or later, with Landlock enabled"
    return None


def wrap(policy: Policy, argv: list[str]) -> Launch:
    rules = policy.rules
    denied = list(_denied(rules))
    guarded = [path for path in denied if access(rules, os.path.dirname(path)) == "write"]
    readable = ["/proc", *(path for path in rules if rules[path] == "read")]
    writable = [*_DEVICES, *(path for path in rules if rules[path] == "write")]
    options = {
        "fs_readable": readable,
        "fs_writable": writable,
        "fs_denied": denied,
        "net_allow": ["*:*"] if policy.network else [],
        "net_allow_bind": ["*"] if policy.network else [],
    }
    spec = find_spec("sandlock")
    library = os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else ""
    layers = [_granted(readable, writable)]
    if folders := [path for path in guarded if os.path.isdir(path)]:
        layers.append(_guarding(folders))
    calls = seccomp.program(policy.network, only_open_creates=bool(guarded))
    script = os.path.join(os.path.dirname(__file__), "supervisor.py")
    command = [PYTHON, "-S", "-I", "-B", "-X", "utf8", script, str(SETUP_FD)]
    return Launch(command, marshal.dumps((library, options, layers, calls, argv)))


def _denied(rules: Mapping[str, Access]) -> Iterator[str]:
    """sandlock has no way to make part of a writable folder read-only, so a `.git` there is hidden."""
    opened = [path for path in rules if rules[path] != "hidden"]
    for path, level in rules.items():
        in_writable = access(rules, os.path.dirname(path)) == "write"
        needed = [inner for inner in opened if within(inner, path)]
        if in_writable and level != "write" and needed and os.path.basename(path) != ".git":
            raise Refused(
                f"sandlock cannot protect {path} inside a writable folder. Install bubblewrap, "
                "or grant a folder that does not hold it with --allow write=PATH"
            )
        if level == "hidden":
            yield from _all_but(path, needed)
        elif level == "read" and in_writable:
            yield path


def _all_but(path: str, needed: list[str]) -> Iterator[str]:
    if not any(within(inner, path) for inner in needed):
        yield path
    elif path not in needed:
        for name in os.listdir(path):
            yield from _all_but(os.path.join(path, name), needed)


def _granted(readable: list[str], writable: list[str]) -> Layer:
    """The policy once more, for sandlock itself: it creates a file through a dangling link without any check."""
    rights = dict.fromkeys(readable, _READ) | dict.fromkeys(writable, _ALL)
    return _ALL, {path: held if os.path.isdir(path) else held & _FOR_FILES for path, held in rights.items()}


def _guarding(folders: list[str]) -> Layer:
    """No new links, no moves in or above these folders, and no renaming of a folder that holds one."""
    above = {parent for folder in folders for parent in parents(folder)}
    higher = {parent for folder in above for parent in parents(folder)}
    rights = dict.fromkeys(above - higher, _REMOVE_DIR)
    for parent in above:
        with suppress(OSError), os.scandir(parent) as entries:
            beside = {entry.path for entry in entries if entry.is_dir(follow_symlinks=False)}
            rights |= dict.fromkeys(beside - above - set(folders), _REMOVE_DIR | _REFER)
    return _REMOVE_DIR | _REFER | _MAKE_SYM, rights

"""The sandlock back end: Landlock and seccomp, for machines that forbid namespaces.

Landlock can only allow. sandlock denies a path inside an allowed folder by watching system calls, and it misses
those that make a new name: symlink, mknod, creat, and a rename through a link. So those are withheld near a `.git`.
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
    "with write, empty folders can be made in .git, and code that races a check may rename or delete a hidden file",
)
_LEAST_ABI = 6
_CREATE_RULESET, _ASK_VERSION = 444, 1
_REMOVE_DIR, _MAKE_SYM, _REFER = 1 << 4, 1 << 12, 1 << 13
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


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
    options = {
        "fs_readable": ["/proc", *(path for path in rules if rules[path] == "read")],
        "fs_writable": [*_DEVICES, *(path for path in rules if rules[path] == "write")],
        "fs_denied": denied,
        "net_allow": ["*:*"] if policy.network else [],
        "net_allow_bind": ["*"] if policy.network else [],
    }
    spec = find_spec("sandlock")
    library = os.path.dirname(os.path.dirname(spec.origin)) if spec and spec.origin else ""
    layer = _second_layer([path for path in guarded if os.path.isdir(path)])
    calls = seccomp.program(policy.network, only_open_creates=bool(guarded))
    script = os.path.join(os.path.dirname(__file__), "supervisor.py")
    command = [PYTHON, "-S", "-I", "-B", "-X", "utf8", script, str(SETUP_FD)]
    return Launch(command, marshal.dumps((library, options, layer, calls, argv)))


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


def _second_layer(folders: list[str]) -> dict[str, int]:
    """Landlock rights by folder: links and moves are allowed everywhere but in and above the guarded folders.

    A folder that holds one cannot be renamed either, since sandlock knows them by path.
    """
    everything = _REMOVE_DIR | _MAKE_SYM | _REFER
    above = {parent for folder in folders for parent in parents(folder)}
    higher = {parent for folder in above for parent in parents(folder)}
    rights = dict.fromkeys(above - higher, _REMOVE_DIR)
    for parent in above:
        with suppress(OSError), os.scandir(parent) as entries:
            beside = {entry.path for entry in entries if entry.is_dir(follow_symlinks=False)}
            rights |= dict.fromkeys(beside - above - set(folders), everything)
    return rights if folders else {"/": everything}

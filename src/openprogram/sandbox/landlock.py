"""The sandlock back end: Landlock and seccomp, for machines that lack bubblewrap or forbid namespaces.

Landlock can only allow. sandlock denies a path inside an allowed folder by watching system calls, and it misses
those that make a new name: symlink, mknod, creat, and anything through a link. So those are withheld beside a `.git`.
What an older Landlock cannot check (truncation, the network, signals) is blocked by system call instead.
"""

import marshal
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from openprogram.errors import Refused
from openprogram.sandbox import cures, seccomp
from openprogram.sandbox.keeper import PYTHON, SETUP_FD
from openprogram.sandbox.policy import Access, Launch, Policy, access, parents, within

_GAPS = (
    "a .env* file or a .git that appears while the worker or a command is running is not protected from it",
    "a named pipe in a readable folder can be read from",
    "the existence, size and times of any file can be seen, and the mode, times and attributes of yours changed",
    "with write, empty folders can be made in .git, and files too if the workspace already has a link into it",
    "with write, code that races sandlock's check may rename or delete a hidden file",
)
_LEAST_ABI = 2  # Linux 5.19
_TRUNCATE_ABI = 3  # Linux 6.2
_SCOPE_ABI = 6  # Linux 6.12
_PROTECTIONS = {"FS_TRUNCATE": 3, "NET_TCP": 4, "FS_IOCTL_DEV": 5, "SIGNAL_SCOPE": 6, "ABSTRACT_UNIX_SOCKET_SCOPE": 6}
_SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_SUPERVISOR = os.path.realpath(os.path.join(os.path.dirname(__file__), "supervisor.py"))
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")

# From linux/landlock.h
_CREATE_RULESET = 444
_ASK_VERSION = 1
_REMOVE_DIR = 1 << 4
_MAKE_SYM = 1 << 12
_REFER = 1 << 13
_TRUNCATE = 1 << 14
_READ = 0b1101
_FOR_FILES = 0b111 | _TRUNCATE
_ALL = (1 << 15) - 1

Layer = tuple[int, dict[str, int]]  # the Landlock rights that it withholds, and where it gives which back


def gaps() -> list[str]:
    if _abi() >= _SCOPE_ABI:
        return list(_GAPS)
    return [
        *_GAPS,
        "on this kernel (before 6.12), with sockets: abstract Unix sockets, such as X11's, can be reached",
        "on this kernel (before 6.12): a signal can reach another process of yours that has just reused a process id",
    ]


def problem() -> str | None:
    if not find_spec("sandlock"):
        return "it is not installed (pip install sandlock)"
    if not seccomp.supported():
        return f"there is no system-call filter for {os.uname().machine}"
    if _abi() < _LEAST_ABI:
        return f"it needs Linux 6.1 or later with Landlock enabled. {cures.for_landlock()}"
    return _trial()


def _abi() -> int:
    """The version of Landlock to use. It is below 1 if there is none."""
    import ctypes

    found: int = ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)
    cap = os.environ.get("OPENPROGRAM_MAX_LANDLOCK_ABI") or str(max(found, 0))
    if not cap.isdecimal():
        raise Refused(f"OPENPROGRAM_MAX_LANDLOCK_ABI must be a whole number, not {cap!r}")
    return min(found, int(cap))


@cache
def _trial() -> str | None:
    if not cures.may_prevent_supervising():
        return None
    read_only = Policy(rules={"/": "read"}, links={}, workspace="/", scratch="", network=False)
    launch = wrap(read_only, ["/bin/sh", "-c", ":"])
    with tempfile.TemporaryFile() as setup:
        setup.write(launch.setup)
        setup.seek(0)
        command = [*launch.argv[:-1], str(setup.fileno())]
        done = subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True, pass_fds=[setup.fileno()])
    return f"it may not watch a process's system calls here. {cures.for_supervising()}" if done.returncode else None


def wrap(policy: Policy, argv: list[str]) -> Launch:
    rules = policy.rules
    abi = _abi()
    denied = list(_denied(rules))
    guarded = [path for path in denied if access(rules, os.path.dirname(path)) == "write"]
    spec = find_spec("sandlock")
    library = os.path.dirname(spec.origin) if spec and spec.origin else ""
    readable = ["/proc", *_supervisor_files(library), *(path for path in rules if rules[path] == "read")]
    writable = [*_DEVICES, *(path for path in rules if rules[path] == "write")]
    options = {
        "fs_readable": readable,
        "fs_writable": writable,
        "fs_denied": denied,
        "net_allow": ["*:*"] if policy.network else [],
        "net_allow_bind": ["*"] if policy.network else [],
    }
    layers = [_granted(readable, writable, abi)]
    if folders := [path for path in guarded if os.path.isdir(path)]:
        layers.append(_guarding(folders))
    signal_calls = []
    command_rules = [seccomp.no_unchecked_opens(truncation_too=abi < _TRUNCATE_ABI)]
    if abi < _SCOPE_ABI:
        signal_calls = seccomp.numbers(*_SIGNAL_CALLS)
        command_rules.append(seccomp.no_signals_by_descriptor())
    if not policy.network:
        command_rules.append(seccomp.deny("socket"))
    if guarded:
        command_rules.append(seccomp.deny("creat", "mknod", "mknodat"))
    setup = {
        "import_path": os.path.dirname(library),
        "options": options,
        "disabled": [name for name, needed in _PROTECTIONS.items() if abi < needed],
        "signal_calls": signal_calls,
        "layers": layers,
        "own_filter": seccomp.program(seccomp.common(policy.network)),
        "command_filter": seccomp.program(*command_rules),
        "argv": argv,
    }
    return Launch([PYTHON, "-S", "-I", "-B", "-X", "utf8", _SUPERVISOR, str(SETUP_FD)], marshal.dumps(setup))


def _supervisor_files(library: str) -> list[str]:
    """What the supervisor still needs once it is confined."""
    python = (PYTHON, sysconfig.get_path("stdlib"), f"{sys.base_prefix}/lib", f"{sys.base_prefix}/lib64")
    return [os.path.realpath(path) for path in (_SUPERVISOR, library, *python) if os.path.exists(path)]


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


def _granted(readable: list[str], writable: list[str], abi: int) -> Layer:
    """The policy once more, for sandlock itself: it creates a file through a dangling link without any check."""
    every = _ALL if abi >= _TRUNCATE_ABI else _ALL & ~_TRUNCATE
    rights = dict.fromkeys(readable, _READ) | dict.fromkeys(writable, every)
    return every, {path: held if os.path.isdir(path) else held & _FOR_FILES for path, held in rights.items()}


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

"""The back end for machines that forbid namespaces: Landlock and seccomp.

Landlock can only allow, so it cannot close a `.git` or a `.env` inside an open folder. Therefore the command itself
may write only in its scratch folder, and its broker makes every other change for it. Where files are hidden, the
broker opens all files. What an older Landlock cannot check is blocked by system call instead.
"""

import os
from collections.abc import Iterable
from functools import cache

from openprogram.errors import Refused
from openprogram.sandbox import cures, seccomp
from openprogram.sandbox.keeping import trial
from openprogram.sandbox.policy import Launch, Policy
from openprogram.sandbox.repository import index_without_secrets

_GAPS = (
    "a .env* file or a .git that appears while the worker or a command is running is not protected from it",
    "a named pipe in a readable folder can be read from",
    "the existence, size and times of any file can be seen",
)
_BREAKS = (
    "servers on loopback, and all other sockets, without --allow sockets",
    "writing to /tmp (use $TMPDIR)",
    "pseudo-terminals",
    "moving a folder that holds a .git or a .env* file",
)
_LEAST_ABI = 2  # Linux 5.19
_TRUNCATE_ABI = 3  # Linux 6.2
_SCOPE_ABI = 6  # Linux 6.12
_SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")

# From linux/landlock.h
_READ = 0b1101
_MAKE_SOCKET = 1 << 9
_TRUNCATE = 1 << 14
_FOR_FILES = 0b111 | _TRUNCATE
_ALL = (1 << 15) - 1
_SIGNALS_AND_ABSTRACT_SOCKETS = 0b11

Layer = tuple[int, dict[str, int], int]
"""The Landlock rights that it withholds, where it gives which back, and what it keeps within the tree."""


def gaps() -> list[str]:
    if _abi() >= _SCOPE_ABI:
        return list(_GAPS)
    return [
        *_GAPS,
        "on this kernel (before 6.12), with sockets: abstract Unix sockets, such as X11's, can be reached",
        "on this kernel (before 6.12): a signal can reach another process of yours that has just reused a process id",
    ]


def breaks() -> list[str]:
    return list(_BREAKS)


def problem() -> str | None:
    if not seccomp.supported():
        return f"there is no system-call filter for {os.uname().machine}"
    if _abi() < _LEAST_ABI:
        return f"it needs Linux 6.1 or later with Landlock enabled. {cures.for_landlock()}"
    said = _trial()
    return said and f"it may not watch a process's system calls here ({said}). {cures.for_brokering()}"


def reports_changes() -> bool:
    return True


def _abi() -> int:
    """The version of Landlock to use. It is 0 if there is none."""
    from openprogram.sandbox.keeper.system import landlock_version

    found = landlock_version()
    cap = os.environ.get("OPENPROGRAM_MAX_LANDLOCK_ABI") or str(found)
    if not cap.isdecimal():
        raise Refused(f"OPENPROGRAM_MAX_LANDLOCK_ABI must be a whole number, not {cap!r}")
    return min(found, int(cap))


@cache
def _trial() -> str | None:
    return trial(wrap)


def wrap(policy: Policy, argv: list[str]) -> Launch:
    rules = policy.rules
    hides = "hidden" in rules.values()
    is_scoped = _abi() >= _SCOPE_ABI
    inner_rules = [
        seccomp.no_unchecked_opens(),
        seccomp.hand_over_changes(reads_too=hides or policy.reports_reads),
        seccomp.hand_over_attributes(),
    ]
    if not is_scoped:
        inner_rules += [seccomp.hand_over(*_SIGNAL_CALLS), seccomp.no_signals_by_descriptor()]
    if not policy.network:
        inner_rules.append(seccomp.deny("socket"))
    stand_ins = index_without_secrets(policy)
    readable = ["/proc", *stand_ins.values(), *(path for path in rules if rules[path] == "read")]
    writable = [*_DEVICES, *(path for path in rules if rules[path] == "write")]
    own = [policy.scratch, *_DEVICES]
    withheld, rights, _ = writing_only_in(own, sockets_anywhere=False) or (0, {}, 0)
    setup = {
        "mounts": None,
        "outer_layer": (_every_right(), _rights(readable, _READ) | _rights(writable, _every_right()), 0),
        "outer_filter": seccomp.program(seccomp.common(policy.network, unix_streams=False)),
        "inner_layer": (withheld, rights, _SIGNALS_AND_ABSTRACT_SOCKETS if is_scoped else 0),
        "inner_filter": seccomp.program(*inner_rules),
        "broker": policy.for_broker(
            seccomp.names(), enforces=True, hides=hides, stand_ins=stand_ins, shared_memory=policy.scratch
        ),
    }
    return Launch(argv, setup)


def writing_only_in(paths: list[str], *, sockets_anywhere: bool) -> Layer | None:
    """Keeps a process from making a change behind its broker's back. None if this kernel cannot."""
    if _abi() < _LEAST_ABI:
        return None
    withheld = _every_right() & ~_READ & ~(_MAKE_SOCKET if sockets_anywhere else 0)
    return withheld, _rights(paths, withheld), 0


def _every_right() -> int:
    return _ALL if _abi() >= _TRUNCATE_ABI else _ALL & ~_TRUNCATE


def _rights(paths: Iterable[str], held: int) -> dict[str, int]:
    return {path: held & _FOR_FILES if os.path.exists(path) and not os.path.isdir(path) else held for path in paths}

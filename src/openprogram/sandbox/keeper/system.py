"""The Linux calls that Python's `os` lacks, by which a process gives up its powers."""

import _signal as signal  # type: ignore[import-not-found]  # `signal` takes many times as long to import
import ctypes
import errno
import os
import struct
import sys

_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1

_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE = 1 << 5

_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_ASK_VERSION = 1
_PATH_BENEATH = 1

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: object) -> int:
    values = (ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments)
    result: int = getattr(_libc, name)(*values)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name} {arguments[0]!r}: {os.strerror(ctypes.get_errno())}")
    return result


def _set(option: int, value: int) -> None:
    if sys.platform == "linux":
        call("prctl", option, value, 0, 0, 0)


def die_with_parent() -> None:
    _set(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_orphans() -> None:
    """Then neither setsid nor a double fork leaves the tree."""
    _set(_PR_SET_CHILD_SUBREAPER, 1)


def forbid_inspection() -> None:
    """No other process may trace this one, or reach its memory and descriptors."""
    _set(_PR_SET_DUMPABLE, 0)


def signals_as_pipe(*numbers: int) -> int:
    """A descriptor from which the number of each such signal can be read."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return woken


def drop_capabilities() -> None:
    """Root keeps only its right to other users' files, since its workspace is often another user's folder."""
    _set(_PR_SET_NO_NEW_PRIVS, 1)
    header = struct.pack("Ii", _CAPABILITY_VERSION, 0)
    held = ctypes.create_string_buffer(24)
    call("capget", header, held)
    kept = struct.unpack("6I", held.raw)[0] & _CAP_DAC_OVERRIDE if os.geteuid() == 0 else 0
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def add_filter(calls: bytes, flags: int = 0) -> int:
    program = ctypes.create_string_buffer(calls)
    header = struct.pack("HP", len(calls) // 8, ctypes.addressof(program))
    return call("syscall", _SECCOMP[os.uname().machine], _SET_MODE_FILTER, flags, header)


def add_listening_filter(calls: bytes) -> int:
    """The descriptor on which the calls that the filter hands over arrive."""
    try:
        return add_filter(calls, _NEW_LISTENER | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    return add_filter(calls, _NEW_LISTENER)  # before Linux 5.19


def landlock_version() -> int:
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(withheld: int, rights: dict[str, int], scopes: int) -> None:
    """Withhold these Landlock rights, but for those that `rights` gives back beneath a path."""
    attributes = struct.pack("3Q", withheld, 0, scopes)
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, allowed in rights.items():
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue  # gone since it was listed, so it gets no rights
        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, place), 0)
        os.close(place)
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)

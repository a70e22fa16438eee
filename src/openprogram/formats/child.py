"""The parser process: it gives up what a parser does not need, then answers requests until its input ends."""

import contextlib
import errno
import json
import os
import resource
import signal
import struct
import sys
from importlib import import_module

_SYSTEM_FILES = ("/usr", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache", "/etc/localtime", "/dev/urandom")
_SOCKET_CALLS = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199)}  # the ABI, socket, socketpair
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000
_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_READ_FILE = 1 << 2
_READ_FOLDER = 1 << 3
_SET_SECCOMP = 22
_NO_NEW_PRIVILEGES = 38


def main(memory: int) -> None:
    requests = sys.stdin.buffer
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not look like a reply
    _confine(memory)
    while header := requests.readline():
        function, arguments, seconds, size = json.loads(header)
        signal.setitimer(signal.ITIMER_PROF, seconds)  # counts CPU time, and its signal ends the process
        try:
            module, _, name = function.partition(":")
            result = getattr(import_module(module), name)(requests.read(size), *arguments)
            reply = json.dumps([result, ""], ensure_ascii=False).encode(errors="backslashreplace")
        except MemoryError:
            return
        except BaseException as error:  # a panic in Rust is no Exception
            reply = json.dumps([None, str(error)[:1000] or type(error).__name__]).encode()
        replies.writelines([reply, b"\n"])
        replies.flush()


def _confine(memory: int) -> None:
    """Each step is skipped where the system lacks it."""
    limits = {resource.RLIMIT_DATA: memory, resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: 0}
    for kind, limit in limits.items():
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (limit, limit))
    if sys.platform == "linux" and os.uname().machine in _SOCKET_CALLS:
        _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        _allow_reading_only([*_SYSTEM_FILES, os.path.join(sys.base_prefix, "lib"), *_libraries()])
        _forbid_sockets()


def _libraries() -> list[str]:
    """The import path, and where its links lead."""
    folders = [folder for folder in sys.path if os.path.isdir(folder)]
    return [*folders, *(entry.path for folder in folders for entry in os.scandir(folder) if entry.is_symlink())]


def _allow_reading_only(paths: list[str]) -> None:
    """With Landlock, which also keeps the process from running programs and from looking into other processes."""
    version = _call("syscall", _CREATE_RULESET, 0, 0, 1)
    if version < 1:
        return
    every_right = (1 << (12 + min(version, 3))) - 1
    signals = 1 << 1 if version >= 6 else 0
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("QQQ", every_right, 0, signals), 24, 0)
    for path in paths:
        with contextlib.suppress(OSError):
            opened = os.open(path, os.O_PATH)
            rights = _READ_FILE | _READ_FOLDER if os.path.isdir(path) else _READ_FILE
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, opened), 0)
            os.close(opened)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _forbid_sockets() -> None:
    """With a seccomp filter in classic BPF. Each step is (operation, skip if true, skip if false, value)."""
    import ctypes

    load = 0x20
    if_equal = 0x15
    if_at_least = 0x35
    result = 0x06
    allow = (result, 0, 0, 0x7FFF0000)
    deny = (result, 0, 0, 0x00050000 | errno.EPERM)
    abi, *calls = _SOCKET_CALLS[os.uname().machine]
    steps = [(load, 0, 0, 4), (if_equal, 1, 0, abi), deny]  # the calls of another architecture
    steps += [(load, 0, 0, 0), (if_at_least, 0, 1, _X32_CALLS), deny]
    for number in (*calls, _IO_URING_SETUP):
        steps += [(if_equal, 0, 1, number), deny]
    steps.append(allow)
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0)


def _call(function: str, *arguments: int | bytes) -> int:
    import ctypes

    values = (ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments)
    return int(ctypes.CDLL(None)[function](*values))

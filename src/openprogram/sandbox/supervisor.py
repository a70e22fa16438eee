"""A script that runs one command under sandlock, after giving up the powers that sandlock would leave it.

sandlock starts this script a second time, inside the sandbox, where it becomes the command. That copy adds a filter
that sandlock itself could not work under, and takes over the real standard streams, which sandlock would capture.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket  # `signal` and `socket` take many times as long to import
import ctypes
import errno
import marshal
import os
import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CREATE_RULESET = 444
_ADD_RULE = 445
_RESTRICT_SELF = 446
_PATH_BENEATH = 1
_PR_SET_SECCOMP = 22
_PR_SET_NO_NEW_PRIVS = 38
_FILTER_MODE = 2
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1
_INSIDE = "inside"

# Among the fields of /proc/PID/stat that follow the name
_PARENT = 1
_GROUP = 2

_libc = ctypes.CDLL(None, use_errno=True)


def supervise(descriptor: int) -> int:
    with open(descriptor, "rb") as stream:
        setup = marshal.load(stream)
    sys.path.append(setup["import_path"])
    sys.modules["asyncio"] = type(sys)("asyncio")  # slow to import, and sandlock uses it only for async handlers
    import sandlock  # type: ignore[import-untyped, import-not-found, unused-ignore]

    keeper = os.getppid()

    class OwnSignalsOnly(sandlock.Handler):  # type: ignore[misc]
        on_exception = sandlock.ExceptionPolicy.DENY_EPERM

        def handle(self, call: "Any") -> "Any":
            refusal = _refuse_signal(ctypes.c_int(call.args[0]).value, keeper)
            return sandlock.NotifAction.errno(refusal) if refusal else sandlock.NotifAction.continue_()

    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _drop_capabilities()
    for withheld, rights in setup["layers"]:
        _restrict(withheld, rights)
    _add_filter(setup["own_filter"])
    near, far = _socket.socketpair()
    near.sendmsg([setup["command_filter"]], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("3i", 0, 1, 2))])
    os.dup2(far.fileno(), 0)
    # sandlock complains on stderr that it may not open its control socket.
    stderr = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        disabled = [sandlock.Protection[name] for name in setup["disabled"]]
        sandbox = sandlock.Sandbox(**setup["options"], disable=disabled)
        result = sandbox.run_with_handlers(
            [*sys.orig_argv[:-1], _INSIDE, *setup["argv"]],
            [(number, OwnSignalsOnly()) for number in setup["signal_calls"]],
        )
    finally:
        os.dup2(stderr, 2)
    if result.error or result.stderr:  # the command's own output is not captured
        raise RuntimeError(result.error or result.stderr.decode(errors="replace"))
    return int(128 + result.signal if result.signal > 0 else result.exit_code)


def exec_command(argv: list[str]) -> None:
    line = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, 0)
    calls, [(_, _, streams)], _, _ = line.recvmsg(1 << 16, 64)
    line.detach()
    for number, descriptor in enumerate(struct.unpack("3i", streams)):
        os.dup2(descriptor, number)
        os.close(descriptor)
    _add_filter(calls)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that would be inherited
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(argv[0], argv)


def _refuse_signal(target: int, keeper: int) -> int:
    """The error for a signal to this process, thread or (if negative) group, or 0 if it is the sandbox's own."""
    if target == 0:
        return 0
    if target == -1:
        return errno.EPERM
    if target < 0:  # a group lies within one session, and the keeper gave the sandbox its own, so one member tells
        members = (pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if _stat(pid, _GROUP) == -target)
        target = next(members, 0)
    parent = _stat(target, _PARENT)
    if parent is None:
        return errno.ESRCH
    while parent and parent != keeper:
        parent = _stat(parent, _PARENT)
    return 0 if parent else errno.EPERM


def _stat(pid: int, field: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stream:
            return int(stream.read().rpartition(b")")[2].split()[field])
    except OSError:
        return None


def _add_filter(calls: bytes) -> None:
    program = ctypes.create_string_buffer(calls)
    _call("prctl", _PR_SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(calls) // 8, ctypes.addressof(program)))


def _drop_capabilities() -> None:
    """Root keeps only its right to other users' files, since its workspace is often another user's folder."""
    header = struct.pack("Ii", _CAPABILITY_VERSION, 0)
    held = ctypes.create_string_buffer(24)
    _call("capget", header, held)
    kept = struct.unpack("6I", held.raw)[0] & _CAP_DAC_OVERRIDE
    _call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def _restrict(withheld: int, rights: dict[str, int]) -> None:
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("Q", withheld), 8, 0)
    for path, allowed in rights.items():
        try:
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            continue  # gone since it was listed, so it gets no rights
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", allowed, place), 0)
        os.close(place)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _call(name: str, *arguments: object) -> int:
    values = (ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments)
    result: int = getattr(_libc, name)(*values)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name} {arguments[0]!r}: {os.strerror(ctypes.get_errno())}")
    return result


if __name__ == "__main__":
    try:
        if sys.argv[1] == _INSIDE:
            exec_command(sys.argv[2:])
        os._exit(supervise(int(sys.argv[1])))
    except (OSError, RuntimeError, ValueError) as error:
        print(f"openprogram: sandlock could not start: {error}", file=sys.stderr)
        os._exit(126)

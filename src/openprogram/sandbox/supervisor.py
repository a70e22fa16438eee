"""A script that runs one command under sandlock, after giving up the powers that sandlock would leave it."""

import ctypes
import marshal
import os
import struct
import sys
import threading
from typing import IO

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _PATH_BENEATH = 444, 445, 446, 1
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER_MODE = 22, 38, 2
_CAPABILITY_VERSION, _CAP_DAC_OVERRIDE = 0x20080522, 1 << 1
_LAST_WORDS = 0.5  # seconds; a process left in the background may hold the pipe open

_libc = ctypes.CDLL(None, use_errno=True)


def main(setup: int) -> int:
    with open(setup, "rb") as stream:
        library, options, layers, calls, argv = marshal.load(stream)
    sys.path.append(library)
    import sandlock  # type: ignore[import-untyped, import-not-found, unused-ignore]

    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _drop_capabilities()
    for withheld, rights in layers:
        _restrict(withheld, rights)
    program = ctypes.create_string_buffer(calls)
    _call("prctl", _PR_SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(calls) // 8, ctypes.addressof(program)))
    # sandlock complains on stderr that it may not open its control socket, so the command's stderr goes round it.
    stderr = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    try:
        process = sandlock.Sandbox(**options).popen(argv, stderr=sandlock.StdioMode.PIPED)
    finally:
        os.dup2(stderr, 2)
    relay = threading.Thread(target=_relay, args=[process.stderr], daemon=True)
    relay.start()
    result = process.wait()
    relay.join(_LAST_WORDS)
    return int(128 + result.signal if result.signal > 0 else result.exit_code)


def _relay(source: IO[bytes]) -> None:
    while data := source.read(1 << 16):
        sys.stderr.buffer.write(data)
        sys.stderr.buffer.flush()


def _drop_capabilities() -> None:
    """Root keeps only its right to other users' files, since its workspace is often another user's folder."""
    header, held = struct.pack("Ii", _CAPABILITY_VERSION, 0), ctypes.create_string_buffer(24)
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
    result: int = getattr(_libc, name)(*(ctypes.c_long(it) if isinstance(it, int) else it for it in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name} {arguments[0]!r}: {os.strerror(ctypes.get_errno())}")
    return result


if __name__ == "__main__":
    try:
        os._exit(main(int(sys.argv[1])))
    except (OSError, RuntimeError, ValueError) as error:
        print(f"openprogram: sandlock could not start: {error}", file=sys.stderr)
        os._exit(126)

"""Reading what is piped into a command, without ever waiting long on a pipe that is idle."""

import fcntl
import os
import select
import stat
import termios
import time

from openprogram.errors import Refused

MAX_BYTES = 64 << 20
FIRST_SECONDS = 2.0
IDLE_SECONDS = 5.0
TOTAL_SECONDS = 60.0

_STDIN = 0


def read_piped(*, to_the_end: bool) -> tuple[bytes, list[str]]:
    """The standard input, and a warning if there may be more of it. Unless `to_the_end`, a terminal is not read."""
    if not to_the_end and not _is_piped():
        return b"", []
    data = bytearray()
    deadline = time.monotonic() + TOTAL_SECONDS
    while True:
        timeout = IDLE_SECONDS if data else FIRST_SECONDS
        if not to_the_end and not _readable_within(min(timeout, deadline - time.monotonic())):
            break
        try:
            chunk = os.read(_STDIN, 1 << 20)
        except OSError as error:
            raise Refused(f"The standard input cannot be read: {error.strerror}") from None
        if not chunk:
            if to_the_end and not data:
                raise Refused("--stdin was given, but the standard input is empty")
            return bytes(data), []
        data += chunk
        if len(data) > MAX_BYTES:
            raise Refused(f"The piped input is over {MAX_BYTES >> 20} MiB. Cut it down, as with `tail` or `grep`")
    if data:
        return bytes(data), [f"The piped input had not ended after {len(data):,} bytes. Pass --stdin to wait for all"]
    return b"", [f"No piped input came within {FIRST_SECONDS:g} seconds. Pass --stdin to wait for it"]


def unread_input() -> list[str]:
    """A warning if piped data is waiting. It stays unread, since it may be meant for a shell loop."""
    try:
        waiting = _is_piped() and any(fcntl.ioctl(_STDIN, termios.FIONREAD, bytes(4)))
    except OSError:
        return []
    return ["Piped input was left unread. `do`, `run` and `rerun` take it with --stdin"] if waiting else []


def _is_piped() -> bool:
    try:
        mode = os.fstat(_STDIN).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode)


def _readable_within(seconds: float) -> bool:
    return seconds > 0 and bool(select.select([_STDIN], [], [], seconds)[0])

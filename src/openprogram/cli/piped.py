"""Reading what is piped into a command, without waiting long on a pipe that never begins."""

import fcntl
import os
import select
import stat
import termios

from openprogram.cli.output import say
from openprogram.errors import Refused

MAX_BYTES = 64 << 20
FIRST_SECONDS = 2.0
QUIET_SECONDS = 5.0

NONE_CAME = f"No piped input came within {FIRST_SECONDS:g} seconds. Pass --stdin to wait for it"

_STDIN = 0


def read_piped(*, to_the_end: bool) -> tuple[bytes, list[str]]:
    """The standard input, or a warning if none began in time. Unless `to_the_end`, a terminal is not read."""
    if not to_the_end and not _is_piped():
        return b"", []
    if not to_the_end and not _readable_within(FIRST_SECONDS):
        return b"", [NONE_CAME]
    data = bytearray()
    has_said = not _is_piped()
    while True:
        if not has_said and not _readable_within(QUIET_SECONDS):
            say("Waiting for the piped input to end")
            has_said = True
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
    return bool(select.select([_STDIN], [], [], seconds)[0])

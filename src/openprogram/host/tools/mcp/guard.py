"""A script that runs an MCP server, and ends its whole process group when the host hangs up or dies."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time


def main(log: str, command: list[str]) -> None:
    host = os.getppid()
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    os.close(1)
    hangup = select.poll()
    hangup.register(0, select.POLLHUP)
    while server.poll() is None and os.getppid() == host and not hangup.poll(100):
        pass
    with contextlib.suppress(FileNotFoundError):
        os.unlink(log)  # which tells the host that the server has ended
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for ending in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + 0.5
        while server.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        os.killpg(os.getpid(), ending)  # the SDK made this process the leader of a new session


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])

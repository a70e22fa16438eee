"""Holds one process tree to its limits, and ends all of it.

The tree ends when its first process exits, when it passes a limit, or when the host hangs up or dies. The keeper
is a process of its own so that it outlives a killed host.
"""

import _signal as signal  # type: ignore[import-not-found]
import fcntl
import marshal
import os
import select
import time

from . import confining, system, tree

_TICK = 0.1
_NOT_STARTED = 126


def main(line: int, report_line: int, host: int) -> int:
    os.set_inheritable(line, False)
    os.set_inheritable(report_line, False)
    with open(line, "rb", closefd=False) as stream:
        try:
            argv, environment, folder, setup, scratch, limits, end_mark = marshal.load(stream)
        except EOFError:
            return 128 + tree.KILL
    system.adopt_orphans()
    child = os.fork()
    if child == 0:
        code = _NOT_STARTED
        try:
            os.close(line)
            code = confining.run(argv, environment, folder, setup, report_line)
        except (OSError, ValueError) as error:
            _say(f"{argv[0]} could not be started: {error}")
        finally:
            os._exit(code)
    for descriptor in (0, 1, report_line):
        os.close(descriptor)
    _hold(end_mark)
    try:
        return _watch(child, line, host, limits)
    finally:
        tree.end(child)
        _mark_end(end_mark)
        if os.getppid() != host or _hung_up(line):
            _clean_up(scratch)


def _watch(child: int, line: int, host: int, limits: tuple[int, int, int] | None) -> int:
    """Wait for a reason to end the tree, and return the exit code."""
    woken = system.signals_as_pipe(signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
    events = select.poll()
    events.register(line, select.POLLIN)
    events.register(woken, select.POLLIN)
    parents: dict[int, int] = {}
    due = time.monotonic() + _TICK
    while os.getppid() == host:
        code = tree.reap(child)
        if code is not None:
            return code
        ready = dict(events.poll(_TICK * 1000))
        if line in ready:
            break
        if woken in ready and set(os.read(woken, 4096)) != {signal.SIGCHLD}:
            break
        if limits and time.monotonic() >= due:
            if excess := tree.exceeded_limit(tree.descendants(parents), *limits):
                _say(excess)
                break
            due = time.monotonic() + _TICK / 2
    return 128 + tree.KILL


def _hold(end_mark: str) -> None:
    """Until this process ends, nobody takes the mark's time for the end."""
    try:
        fcntl.flock(os.open(os.path.dirname(end_mark), os.O_RDONLY), fcntl.LOCK_SH)
    except OSError:
        return


def _hung_up(line: int) -> bool:
    """Whether the host has closed its end, rather than asked for a kill. Then nobody else will clean up."""
    os.set_blocking(line, False)
    try:
        return os.read(line, 1) == b""
    except BlockingIOError:
        return False


def _mark_end(end_mark: str) -> None:
    """The file's time tells a later process which changes can still have been the tree's, if the host dies."""
    try:
        os.utime(end_mark)
    except OSError:
        return


def _clean_up(scratch: str) -> None:
    import shutil

    shutil.rmtree(scratch, ignore_errors=True)


def _say(message: str) -> None:
    if select.select([], [2], [], _TICK)[1]:  # a full pipe must not keep the tree alive
        os.write(2, f"\nopenprogram: {message}\n".encode(errors="replace"))

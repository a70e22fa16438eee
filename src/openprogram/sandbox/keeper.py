"""A script that stands between the host and one process tree: it holds the tree to its limits, and ends all of it.

The tree ends when its first process exits, when it passes a limit, or when the host hangs up or dies. The keeper
is a process of its own so that it outlives a killed host. It imports little, since every start waits for it.
"""

import ctypes
import marshal
import os
import select
import signal
import sys
import time

PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
SETUP_FD = 3
_TICK = 0.1
_GIVE_UP_SECONDS = 5.0  # a process that has changed user, or is stuck in the kernel, cannot be ended
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_LINUX = sys.platform == "linux"


def main(line: int, host: int) -> int:
    os.set_inheritable(line, False)
    with open(line, "rb", closefd=False) as stream:
        try:
            argv, environment, folder, opened, scratch, limits = marshal.load(stream)
        except EOFError:
            return 128 + signal.SIGKILL
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come here, so neither setsid nor a double fork leaves the tree
    child = os.fork()
    if child == 0:
        is_confined = limits is not None
        to_open = [f"{scratch}/setup", *opened] if is_confined else []
        _exec_command(argv, environment, folder, to_open)
    os.close(0)
    os.close(1)
    try:
        return _watch(child, line, host, limits)
    finally:
        _end_tree(child)
        if os.getppid() != host or _hung_up(line):
            import shutil

            shutil.rmtree(scratch, ignore_errors=True)


def _exec_command(argv: list[str], environment: dict[str, str], folder: str, opened: list[str]) -> None:
    try:
        os.setsid()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that would be inherited
            signal.signal(ignored, signal.SIG_DFL)
        for number, path in enumerate(opened, SETUP_FD):
            descriptor = os.open(path, os.O_RDONLY if number == SETUP_FD else os.O_PATH)
            if descriptor != number:
                os.dup2(descriptor, number)
                os.close(descriptor)
            os.set_inheritable(number, True)
            if _LINUX and os.readlink(f"/proc/self/fd/{number}") != path:
                raise OSError(f"{path} was moved or replaced meanwhile")
        os.chdir(folder)
        os.execve(argv[0], argv, environment)
    except (OSError, ValueError) as error:
        _say(f"{argv[0]} could not be started: {error}")
    finally:
        os._exit(126)


def _watch(child: int, line: int, host: int, limits: tuple[int, int, int] | None) -> int:
    """Wait for a reason to end the tree, and return the exit code."""
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    events = select.poll()
    events.register(line, select.POLLIN)
    events.register(woken, select.POLLIN)
    parents: dict[int, int] = {}
    due = time.monotonic() + _TICK
    while os.getppid() == host:
        code = _reap(child)
        if code is not None:
            return code
        ready = dict(events.poll(_TICK * 1000))
        if line in ready:
            break
        if woken in ready and set(os.read(woken, 4096)) != {signal.SIGCHLD}:
            break
        if limits and time.monotonic() >= due:
            if excess := _exceeded_limit(_descendants(parents), *limits):
                _say(excess)
                break
            due = time.monotonic() + _TICK / 2
    return 128 + signal.SIGKILL


def _reap(child: int) -> int | None:
    """Collect the processes that have ended. The exit code of `child`, if it is among them."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if not pid:
            return None
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def _hung_up(line: int) -> bool:
    """Whether the host has closed its end, rather than asked for a kill. Then nobody else will clean up."""
    os.set_blocking(line, False)
    try:
        return os.read(line, 1) == b""
    except BlockingIOError:
        return False


def _exceeded_limit(tree: list[int], megabytes: int, processes: int, threads: int) -> str | None:
    if len(tree) > processes:
        return f"Ended at the limit of {processes:,} processes. OPENPROGRAM_MAX_PROCESSES raises it."
    if _total(tree, "status", b"Threads:") > threads:
        return f"Ended at the limit of {threads:,} threads. OPENPROGRAM_MAX_THREADS raises it."
    # The first figure is cheap, but counts a page once for each forked process that shares it.
    resident = {pid: _total([pid], "status", b"RssAnon:", b"RssShmem:") for pid in tree}
    if sum(resident.values()) > megabytes * 1024:
        shares = (_total([pid], "smaps_rollup", b"Pss_Anon:", b"Pss_Shmem:") or resident[pid] for pid in tree)
        if sum(shares) > megabytes * 1024:
            return f"Ended at the memory limit of {megabytes:,} MB. OPENPROGRAM_MAX_MEMORY_MB raises it."
    return None


def _total(pids: list[int], file: str, *labels: bytes) -> int:
    return sum(int(row.split()[1]) for pid in pids for row in _read(pid, file).split(b"\n") if row.startswith(labels))


def _read(pid: int, file: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{file}", "rb", buffering=0) as stream:
            return stream.read()
    except OSError:
        return b""


def _descendants(parents: dict[int, int]) -> list[int]:
    """Parents first. `parents` remembers earlier answers, so that each check costs little on a busy machine."""
    alive = {int(name) for name in os.listdir("/proc") if name.isdigit()} if _LINUX else set()
    for pid in parents.keys() - alive:
        del parents[pid]
    children: dict[int, list[int]] = {}
    for pid in alive:
        if parents.get(pid) not in alive:
            fields = _read(pid, "stat").rpartition(b")")[2].split()
            parents[pid] = int(fields[1]) if fields else 0
        children.setdefault(parents[pid], []).append(pid)
    tree = children.pop(os.getpid(), [])
    for pid in tree:
        tree += children.pop(pid, [])
    return tree


def _end_tree(child: int) -> None:
    deadline = time.monotonic() + _GIVE_UP_SECONDS
    _kill(-child)
    while time.monotonic() < deadline:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        for pid in _descendants({}):
            _kill(-pid)  # a group dies at a stroke, however fast it forks
            _kill(pid)
        time.sleep(0.002)


def _kill(pid: int) -> None:
    try:
        os.kill(pid, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return


def _prctl(option: int, value: int) -> None:
    if _LINUX:
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _say(message: str) -> None:
    if select.select([], [2], [], _TICK)[1]:  # a full pipe must not keep the tree alive
        os.write(2, f"\nopenprogram: {message}\n".encode(errors="replace"))


if __name__ == "__main__":
    os._exit(main(int(sys.argv[1]), int(sys.argv[2])))

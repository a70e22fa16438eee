"""The processes below this one: finding them, measuring them and ending them."""

import os
import sys
import time

KILL = 9

_GIVE_UP_SECONDS = 5.0  # a process that has changed user, or is stuck in the kernel, cannot be ended

# Among the fields of /proc/PID/stat that follow the name
PARENT = 1
GROUP = 2


def read(pid: int, file: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{file}", "rb", buffering=0) as stream:
            return stream.read()
    except OSError:
        return b""


def stat_field(pid: int, field: int) -> int | None:
    fields = read(pid, "stat").rpartition(b")")[2].split()
    return int(fields[field]) if fields else None


def all_processes() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()} if sys.platform == "linux" else set()


def descendants(parents: dict[int, int]) -> list[int]:
    """Parents first. `parents` remembers earlier answers, so that each check costs little on a busy machine."""
    alive = all_processes()
    for pid in parents.keys() - alive:
        del parents[pid]
    children: dict[int, list[int]] = {}
    for pid in alive:
        if parents.get(pid) not in alive:
            parents[pid] = stat_field(pid, PARENT) or 0
        children.setdefault(parents[pid], []).append(pid)
    tree = children.pop(os.getpid(), [])
    for pid in tree:
        tree += children.pop(pid, [])
    return tree


def reap(child: int) -> int | None:
    """Collect the processes that have ended. The exit code of `child`, if it is among them."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if not pid:
            return None
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


def exceeded_limit(tree: list[int], megabytes: int, processes: int, threads: int) -> str | None:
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
    return sum(int(row.split()[1]) for pid in pids for row in read(pid, file).split(b"\n") if row.startswith(labels))


def end(child: int) -> None:
    deadline = time.monotonic() + _GIVE_UP_SECONDS
    _kill(-child)
    while time.monotonic() < deadline:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        for pid in descendants({}):
            _kill(-pid)  # a group dies at a stroke, however fast it forks
            _kill(pid)
        time.sleep(0.002)


def _kill(pid: int) -> None:
    try:
        os.kill(pid, KILL)
    except (ProcessLookupError, PermissionError):
        return

"""The back end that makes new namespaces, in which only what the policy names is mounted."""

import os
from functools import cache

from openprogram.sandbox import cures, landlock, seccomp
from openprogram.sandbox.keeping import trial
from openprogram.sandbox.policy import Launch, Policy, access, parents
from openprogram.sandbox.repository import index_without_secrets

_GAPS = (
    "a .env* file or a .git that appears while the worker or a command is running is not protected from it",
    "a named pipe in a readable folder can be written to",
)
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}

Step = tuple[str, str, str]


def gaps() -> list[str]:
    return list(_GAPS)


def breaks() -> list[str]:
    return [] if reports_changes() else ["Unix sockets, and so multiprocessing's forkserver and Manager"]


def problem() -> str | None:
    if not seccomp.supported():
        return f"there is no system-call filter for {os.uname().machine}"
    said = None if reports_changes() else _trial(with_broker=False)
    return said and f"they cannot be made here ({said}). {cures.for_namespaces()}"


def reports_changes() -> bool:
    """A process can have one broker only, and WSL's mirrored networking has taken that place."""
    return _trial(with_broker=True) is None


@cache
def _trial(*, with_broker: bool) -> str | None:
    return trial(lambda policy, argv: _launch(policy, argv, with_broker=with_broker))


def wrap(policy: Policy, argv: list[str]) -> Launch:
    return _launch(policy, argv, with_broker=reports_changes())


def _launch(policy: Policy, argv: list[str], *, with_broker: bool) -> Launch:
    root = f"{os.path.dirname(policy.scratch)}/root"
    os.mkdir(root)
    own_folders = [policy.scratch, "/dev/shm"] if "/tmp" in policy.rules else [policy.scratch, "/dev/shm", "/tmp"]
    handed_over = [] if policy.network else [seccomp.hand_over("connect")]
    inner_layer = None
    if with_broker and policy.tracked:
        handed_over += [seccomp.hand_over_side_effects(), seccomp.hand_over_changes(reads_too=policy.reports_reads)]
        inner_layer = landlock.writing_only_in([*own_folders, "/dev"], sockets_anywhere=True)
    setup = {
        "root": root,
        "mounts": _mounts(policy),
        "network": policy.network,
        "outer_layer": None,
        "outer_filter": seccomp.program(seccomp.common(policy.network, unix_streams=with_broker)),
        "inner_layer": inner_layer,
        "inner_filter": seccomp.program(*handed_over),
        "broker": policy.for_broker(seccomp.names(), own_folders=own_folders) if with_broker else None,
    }
    return Launch(argv, setup)


def _mounts(policy: Policy) -> list[Step]:
    rules = policy.rules
    steps = [("tmpfs", "/", "mode=755"), ("proc", "/proc", ""), *_devices(), ("write", "/dev/shm", policy.scratch)]
    sealed = ["/", "/proc"]
    if "/tmp" not in rules:
        private = f"{os.path.dirname(policy.scratch)}/tmp"
        os.mkdir(private)
        steps.append(("write", "/tmp", private))
        # A write beside a workspace in /tmp should fail, as it does elsewhere, and not vanish with the private /tmp.
        ways = {way for path in rules for way in parents(path) if os.path.dirname(way) == "/tmp"}
        for way in sorted(ways - rules.keys()):
            steps.append(("tmpfs", way, "mode=755"))
            sealed.append(way)
    for path, level in rules.items():
        if level != "hidden":
            steps.append((level, path, path))
        elif os.path.isdir(path):
            steps.append(("tmpfs", path, "mode=755"))
            sealed.append(path)
        else:
            steps.append(("read", path, "/dev/null"))  # mounted without devices, so opening it is refused, to root too
    steps += [("read", path, copy) for path, copy in index_without_secrets(policy).items()]
    steps += [("link", link, target) for link, target in policy.links.items() if access(rules, link) == "hidden"]
    return steps + [("seal", path, "") for path in sealed]


def _devices() -> list[Step]:
    paths = filter(os.path.exists, (f"/dev/{name}" for name in _DEVICES))
    return [
        *(("device", path, path) for path in paths),
        *(("link", f"/dev/{name}", target) for name, target in _DEVICE_LINKS.items()),
        ("devpts", "/dev/pts", "newinstance,ptmxmode=0666,mode=620"),
    ]

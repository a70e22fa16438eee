"""The bubblewrap back end: new namespaces, in which only what the policy names is mounted."""

import os
import shutil
import subprocess
from functools import cache

from openprogram.sandbox import cures, seccomp
from openprogram.sandbox.keeper import SETUP_FD
from openprogram.sandbox.policy import Launch, Policy, access, parents

_GAPS = (
    "a .env* file or a .git that appears while the worker or a command is running is not protected from it",
    "a named pipe in a readable folder can be written to",
)
_ISOLATION = ("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--die-with-parent", "--cap-drop", "ALL")
_AS_USER = ("--unshare-user-try",)
_AS_ROOT = ("--cap-add", "CAP_DAC_OVERRIDE")  # root's workspace is often another user's folder


def gaps() -> list[str]:
    return list(_GAPS)


def problem() -> str | None:
    if not shutil.which("bwrap"):
        return "bwrap is not on PATH (install the bubblewrap package, as in: apt install bubblewrap)"
    if not seccomp.supported():
        return f"there is no system-call filter for {os.uname().machine}"
    _, reason = _trial()
    return reason


def wrap(policy: Policy, argv: list[str]) -> Launch:
    options = ["--seccomp", str(SETUP_FD), "--chdir", policy.workspace]
    if not policy.network:
        options.append("--unshare-net")
    # A running worker could swap one of these for a link to a hidden folder, just before it is mounted for a command.
    rules = policy.rules
    movable = [path for path in rules if rules[path] != "hidden" and access(rules, os.path.dirname(path)) == "write"]
    opened = tuple(movable) if movable and _mounts_descriptors() else ()
    mounts = _mounts(policy, {path: number for number, path in enumerate(opened, SETUP_FD + 1)})
    command, _ = _trial()
    return Launch(
        argv=[*command, *options, *mounts, "--", *argv],
        setup=seccomp.program(seccomp.common(policy.network)),
        opened=opened,
    )


@cache
def _mounts_descriptors() -> bool:
    command, _ = _trial()
    return b"--ro-bind-fd" in subprocess.run([command[0], "--help"], capture_output=True).stdout


@cache
def _trial() -> tuple[list[str], str | None]:
    """The command that makes namespaces on this machine, or why none does. Containers often forbid them."""
    identities = [_AS_ROOT, _AS_USER] if os.geteuid() == 0 else [_AS_USER]
    for identity in identities:
        command = [os.path.abspath(shutil.which("bwrap") or "bwrap"), *_ISOLATION, *identity]
        probe = ["--unshare-net", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "/bin/sh", "-c", ":"]
        done = subprocess.run([*command, *probe], env={}, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode == 0:
            return command, None
    said = done.stderr.decode(errors="replace").strip()
    return [], f"it may not make namespaces here ({said}). {cures.for_namespaces(command[0], said)}"


def _mounts(policy: Policy, descriptors: dict[str, int]) -> list[str]:
    rules = policy.rules
    mounts = ["--proc", "/proc", "--dev", "/dev", "--bind", policy.scratch, "/dev/shm"]
    sealed = ["/", "/proc", "/dev"]
    if "/tmp" not in rules:
        private = f"{os.path.dirname(policy.scratch)}/tmp"
        os.mkdir(private)
        mounts += ["--bind", private, "/tmp"]
        # A write beside a workspace in /tmp should fail, as it does elsewhere, and not vanish with the private /tmp.
        ways = {way for path in rules for way in parents(path) if os.path.dirname(way) == "/tmp"}
        for way in sorted(ways - rules.keys()):
            mounts += ["--tmpfs", way]
            sealed.append(way)
    for path, level in rules.items():
        if level != "hidden":
            bind = "--bind" if level == "write" else "--ro-bind"
            if path in descriptors:
                mounts += [f"{bind}-fd", str(descriptors[path]), path]
            else:
                mounts += [bind, path, path]
        elif os.path.isdir(path):
            mounts += ["--tmpfs", path]
            sealed.append(path)
        else:
            mounts += ["--ro-bind", "/dev/null", path]  # mounted nodev, so opening it is refused, to root too
    for link, target in policy.links.items():
        if access(rules, link) == "hidden":
            mounts += ["--symlink", target, link]
    for path in sealed:
        mounts += ["--remount-ro", path]
    return mounts

"""What a user can do, on this kind of system, when a Linux back end does not work. No text ends in a full stop."""

import os
import re
from pathlib import Path

_APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv", "/var/run/secrets/kubernetes.io")


def for_namespaces() -> str:
    if _setting(_APPARMOR_SWITCH) == "1" and not _in_container():
        return (
            "AppArmor forbids that on Ubuntu 23.10 and later. To allow it for every program: "
            "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
        )
    if _in_container():
        return (
            "In Docker, start the container with --security-opt seccomp=unconfined "
            "--security-opt apparmor=unconfined --security-opt systempaths=unconfined"
        )
    return (
        "They need Linux 5.14. Allow them with: sudo sysctl user.max_user_namespaces=15000 "
        "(on Debian, also kernel.unprivileged_userns_clone=1)"
    )


def for_landlock() -> str:
    if _is_wsl():
        return "Update WSL's kernel: run `wsl --update` in Windows"
    if _in_container():
        return "A container uses its host's kernel, so update that (or Docker Desktop), and use Docker 23 or later"
    if tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2]) >= (6, 1):
        return "Add landlock to the lsm= list on the kernel's command line, and restart"
    return "Install a newer kernel, as on Ubuntu 22.04 with: sudo apt install linux-generic-hwe-22.04"


def for_brokering() -> str:
    if _is_wsl():
        return "WSL's mirrored networking can cause this. Set networkingMode=nat in .wslconfig"
    return "It needs kernel.yama.ptrace_scope to be 0 or 1, and cannot run inside another sandbox of its kind"


def _in_container() -> bool:
    return any(map(os.path.exists, _CONTAINER_MARKS))


def _is_wsl() -> bool:
    return "microsoft" in os.uname().release.lower()


def _setting(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""

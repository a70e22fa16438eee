"""What a confined process may reach, worked out from a run's settings. Every back end enforces this one policy."""

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from openprogram.core.settings import Settings, cache_folder, home
from openprogram.errors import Refused
from openprogram.sandbox.scan import Findings, hard_links, scan

Access = Literal["read", "write", "hidden"]
MAX_PROTECTED = 1000  # each is a mount, and takes a descriptor while they are made

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/etc/alternatives", "/etc/ld.so.cache")
_LOCALE = ("/etc/localtime", "/etc/timezone", "/etc/mime.types")
_NETWORK = (
    "/etc/resolv.conf",
    "/etc/hosts",
    "/etc/nsswitch.conf",
    "/etc/gai.conf",
    "/etc/services",
    "/etc/protocols",
)
CERTIFICATES = (
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/tls/openssl.cnf",
)
_PACKAGE = str(Path(__file__).resolve().parents[1])
_KERNEL = ("/proc", "/sys", "/dev")


@dataclass(frozen=True)
class Policy:
    """`rules` maps real paths to their access, parents first. The deepest rule holds; a path with none is hidden."""

    rules: Mapping[str, Access]
    links: Mapping[str, str]  # the symbolic links that lead to the readable paths
    workspace: str
    scratch: str
    network: bool
    tracked: tuple[str, ...] = ()  # the writable paths whose changes are reported
    reports_reads: bool = False

    def for_broker(self, names: dict[int, str], **options: object) -> dict[str, object]:
        """What `keeper.broker.Broker` is set up with."""
        defaults = {"enforces": False, "hides": False, "stand_ins": {}, "shared_memory": "", "own_folders": []}
        return {"names": names, "rules": dict(self.rules), "tracked": list(self.tracked), **defaults, **options}


@dataclass(frozen=True)
class Launch:
    """A back end's command, and the `setup` with which `keeper.confining` starts it."""

    argv: list[str]
    setup: Mapping[str, object] = field(default_factory=dict)


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def parents(path: str) -> Iterator[str]:
    while path != "/":
        path = os.path.dirname(path)
        yield path


def access(rules: Mapping[str, Access], path: str) -> Access:
    return next((rules[place] for place in (path, *parents(path)) if place in rules), "hidden")


def check_paths(settings: Settings) -> None:
    """Refuse a workspace or a path grant that cannot be used safely."""
    workspace = os.path.realpath(settings.workspace)
    own_home = str(home())
    if not os.path.isdir(workspace):
        raise Refused(f"The workspace {workspace} is not a folder. Name one with --workspace DIR")
    if not os.access(workspace, os.R_OK | os.X_OK):
        raise Refused(f"You may not read the workspace {workspace}. Name another with --workspace DIR")
    for folder, what in ((os.path.realpath(Path.home()), "your home folder"), (own_home, "OPENPROGRAM_HOME")):
        if within(folder, workspace):
            raise Refused(
                f"The workspace {workspace} holds {what} ({folder}), which a workflow must not read. "
                "Run from a project's folder, or name one with --workspace DIR"
            )
    for kind in ("read", "write"):
        for path in settings.grants.values(kind):
            if problem := _unusable(kind, path, workspace):
                raise Refused(f"--allow {kind}={path} cannot be granted: {problem}")
    problem = _never_writable(workspace, workspace) if "write" in settings.grants else None
    if problem:
        raise Refused(f"--allow write cannot be granted in {workspace}: {problem}")


def _unusable(kind: str, path: str, workspace: str) -> str | None:
    if within(path, str(home())) and not within(path, workspace):
        return "OPENPROGRAM_HOME is closed to workflows. Copy what is needed to another folder"
    if path == "/" or any(within(path, folder) for folder in _KERNEL):
        return "it would open the kernel's own files. Name a narrower path, or use --no-sandbox"
    is_env_file = os.path.basename(path).startswith(".env") and os.path.isfile(path)
    if kind == "write" and is_env_file and within(path, workspace):
        return "the workspace's .env* files are never writable. Change it yourself"
    problem = _never_writable(path, workspace) if kind == "write" else None
    if problem:
        return problem
    if not os.path.exists(path):
        return "it does not exist. Create it first, or grant the folder that will hold it"
    if not os.access(path, os.R_OK if kind == "read" else os.W_OK):
        return f"you may not {kind} it yourself. Change its mode, or name another path"
    return None


def _never_writable(path: str, workspace: str) -> str | None:
    if ".git" in path.split("/"):
        return "a .git is never writable. Run Git yourself after the run"
    own = [_PACKAGE, sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")]
    if sys.prefix != sys.base_prefix and not within(workspace, os.path.realpath(sys.prefix)):
        own.append(sys.prefix)
    if any(within(path, os.path.realpath(folder)) for folder in (*own, str(cache_folder()))):
        return "it is part of OpenProgram's own installation. Name another path"
    return None


def build(settings: Settings, readable: Iterable[str], scratch: str, found: Findings) -> Policy:
    """The policy of one process. `readable` is what its program needs, beyond the system folders and the grants.

    `found` is the scan of the workspace.
    """
    workspace = os.path.realpath(settings.workspace)
    grants = settings.grants
    network = "sockets" in grants
    system = [*_SYSTEM, *_LOCALE]
    if network:
        system += _NETWORK + CERTIFICATES
    needed = [path for path in (*system, *readable) if os.path.exists(path)]
    rules: dict[str, Access] = {}
    for path in sorted(writable_paths(settings)):
        _open(rules, path, "write")
    for path in sorted((workspace, *grants.values("read"))):
        _open(rules, path, "read")

    own_home = str(home())
    if any(within(own_home, folder) for folder in (*rules, *map(os.path.realpath, needed))):
        os.makedirs(own_home, mode=0o700, exist_ok=True)  # or the run could create it, with a config.toml of its own
        _protect(rules, own_home, "hidden")
        _open(rules, workspace, "write" if "write" in grants else "read")
    for path in sorted(map(os.path.realpath, needed)):
        _open(rules, path, "read")
    for path in (*_installation(), *_shared_cache(rules)):
        if access(rules, path) == "write" and path not in rules:
            _protect(rules, path, "read")
    _protect_workspace(rules, workspace, settings, found)
    for path in set(needed).intersection(granted_files(settings)):
        if access(rules, path) == "hidden":
            rules[path] = "write" if path in grants.values("write") else "read"
    rules[scratch] = "write"
    links = {link: target for path in needed for link, target in _links_to(path)}
    return Policy(dict(sorted(rules.items())), links, workspace, scratch, network, tuple(writable_paths(settings)))


def of_a_trial(scratch: str) -> Policy:
    """Enough to run a shell in `scratch`."""
    needed = [path for path in _SYSTEM if os.path.exists(path)]
    rules: dict[str, Access] = {}
    for path in sorted(map(os.path.realpath, needed)):
        _open(rules, path, "read")
    rules[scratch] = "write"
    links = {link: target for path in needed for link, target in _links_to(path)}
    return Policy(dict(sorted(rules.items())), links, scratch, scratch, network=False, tracked=("/nowhere",))


def writable_paths(settings: Settings) -> list[str]:
    workspace = [os.path.realpath(settings.workspace)] if "write" in settings.grants else []
    return [*workspace, *settings.grants.values("write")]


def granted_files(settings: Settings) -> list[str]:
    """A `.env*` file among them is open to a process that lists it as `readable`: the worker, and never a command."""
    return list(filter(os.path.isfile, (*settings.grants.values("read"), *settings.grants.values("write"))))


def _open(rules: dict[str, Access], path: str, level: Access) -> None:
    # A path that is open already gets no rule of its own: the run could swap it for a link to somewhere else.
    if access(rules, path) not in (level, "write"):
        rules[path] = level


def _protect(rules: dict[str, Access], path: str, level: Access) -> None:
    """Narrow a path, and fix its parents in place so that it cannot be moved aside and replaced."""
    rules.update({parent: "write" for parent in parents(path) if access(rules, parent) == "write"})
    rules[path] = level


def _protect_workspace(rules: dict[str, Access], workspace: str, settings: Settings, found: Findings) -> None:
    before = len(rules)
    granted = (scan(path) for path in settings.grants.values("write") if not within(path, workspace))
    for path in map(os.path.realpath, (path for each in (found, *granted) for path in each.git)):
        if access(rules, path) == "write" and os.path.exists(path):
            rules[path] = "read"
    marked = (*found.secrets, *_granted_secrets(settings, workspace))
    secrets = [os.path.realpath(path) for path in marked if os.path.isfile(path) or not os.path.islink(path)]
    for path in sorted({*secrets, *hard_links(workspace, secrets)}):
        if access(rules, path) != "hidden" and os.path.lexists(path):
            rules[path] = "hidden"
    if len(rules) - before > MAX_PROTECTED:
        raise Refused(
            f"The workspace {workspace} has more than {MAX_PROTECTED:,} .env* files and .git folders to protect. "
            "Name a smaller one with --workspace DIR"
        )


def _granted_secrets(settings: Settings, workspace: str) -> Iterator[str]:
    """The `.env*` files that the grants outside the workspace cover."""
    for path in (*settings.grants.values("read"), *settings.grants.values("write")):
        if os.path.isdir(path) and not within(path, workspace):
            yield from scan(path).secrets
        elif os.path.isfile(path) and os.path.basename(path).startswith(".env"):
            yield path


def _installation() -> list[str]:
    """Where the host imports code from. A file put beside the package would be imported as readily as one in it."""
    places = (_PACKAGE, os.path.dirname(_PACKAGE), sysconfig.get_path("purelib"), sys.prefix, sys.base_prefix)
    return sorted(set(map(os.path.realpath, places)))


def _shared_cache(rules: Mapping[str, Access]) -> list[str]:
    """Other runs import their dependencies from it."""
    if "write" not in rules.values():
        return []
    cache = os.path.realpath(cache_folder())
    if access(rules, cache) == "write":
        os.makedirs(cache, exist_ok=True)  # or the run could make it
    return [cache]


def _links_to(path: str) -> Iterator[tuple[str, str]]:
    for step in (path, *parents(path)):
        if os.path.islink(step):
            folder = os.path.realpath(os.path.dirname(step))
            target = os.path.normpath(os.path.join(folder, os.readlink(step)))
            yield os.path.join(folder, os.path.basename(step)), target
            yield from _links_to(target)

"""The folders that a command needs in order to run the user's programs."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from openprogram.core.settings import Settings, home
from openprogram.sandbox.policy import CERTIFICATES, parents, within, writable_paths

# /etc is not opened whole, since it holds passwords and keys that root may read.
_CONFIGURATION = (
    "passwd",
    "group",
    "hosts",
    "nsswitch.conf",
    "*-release",
    "debian_version",
    "protocols",
    "services",
    "ld.so.conf*",
    "fonts",
    "terminfo",
    "python3*",
    "perl",
    "php",
    "R",
    "java*",
    "maven/m2.conf",
    "maven/logging",
    "texmf",
)
_BESIDE_BIN = ("bin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
_BESIDE_SHIMS = ("bin", "libexec", "versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d")


def readable_paths(settings: Settings) -> list[str]:
    """System configuration, each folder on PATH with its libraries, and the base of the workspace's virtualenv."""
    workspace = os.path.realpath(settings.workspace)
    untrusted = [workspace, *writable_paths(settings)]

    def trusted(path: str) -> bool:
        """A run must not widen its own view by planting a link or a pyvenv.cfg, so such paths open nothing."""
        steps = [os.path.realpath(step) for step in (path, *parents(path))]
        return not any(within(step, folder) for step in steps for folder in untrusted)

    folders = [os.path.normpath(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    paths = [path for folder in dict.fromkeys(folders) if trusted(folder) for path in _programs(folder)]
    virtualenvs = [os.path.dirname(folder) for folder in (*folders, *paths) if folder.endswith("/bin")]
    virtualenvs += [os.path.join(workspace, name) for name in os.listdir(workspace)]
    for virtualenv in dict.fromkeys(virtualenvs):
        base = _base_interpreter(virtualenv)
        if base and trusted(base):
            paths += _installed_with(base)
    paths += rustup_home().values()
    private = (os.path.realpath(Path.home()), str(home()))
    paths = [path for path in dict.fromkeys(paths) if os.path.exists(path) and trusted(path)]
    paths = [path for path in paths if not any(within(folder, os.path.realpath(path)) for folder in private)]
    configuration = [path for pattern in _CONFIGURATION for path in glob.glob(f"/etc/{pattern}")]
    return [*paths, *configuration, *CERTIFICATES]  # npm reads its certificates even when it needs no network


def rustup_home() -> dict[str, str]:
    """Rust's shims look for their toolchains under HOME, which is a scratch folder in a command."""
    folder = os.path.abspath(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")
    return {"RUSTUP_HOME": folder} if os.path.isdir(folder) else {}


def _programs(folder: str) -> Iterator[str]:
    """A folder on PATH, and what its links lead to: pipx, uv and Homebrew install programs that way."""
    yield from _installed_with(folder)
    if os.path.realpath(folder) in ("/usr/bin", "/usr/sbin"):
        return
    with suppress(OSError), os.scandir(folder) as entries:
        targets = {os.path.realpath(entry) for entry in entries if entry.is_symlink()}
        programs = {target for target in targets if os.path.isfile(target) and os.access(target, os.X_OK)}
        yield from (program for program in programs if not os.path.dirname(program).endswith("/bin"))
        for place in {os.path.dirname(program) for program in programs}:
            if place.endswith("/bin"):
                yield from _installed_with(place)


def _installed_with(folder: str) -> list[str]:
    """Never the whole parent: ~/.cargo has credentials beside its bin, and ~/.local has share."""
    prefix, name = os.path.split(folder)
    beside = {"bin": _BESIDE_BIN, "shims": _BESIDE_SHIMS}.get(name, ())
    return [folder, *(os.path.join(prefix, sibling) for sibling in beside)]


def _base_interpreter(virtualenv: str) -> str | None:
    """The folder that a virtualenv's Python comes from, if a Python is really installed there."""
    config = f"{virtualenv}/pyvenv.cfg"
    if os.path.isfile(config):
        with suppress(OSError), open(config, encoding="utf-8-sig", errors="replace") as file:
            for line in file.read(10_000).splitlines():
                key, _, value = (part.strip() for part in line.partition("="))
                if key == "home" and value.startswith("/") and "\0" not in value:
                    prefix = os.path.dirname(os.path.normpath(value))
                    if glob.glob(f"{glob.escape(prefix)}/lib/python[23]*/os.py"):
                        return os.path.join(prefix, "bin")
    return None

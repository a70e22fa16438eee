"""Choose and install approved third-party dependencies with uv: wheels only, so none of their code runs here."""

import hashlib
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from openprogram.core.settings import home
from openprogram.errors import Refused
from openprogram.packages.manifest import requirement

_TIMEOUT_SECONDS = 900


def resolve(requirements: Iterable[str], keep: Mapping[str, str]) -> dict[str, str]:
    """The version of each distribution that the requirements need. Those in `keep` stay as they are."""
    wanted = sorted({*requirements, *_pins(keep)})
    if not wanted:
        return {}
    lock = _cached("locks", wanted)
    if not lock.exists():
        from importlib.metadata import version

        with tempfile.TemporaryDirectory(dir=lock.parent) as scratch:
            # A worker has one Pydantic, and it is ours.
            Path(scratch, "constraints").write_text(f"pydantic=={version('pydantic')}")
            options = ["--no-header", "--no-annotate", "--constraints", "constraints"]
            Path(scratch, "lock").write_text(_uv(scratch, wanted, "compile", "-", *options))
            os.replace(Path(scratch, "lock"), lock)
    pins = (line.partition("==") for line in lock.read_text().split())
    return {name: version for name, _, version in pins if version}


def install(versions: Mapping[str, str]) -> Path:
    """The folder that holds exactly these versions. It appears whole or not at all."""
    pins = _pins(versions)
    folder = _cached("dependencies", pins)
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            options = ["--no-deps", "--compile-bytecode", "--link-mode", "copy", "--target", "site"]
            _uv(scratch, pins, "install", "--requirements", "-", *options)
            try:
                os.rename(Path(scratch, "site"), folder)
            except OSError:
                if not folder.exists():  # otherwise another run has just installed the same
                    raise
    return folder


def _pins(versions: Mapping[str, str]) -> list[str]:
    return sorted(requirement(f"{name}=={version}") for name, version in versions.items())


def _cached(kind: str, requirements: list[str]) -> Path:
    key = json.dumps([requirements, sys.implementation.cache_tag, sysconfig.get_platform()])
    folder = home() / "cache" / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder / hashlib.sha256(key.encode()).hexdigest()[:24]


def _uv(folder: str, requirements: list[str], *arguments: str) -> str:
    """Run in a folder of our own, so that no `uv.toml` in a workspace or package chooses the index."""
    from uv import find_uv_bin

    command = [find_uv_bin(), "pip", *arguments, "--only-binary", ":all:", "--python", sys.executable, "--color=never"]
    try:
        done = subprocess.run(
            command, input="\n".join(requirements), capture_output=True, text=True, cwd=folder, timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Refused(f"Installing {', '.join(requirements)} took over {_TIMEOUT_SECONDS} s. Try again.") from None
    if done.returncode:
        raise Refused(
            f"Cannot install {', '.join(requirements)}. Each dependency must have a wheel for this Python in the "
            f"package index. uv said:\n{done.stderr.strip()}"
        )
    return done.stdout

"""Choose and install approved third-party dependencies with uv: wheels only, so none of their code runs here."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from openprogram.core.settings import cache_folder, home
from openprogram.errors import Refused
from openprogram.packages import pip_index
from openprogram.packages.manifest import requirement

OUR_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_TIMEOUT_SECONDS = 900


class Unsatisfiable(Refused):
    """The index was reached, and has no wheels that meet the requirements."""


def resolve(requirements: Iterable[str], keep: Mapping[str, str]) -> dict[str, str]:
    """The version of each distribution that a worker needs for the requirements. Those in `keep` stay as they are."""
    from importlib.metadata import version

    wanted = sorted({*requirements, *_pins(keep)})
    ours = {"pydantic": version("pydantic")}  # a worker has one Pydantic
    return _locked(_key(wanted, OUR_PYTHON), wanted, OUR_PYTHON, ours, {}) if wanted else {}


def resolve_for_project(
    requirements: Iterable[str], python: str, installed: Mapping[str, str], preferred: Mapping[str, str]
) -> dict[str, str]:
    """The same for a project's Python, such as "3.9". The versions fit those `installed` in it."""
    wanted = sorted(set(requirements))
    key = _key([wanted, _pins(installed), _pins(preferred)], python)
    return _locked(key, wanted, python, installed, preferred)


def install(versions: Mapping[str, str], python: str = OUR_PYTHON) -> Path:
    """The folder that holds exactly these versions. It appears whole or not at all."""
    pins = _pins(versions)
    folder = _install_folder(_key(pins, python))
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            options = ["--no-deps", "--link-mode", "copy", "--target", "site"]
            if python == OUR_PYTHON:
                options.append("--compile-bytecode")
            _uv(scratch, pins, python, "install", "--requirements", "-", *options)
            try:
                os.rename(Path(scratch, "site"), folder)
            except OSError:
                if not folder.exists():  # otherwise another run has just installed the same
                    raise
    return folder


def _locked(
    key: str, wanted: list[str], python: str, constraints: Mapping[str, str], preferred: Mapping[str, str]
) -> dict[str, str]:
    """Each home chooses its versions once."""
    lock = home() / "cache" / "locks" / key
    if not lock.exists():
        lock.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=lock.parent) as scratch:
            Path(scratch, "constraints").write_text("\n".join(_pins(constraints)))
            Path(scratch, "lock").write_text("\n".join(_pins(preferred)))  # uv keeps what it can of its output file
            options = ["--no-header", "--no-annotate", "--constraints", "constraints", "--output-file", "lock"]
            _uv(scratch, wanted, python, "compile", "-", *options)
            os.replace(Path(scratch, "lock"), lock)
    pins = (line.partition("==") for line in lock.read_text().split())
    return {name: version for name, _, version in pins if version}


def _install_folder(key: str) -> Path:
    """In the user's cache, unless that cannot be written or the home has this install already."""
    own = home() / "cache" / "dependencies" / key
    if own.exists():
        return own
    shared = cache_folder().resolve() / "dependencies" / key
    with contextlib.suppress(OSError):
        shared.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if shared.exists() or os.access(shared.parent, os.W_OK):
            return shared
    own.parent.mkdir(parents=True, exist_ok=True)
    return own


def _pins(versions: Mapping[str, str]) -> list[str]:
    return sorted(requirement(f"{name}=={version}") for name, version in versions.items())


def _key(requirements: object, python: str) -> str:
    tag = f"{sys.implementation.name}-{python.replace('.', '')}"
    return hashlib.sha256(json.dumps([requirements, tag, sysconfig.get_platform()]).encode()).hexdigest()[:24]


def _uv(folder: str, requirements: list[str], python: str, *arguments: str) -> None:
    """Run in a folder of our own, so that no `uv.toml` in a workspace or package chooses the index.

    uv runs the interpreter that it is given, so it gets ours, and only the number of any other.
    """
    from uv import find_uv_bin

    command = [find_uv_bin(), "pip", *arguments, "--only-binary", ":all:", "--python", sys.executable, "--color=never"]
    if python != OUR_PYTHON:
        command += ["--python-version", python]
    variables, flags = pip_index.uv_settings()
    names = ", ".join(requirements)
    try:
        done = subprocess.run(
            [*command, *flags],
            env=variables | dict(os.environ),
            input="\n".join(requirements),
            capture_output=True,
            text=True,
            cwd=folder,
            timeout=_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise Refused(f"Installing {names} took over {_TIMEOUT_SECONDS} s. Try again.") from None
    if done.returncode:
        if "invalid peer certificate" in done.stderr:
            raise Refused(
                f"Cannot install {names}. The package index's certificate is not trusted. "
                "Set SSL_CERT_FILE to a PEM file with its authority's certificate"
            )
        kind = Unsatisfiable if "No solution found" in done.stderr else Refused
        raise kind(
            f"Cannot install {names}. Each dependency must have a wheel for Python {python} in the "
            f"package index. uv said:\n{done.stderr.strip()}"
        )

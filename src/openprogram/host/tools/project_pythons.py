"""The Pythons that a command may run, found without running any of them outside the sandbox."""

import contextlib
import glob
import os
import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.version import InvalidVersion, Version

from openprogram.core.disk import read_regular
from openprogram.core.settings import Settings
from openprogram.host.tools.commands import run_command

_PROBE = """python3 -I -c '
import glob, sys
print("version = %d.%d" % sys.version_info[:2])
for folder in sys.path:
    print(*glob.glob(glob.escape(folder) + "/*.dist-info"), sep="\\n")
'"""
_PROBE_SECONDS = 20
_MAX_CONFIG_BYTES = 100_000
_VERSION = re.compile(r"^version(?:_info)? *= *(3\.\d\d?)\b", re.MULTILINE | re.ASCII)
_DISTRIBUTION = re.compile(r"([a-z\d](?:[\w.]*[a-z\d])?)-([^-]+)\.dist-info", re.ASCII)


@dataclass(frozen=True)
class Python:
    """`version` is like "3.12". `installed` has the version of each of its distributions."""

    program: str
    version: str
    installed: dict[str, str]


def virtualenvs(workspace: str) -> list[Python]:
    """Those at the top of the workspace, with `.venv` first."""
    names = map(os.path.dirname, glob.glob("*/pyvenv.cfg", root_dir=workspace, include_hidden=True))
    found = []
    for name in sorted(names, key=lambda name: (name != ".venv", name)):
        folder = os.path.join(workspace, name)
        try:
            config = read_regular(f"{folder}/pyvenv.cfg", _MAX_CONFIG_BYTES).decode(errors="replace")
        except OSError:
            continue
        if version := _VERSION.search(config):
            distributions = glob.glob("lib/python*/site-packages/*.dist-info", root_dir=folder)
            found.append(Python(f"{folder}/bin/python", version[1], _installed(distributions)))
    return found


def on_path(settings: Settings, aborted: threading.Event) -> list[Python]:
    """`python3`, if there is one. It may be a shim that the workspace steers, so it is asked in a command."""
    output = run_command(_PROBE, _PROBE_SECONDS, settings.read_only(), aborted)["stdout"]
    version = _VERSION.search(output)
    return [Python("python3", version[1], _installed(output.splitlines()))] if version else []


def _installed(paths: Iterable[str]) -> dict[str, str]:
    """The first of a name counts, as it does in an import."""
    versions: dict[str, str] = {}
    for path in paths:
        if match := _DISTRIBUTION.fullmatch(os.path.basename(path).lower()):
            with contextlib.suppress(InvalidVersion):
                versions.setdefault(match[1], Version(match[2]).public)
    return versions

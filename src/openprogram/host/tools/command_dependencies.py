"""Run a command whose Python can import the run's granted dependencies, without changing that Python."""

import os
import re
import shlex
import threading
from pathlib import Path
from typing import Any

from openprogram import sandbox
from openprogram.errors import Refused
from openprogram.host.state.host_run import HostRun
from openprogram.host.tools import project_pythons
from openprogram.host.tools.commands import run_command
from openprogram.host.tools.project_pythons import Python
from openprogram.packages import Bundle, dependencies
from openprogram.packages.manifest import OUR_NAMES, requirement

# PYTHONPATH comes before the project's own libraries, and is the same for every version of Python.
# So it holds only this module, which adds the right folder last, and then imports the module that it hid.
_SITECUSTOMIZE = """\
import site, sys

folder = {folders!a}.get("%d.%d" % sys.version_info[:2])
if folder:
    site.addsitedir(folder)
sys.path[:] = [path for path in sys.path if path != {here!a}]
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = this
"""
_SHELL_TOKEN = re.compile(
    r"""<<.* | \#[^\n]* | [;&|(\n] | (?: '[^']*' | "(?:\\.|[^"\\])*" | \\. | [^\s;&|()<'"\\] )+""",
    re.VERBOSE | re.DOTALL,
)
_STARTS_A_COMMAND = (";", "&", "|", "(", "\n")
_BEFORE_A_PROGRAM = re.compile(r"\w+=.*|env|export|time|if|then|else|while|until|do|[{!]|\\\n", re.DOTALL)


class CommandDependencies:
    """Installs them for each version of Python, when the first command needs that."""

    def __init__(self, run: HostRun) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._on_path: list[Python] | None = None
        self._folders: dict[str, str | None] = {}

    def run_command(
        self, command: str, timeout: float, watcher: sandbox.Watcher | None = None, *, for_agent: bool
    ) -> dict[str, Any]:
        run = self._run
        pythons, folders = self._prepare()
        with sandbox.scratch_folder(run.settings) as hook:
            Path(hook, "sitecustomize.py").write_text(_SITECUSTOMIZE.format(folders=folders, here=hook))
            scripts = Path(hook, "bin")
            scripts.mkdir()
            if pythons and pythons[0].version in folders:
                _wrap_scripts(Path(folders[pythons[0].version], "bin"), scripts, pythons[0].program)
            passed = os.environ.get("PYTHONPATH") if "PYTHONPATH" in run.settings.env else None
            variables = {
                "PYTHONPATH": f"{hook}:{passed}" if passed else hook,
                "PATH": f"{scripts}:{os.environ.get('PATH', os.defpath)}",
            }
            readable = [hook, *folders.values()]
            command = keep_on_python_path(command, hook)
            return run_command(
                command,
                timeout,
                run.settings,
                run.latch.aborted,
                run.warn,
                watcher,
                variables,
                readable,
                for_agent=for_agent,
            )

    def _prepare(self) -> tuple[list[Python], dict[str, str]]:
        """The project's Pythons, its main one first, and the folder of dependencies for each version."""
        run = self._run
        with self._lock:
            if self._on_path is None:
                self._on_path = project_pythons.on_path(run.settings, run.latch.aborted)
            pythons = [*project_pythons.virtualenvs(run.settings.workspace), *self._on_path]
            for python in pythons:
                if python.version not in self._folders:
                    self._folders[python.version] = self._install(python)
            return pythons, {version: folder for version, folder in self._folders.items() if folder}

    def _install(self, python: Python) -> str | None:
        try:
            versions = self._resolve(python)
            return str(dependencies.install(versions, python.version)) if versions else None
        except Refused as refusal:
            self._run.warn(f"Commands that run {python.program} lack the granted dependencies. {refusal}")
            return None

    def _resolve(self, python: Python) -> dict[str, str]:
        run = self._run
        stored = run.journal.bundle(run.id)
        bundle = Bundle.from_bytes(stored) if stored else Bundle()
        granted = [requirement(name) for name in run.settings.grants.values("dep") if name not in OUR_NAMES]
        wanted = [*granted, *bundle.requirements]
        try:
            return dependencies.resolve_for_project(wanted, python.version, python.installed, bundle.versions)
        except dependencies.Unsatisfiable:
            versions = dependencies.resolve_for_project(wanted, python.version, {}, bundle.versions)
        own = [f"{name} {it}" for name, it in python.installed.items() if versions.get(name, it) != it]
        if own:
            run.warn(f"{python.program} keeps its own {', '.join(own)}, which the granted dependencies may not fit")
        return versions


def keep_on_python_path(command: str, folder: str) -> str:
    """Add the folder wherever the command sets PYTHONPATH. Quoted text, arguments and here-documents stay as is."""
    is_before_program = True

    def rewrite(token: re.Match[str]) -> str:
        nonlocal is_before_program
        word = token[0]
        if word in _STARTS_A_COMMAND:
            is_before_program = True
        elif not _BEFORE_A_PROGRAM.fullmatch(word):
            is_before_program = False
        elif is_before_program and word.startswith("PYTHONPATH="):
            value = word.removeprefix("PYTHONPATH=")
            return f"PYTHONPATH={shlex.quote(folder)}{':' if value else ''}{value}"
        return word

    return _SHELL_TOKEN.sub(rewrite, command)


def _wrap_scripts(installed: Path, scripts: Path, python: str) -> None:
    """uv made each console script for our Python, which lacks the project's libraries."""
    for script in installed.glob("*"):
        if script.is_file():
            with script.open("rb") as file:
                start = file.read(1000)
            is_python = start.startswith(b"#!") and re.search(rb"python|'''exec'", b"".join(start.splitlines()[:2]))
            words = [python, str(script)] if is_python else [str(script)]
            wrapper = scripts / script.name
            wrapper.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'))
            wrapper.chmod(0o755)

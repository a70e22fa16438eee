"""Packages made by hand, with plain Git."""

import os
import subprocess
import textwrap
from pathlib import Path


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Tester", "-c", "user.email=tester@localhost", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, files=None):
    write(folder, files or {})
    git(folder, "add", "-A")
    git(folder, "commit", "--quiet", "--allow-empty", "-m", "By hand")
    return git(folder, "rev-parse", "HEAD")


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            (folder / path).unlink(missing_ok=True)
        else:
            (folder / path).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())


def entry(name, body="return task", top="", parameters="task: str"):
    imports = "from openprogram.agentic_programming import agentic_function, llm"
    return f"{imports}\n{top}\n\n@agentic_function\ndef {name}({parameters}):\n    {body}\n"


def make_package(name, body="return task", *, top="", parameters="task: str", toml="", files=None, committed=True):
    """Returns its folder, in the test's home."""
    folder = Path(os.environ["OPENPROGRAM_HOME"], "workflows", name)
    layout = {
        "README.md": f"# {name}\n",
        "pyproject.toml": f'[project]\nname = "{name}"\nversion = "0.1.0"\n{toml}\n',
        "__init__.py": f"from .workflow import {name}\n",
        "workflow.py": entry(name, body, top, parameters),
    }
    write(folder, {**layout, **(files or {})})
    git(folder, "init", "--quiet")
    if committed:
        commit(folder)
    return folder

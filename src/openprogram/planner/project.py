"""How a software project in the workspace is run and tested, as far as its files tell."""

import glob
import os
import re

# A file at the top of the workspace, what it must contain, and the command that then runs the tests.
_TEST_COMMANDS = (
    ("Makefile", r"(?m)^test *:", "make test"),
    ("package.json", r'"test"\s*:', "npm test"),
    ("Cargo.toml", "", "cargo test"),
    ("go.mod", "", "go test ./..."),
    ("pom.xml", "", "mvn test"),
    ("gradlew", "", "./gradlew test"),
)
_PYTEST_SIGNS = ("pytest.ini", "conftest.py", "pyproject.toml", "setup.cfg", "tox.ini")
_LIBRARIES_SHOWN = 30


def describe_project(root: str, files: list[str]) -> list[str]:
    """Lines on the interpreter and the test command. None if the workspace is no project."""
    lines = []
    python = "python3"
    installed = []
    if virtualenv := _virtualenv(root):
        python = f"{virtualenv}/bin/python"
        found = glob.glob(f"{virtualenv}/lib/python*/site-packages/*.dist-info", root_dir=root)
        installed = sorted(os.path.basename(path).partition("-")[0].lower() for path in found)
        lines.append(_describe_interpreter(root, virtualenv, installed))
    commands = [command for name, sign, command in _TEST_COMMANDS if _has(root, files, name, sign)]
    tests = [path for path in files if re.search(r"(^|/)(test\w*|\w+_test)\.py$", path)]
    if tests:
        if virtualenv:
            has_pytest = "pytest" in installed
        else:
            has_pytest = any(_has(root, files, name, "pytest") for name in _PYTEST_SIGNS)
        if has_pytest:
            commands.insert(0, f"{python} -m pytest")
        else:
            folder = os.path.dirname(min(tests, key=len)) or "."
            commands.insert(0, f"{python} -m unittest discover -s {folder}")
    if commands:
        lines.append(f"Its tests probably run with: {', or '.join(commands)}")
    return lines


def _describe_interpreter(root: str, virtualenv: str, installed: list[str]) -> str:
    text = f"The project has its own interpreter: run {virtualenv}/bin/python, not python3."
    version = re.search(r"(?m)^version\w* *= *(\S+)", _start_of(root, f"{virtualenv}/pyvenv.cfg"))
    if version:
        text += f" It is Python {version[1]}."
    if installed:
        text += f" Installed in it: {', '.join(installed[:_LIBRARIES_SHOWN])}."
    return text


def _virtualenv(root: str) -> str:
    """Looked for on disk, since Git ignores it and so the listing has none."""
    found = glob.glob("*/pyvenv.cfg", root_dir=root, include_hidden=True)
    return min((os.path.dirname(path) for path in found), key=lambda name: (name != ".venv", name), default="")


def _has(root: str, files: list[str], name: str, sign: str) -> bool:
    return name in files and bool(re.search(sign, _start_of(root, name)))


def _start_of(root: str, name: str) -> str:
    path = os.path.join(root, name)
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(100_000)

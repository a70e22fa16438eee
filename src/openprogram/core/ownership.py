"""Whose code a file holds: the author's, or a library's.

A library is the standard one, ours, or an installed distribution that lists the file as its own. A distribution that
declares a tool is the author's application, so a tool is the same whether or not it has been installed.
"""

import contextlib
import functools
import os
import re
import sys
import sysconfig
from types import FunctionType, ModuleType
from typing import Any

from openprogram.core.failures import OWN_FOLDER

STANDARD = "the standard library"
OURS = "OpenProgram"

library_folders: set[str] = set()
"""Folders on the import path that hold only libraries, although no metadata in them says so."""

_applications: set[str] = set()
_STANDARD_FOLDERS = (sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED"))
_TOP_LEVEL_NAME = re.compile(r"^\w+", re.MULTILINE)


def adopt(library: str | None) -> None:
    """Take a distribution that makes tools of its own functions as the author's."""
    if library and library not in (STANDARD, OURS):
        _applications.add(library)


def is_authors(value: Any) -> bool:
    """Whether a function, a class or a module is the author's own."""
    library = library_behind(value)
    return library is None or library in _applications


def is_authors_file(file: str) -> bool:
    library = library_of(file)
    return library is None or library in _applications


def library_behind(value: Any) -> str | None:
    if isinstance(value, FunctionType):
        return library_of(value.__code__.co_filename)
    name = value.__name__ if isinstance(value, ModuleType) else str(getattr(value, "__module__", "builtins"))
    file = getattr(sys.modules.get(name), "__file__", None)
    if file:
        return library_of(file)
    return STANDARD if name.partition(".")[0] in sys.stdlib_module_names else None


@functools.lru_cache(maxsize=4096)
def library_of(file: str) -> str | None:
    """The name of the library that has this file, if one does."""
    if file.startswith(OWN_FOLDER):
        return OURS
    if file.startswith("<frozen "):
        return STANDARD
    folder = max(
        (entry for entry in sys.path if entry and file.startswith(os.path.join(entry, ""))), key=len, default=""
    )
    if folder in _STANDARD_FOLDERS:
        return STANDARD
    top_level = _TOP_LEVEL_NAME.match(file.removeprefix(os.path.join(folder, "")))
    if not folder or top_level is None:
        return None
    return top_level[0] if folder in library_folders else _installed_in(folder).get(top_level[0])


@functools.lru_cache(maxsize=64)
def _installed_in(folder: str) -> dict[str, str]:
    """The distribution of each top-level module. `importlib.metadata` gives this too, but far more slowly."""
    found: dict[str, str] = {}
    with contextlib.suppress(OSError):
        for entry in os.listdir(folder):
            if entry.endswith((".dist-info", ".egg-info")):
                found |= dict.fromkeys(_top_level_names(os.path.join(folder, entry)), entry)
    return found


def _top_level_names(metadata: str) -> set[str]:
    names = set()
    for listing in ("RECORD", "top_level.txt"):
        with contextlib.suppress(OSError), open(os.path.join(metadata, listing), errors="replace") as file:
            names |= set(_TOP_LEVEL_NAME.findall(file.read()))
    return names

"""Start a worker: a confined Python that can import only what a workflow may."""

import os
import re
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

from openprogram import sandbox
from openprogram.core.settings import Settings
from openprogram.formats import LIBRARIES, LIBRARY_PATH_VARIABLE
from openprogram.sandbox import Process
from openprogram.sandbox.keeping import PYTHON
from openprogram.sandbox.policy import granted_files

__all__ = ["Process", "start_worker"]

_IMPORTABLE = (
    "openprogram",
    "msgspec",
    "pydantic",
    # What Pydantic needs:
    "pydantic_core",
    "annotated_types",
    "typing_extensions",
    "typing_inspection",
    # For the file tools' patterns:
    "wcmatch",
    "bracex",
    "regex",
    # For the host that a package's tests run:
    "ahocorasick_rs",
)
_IMPORTABLE_IF_INSTALLED = ("sqlglot",)  # for the embedded model's Planner
_COMPILED_PARTS = re.compile(r"pillow\.libs$|\w+__mypyc\.")  # Pillow and chardet install these beside their packages


def start_worker(
    settings: Settings, argv: list[str], import_paths: list[Path], watcher: sandbox.Watcher | None = None
) -> Process:
    """Run `python -S -s -P *argv` in the workspace. `import_paths` are readable, and first on its import path."""
    scratch = sandbox.scratch_folder(settings)
    scope = Path(scratch.name, "lib")
    parsers = Path(scratch.name, "parsers")
    folders = [*map(os.path.realpath, import_paths), str(scope)]
    readable = [*_interpreter(), *folders, *_link_modules(scope), *_link_parsers(parsers)]
    readable += granted_files(settings)
    variables = {
        "PYTHONPATH": os.pathsep.join(_listable(folder, scope / f".{index}") for index, folder in enumerate(folders)),
        LIBRARY_PATH_VARIABLE: f"{parsers}{os.pathsep}{scope}",
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    return sandbox.start(settings, [PYTHON, "-S", "-s", "-P", *argv], variables, readable, scratch, watcher)


def _listable(folder: str, alias: Path) -> str:
    """PYTHONPATH cannot hold a name with a colon in it."""
    if os.pathsep not in folder:
        return folder
    alias.symlink_to(folder)
    return str(alias)


def _interpreter() -> list[str]:
    """Its parts, not its whole prefix, which may be ~/.local."""
    folders = (os.path.join(sys.base_prefix, name) for name in ("lib", "lib64", "ssl", "share/zoneinfo", "Python"))
    return [PYTHON, sysconfig.get_path("stdlib"), *folders]


def _link_parsers(folder: Path) -> list[str]:
    """They get a folder of their own, so a workflow's dependencies may be other versions of the same libraries."""
    folder.mkdir()
    places = [os.path.dirname(spec.origin) for spec in map(find_spec, LIBRARIES) if spec and spec.origin]
    for site in set(map(os.path.dirname, places)):
        places += [os.path.join(site, name) for name in os.listdir(site) if _COMPILED_PARTS.match(name)]
    links = {os.path.basename(place): os.path.realpath(place) for place in places}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    return [str(folder), *links.values()]


def _link_modules(scope: Path) -> list[str]:
    """Fill `scope` with links to the importable modules and their bytecode. Returns what the links lead to."""
    (scope / "__pycache__").mkdir(parents=True)
    links = {}
    for name in (*_IMPORTABLE, *filter(find_spec, _IMPORTABLE_IF_INSTALLED)):
        spec = find_spec(name)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"{name} is missing. Install OpenProgram again", name=name)
        if spec.submodule_search_locations:
            links[scope / name] = os.path.dirname(spec.origin)
        else:
            links[scope / f"{name}.py"] = spec.origin
            if spec.cached:
                links[scope / "__pycache__" / os.path.basename(spec.cached)] = spec.cached
    for link, target in links.items():
        link.symlink_to(os.path.realpath(target))
    return [os.path.realpath(target) for target in links.values()]

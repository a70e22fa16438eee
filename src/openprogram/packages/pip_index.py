"""Where pip is set to look for packages, as settings for uv, which reads none of pip's."""

import configparser
import contextlib
import os
import sys
import tomllib
from pathlib import Path

_UV_SOURCES = ("index", "default-index", "index-url", "extra-index-url", "find-links", "no-index")
_AS_VARIABLES = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
}


def uv_settings() -> tuple[dict[str, str], list[str]]:
    """Variables and flags, or none if uv has an index of its own. An address may hold a password, so it is no flag."""
    if _has_uv_index():
        return {}, []
    pip = _pip_settings()
    variables = {}
    for name, (variable, separator) in _AS_VARIABLES.items():
        words = [os.path.expanduser(word) for word in pip.get(name, "").split() if not _is_gone(word)]
        if words:
            variables[variable] = separator.join(words)
    if pip.get("cert") and "SSL_CERT_FILE" not in os.environ:
        variables["SSL_CERT_FILE"] = os.path.expanduser(pip["cert"])
    if "UV_EXTRA_INDEX_URL" in variables:  # an extra index wins, unless it has no version that fits
        variables["UV_INDEX_STRATEGY"] = "unsafe-first-match"
    has_no_index = configparser.RawConfigParser.BOOLEAN_STATES.get(pip.get("no-index", "").lower())
    return variables, ["--no-index"] if has_no_index else []


def _is_gone(place: str) -> bool:
    """pip only warns of a folder that is not there."""
    path = os.path.expanduser(place.removeprefix("file://"))
    return path.startswith("/") and "%" not in path and not os.path.exists(path)


def _has_uv_index() -> bool:
    if any(os.environ.get(_variable("UV", name)) for name in _UV_SOURCES):
        return True
    files = [Path(folder, "uv", "uv.toml") for folder in (*_system_folders(), "/etc", _user_folder())]
    for file in [Path(given)] if (given := os.environ.get("UV_CONFIG_FILE")) else files:
        with contextlib.suppress(OSError, ValueError):
            table = tomllib.loads(file.read_text())
            if not {*table, *table.get("pip", ())}.isdisjoint(_UV_SOURCES):
                return True
    return False


def _pip_settings() -> dict[str, str]:
    """Later files outrank earlier ones, `[install]` outranks `[global]`, and a variable outranks all."""
    given = os.environ.get("PIP_CONFIG_FILE", "")
    users = [Path.home() / ".pip/pip.conf", Path.home() / "Library/Application Support/pip/pip.conf"]
    users.append(Path(_user_folder(), "pip/pip.conf"))
    files = [*(Path(folder, "pip/pip.conf") for folder in _system_folders()), Path("/etc/pip.conf")]
    files += [
        *([] if os.path.exists(given) else users),
        Path(sys.prefix, "pip.conf"),
        *([Path(given)] if given else []),
    ]
    parser = configparser.RawConfigParser(strict=False)
    for file in [] if given == os.devnull else files:
        with contextlib.suppress(configparser.Error, UnicodeError):  # pip itself says what is wrong with it
            parser.read(file)
    sections = [parser[name] for name in ("global", "install") if parser.has_section(name)]
    settings = {name.replace("_", "-"): value for section in sections for name, value in section.items()}
    variables = {name: os.environ.get(_variable("PIP", name)) for name in (*_AS_VARIABLES, "cert", "no-index")}
    return settings | {name: value for name, value in variables.items() if value}


def _variable(program: str, name: str) -> str:
    return f"{program}_{name.upper().replace('-', '_')}"


def _user_folder() -> str:
    return os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")


def _system_folders() -> list[str]:
    return (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)

"""A run's settings: flags, then `OPENPROGRAM_*` variables, then `config.toml`."""

import difflib
import math
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from openprogram.core.grants import Grants
from openprogram.errors import Refused

_NUMBERS: dict[str, tuple[type[int] | type[float], float]] = {  # type and least value
    "concurrency": (int, 1),
    "sample": (int, 1),
    "max_calls": (int, 0),
    "max_tokens": (int, 0),
    "max_revisions": (int, 0),
    "max_cost": (float, 0),
    "timeout": (float, 0.001),
}
_SWITCHES = ("strict", "no_sandbox", "no_look")
_LISTS = ("allow", "env")
_WORDS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_OTHER_VARIABLES = "home sandbox context_tokens stall_timeout max_memory_mb max_processes max_threads"
_MACHINE_KEYS = ("mcp", "database_url", "temporal_address")  # in config.toml, but never stored with a run
_MODELS = "models"  # the same, and it has no variable


@dataclass(frozen=True)
class Settings:
    """What is stored with a run and kept on resume. `env` holds names, never values."""

    model: str | None = None
    planner_model: str | None = None
    judge_model: str | None = None
    second_judge: str | None = None
    workspace: str = "."
    allow: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    concurrency: int = 16
    strict: bool = False
    no_sandbox: bool = False
    no_look: bool | None = None
    max_calls: int = 1000
    max_tokens: int | None = None
    max_cost: float | None = None
    timeout: float | None = None
    max_revisions: int = 3
    sample: int | None = None

    @property
    def named_models(self) -> list[str]:
        """The models that the user chose, each once."""
        chosen = (self.model, self.planner_model, self.judge_model, self.second_judge)
        return list(dict.fromkeys(filter(None, chosen)))

    @classmethod
    def load(cls, given: Mapping[str, Any]) -> "Settings":
        """The settings of a new run. None in `given` means not given."""
        _reject_misspelt_variables()
        stored = {key: value for key, value in read_config().items() if key in _NAMES}
        variables = {name: os.environ.get(f"OPENPROGRAM_{name.upper()}") or None for name in _NAMES}
        values = {
            **_checked(stored, f"{{name}} in {home() / 'config.toml'}"),
            **_checked(variables, "OPENPROGRAM_{upper}"),
            **_checked(given, "--{flag}"),
        }
        return cls(**values)._resolved()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Settings":
        return cls(**{**stored, **{name: tuple(stored[name]) for name in _LISTS}})

    def to_json(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def changed(self, given: Mapping[str, Any]) -> "Settings":
        """The settings of a resume: new values replace old ones, and new permissions and variables join them."""
        values = _checked(given, "--{flag}")
        for path in (*self.grants.values("read"), *self.grants.values("write")):
            if os.path.realpath(path) != path:  # the run itself may have put a link there
                raise Refused(f"{path} was granted to this run, but now leads to {os.path.realpath(path)}. Undo that")
        for name in _LISTS:
            values[name] = tuple(dict.fromkeys((*getattr(self, name), *values.get(name, ()))))
        return replace(self, **values)._resolved()

    @property
    def grants(self) -> Grants:
        return Grants(self.allow)

    @property
    def may_change_files(self) -> bool:
        """Whether `diff` and `undo` have anything to track."""
        return self.no_sandbox or self.grants.may_write

    def read_only(self) -> "Settings":
        """For a command of the host's own, which sees what the run sees and may do nothing else."""
        paths = (*self.grants.values("read"), *self.grants.values("write"))
        return replace(self, allow=tuple(f"read={path}" for path in paths))

    def _resolved(self) -> "Settings":
        workspace = os.path.realpath(os.path.expanduser(self.workspace))
        return replace(self, workspace=workspace, allow=Grants.parse(self.allow).permissions)


_NAMES = [field.name for field in fields(Settings)]


def home() -> Path:
    """The folder of the journal, the packages and `config.toml`."""
    return Path(os.environ.get("OPENPROGRAM_HOME") or "~/.openprogram").expanduser().resolve()


def cache_folder() -> Path:
    """The user's cache, which every home shares."""
    from platformdirs import user_cache_path

    return user_cache_path("openprogram")


def read_config() -> dict[str, Any]:
    path = home() / "config.toml"
    try:
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}. Check OPENPROGRAM_HOME") from None
    except ValueError as error:
        raise Refused(f"{path} cannot be read as UTF-8 TOML: {error}") from None
    reject_unknown(config, [*_NAMES, *_MACHINE_KEYS, _MODELS], f" in {path}")
    return config


def machine_setting(name: str) -> Any:
    """A setting that belongs to this machine rather than to a run, or None."""
    return os.environ.get(f"OPENPROGRAM_{name.upper()}") or read_config().get(name)


def reject_unknown(names: Iterable[str], known: list[str], where: str = "") -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The settings are: {', '.join(known)}"
            raise Refused(f"{name!r}{where} is not a setting. {hint}")


def _reject_misspelt_variables() -> None:
    """Other programs may share the prefix, so only a name that is nearly one of ours counts as a mistake."""
    known = [name.upper() for name in (*_NAMES, *_MACHINE_KEYS, *_OTHER_VARIABLES.split())]
    for variable in os.environ:
        name = variable.removeprefix("OPENPROGRAM_")
        if name != variable and name not in known:
            alike = [other for other in known if abs(len(other) - len(name)) < 2]
            if close := difflib.get_close_matches(name.upper(), alike, n=1, cutoff=0.8):
                raise Refused(f"{variable} is not a setting. Did you mean OPENPROGRAM_{close[0]}?")


def _checked(values: Mapping[str, Any], label: str) -> dict[str, Any]:
    reject_unknown(values, _NAMES)
    checked = {}
    for name, value in values.items():
        if value is not None:
            try:
                checked[name] = _convert(name, value)
            except ValueError as error:
                source = label.format(name=name, upper=name.upper(), flag=name.replace("_", "-"))
                raise Refused(f"{source} must be {error}, not {value!r}") from None
    return checked


def _convert(name: str, value: Any) -> Any:
    """The value in the setting's type. A ValueError says what was expected."""
    if name in _NUMBERS:
        kind, least = _NUMBERS[name]
        try:
            number = kind(str(value))
        except ValueError:
            number = math.nan
        if not least <= number < math.inf:
            raise ValueError(f"{'a whole number' if kind is int else 'a number'} of at least {least}")
        return number
    if name in _SWITCHES:
        if str(value).lower() not in _WORDS:
            raise ValueError("true or false")
        return _WORDS[str(value).lower()]
    if name in _LISTS:
        items = value.split(",") if isinstance(value, str) else value
        if not isinstance(items, list | tuple | set | frozenset) or not all(isinstance(item, str) for item in items):
            raise ValueError("a list of strings")
        if name == "env" and not all(item.strip().isidentifier() for item in items):
            raise ValueError("names of environment variables, without values")
        return tuple(item.strip() for item in items)
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("text")
    return os.fspath(value)

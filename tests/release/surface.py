"""What programs and scripts may rely on, as lines of text.

After adding to it, list the additions with `python tests/release/surface.py`. That refuses to drop or narrow a line.
"""

import ast
import dataclasses
import importlib
import inspect
import sys
from pathlib import Path
from typing import get_args

from openprogram.cli import build_app
from openprogram.cli.output import EXIT_CODES
from openprogram.core import grants
from openprogram.core.settings import _MACHINE_KEYS, _NAMES, Settings
from openprogram.host.state.events import EventType
from openprogram.journal import ErrorInfo, Run, Target
from openprogram.journal.views import CallInfo
from openprogram.testing import ScriptedModel

LISTING = Path(__file__).with_name("public_surface.txt")
MODULES = (
    "",
    ".aio",
    ".saved",
    ".agentic_programming",
    ".agentic_programming.control_flow",
    ".tools",
    ".errors",
    ".testing",
)

_MADE_BY_US = ("Event", "Run", "Usage")  # people read these, and never construct them
_INTERNAL = {
    "CallInfo": {"trait"},
    "ErrorInfo": {"advice"},
    "Run": {"settings", "target", "worker", "replay", "follow_up", "proposal", "is_unchanged"},
    "Usage": {"since"},
    "ScriptedModel": {"check", "close", "complete", "info", "is_priced"},
}


def current() -> list[str]:
    return [*_python(), *_commands(), *_words()]


def listed() -> list[str]:
    return LISTING.read_text(encoding="utf-8").splitlines()


def broken(old: list[str], new: list[str]) -> list[str]:
    """The old lines that the new ones no longer honour."""
    signatures = dict(line.partition("(")[::2] for line in new)

    def is_kept(name: str, _: str, signature: str) -> bool:
        if name not in signatures or not (signature and signatures[name]):
            return name in signatures and not signature
        return _accepts_all_calls(_parameters(signature), _parameters(signatures[name]))

    return [line for line in old if not is_kept(*line.partition("("))]


def _parameters(signature: str) -> dict[str, tuple[int | None, bool, str | None]]:
    """For each parameter, its position, whether a call may name it, and its default."""
    spec = ast.parse(f"def f({signature}: pass").body[0].args
    positional = [*spec.posonlyargs, *spec.args]
    defaults = [*[None] * (len(positional) - len(spec.defaults)), *spec.defaults, *spec.kw_defaults]
    found = {}
    for index, (item, default) in enumerate(zip([*positional, *spec.kwonlyargs], defaults, strict=True)):
        is_named = index >= len(spec.posonlyargs)
        found[item.arg] = (index if index < len(positional) else None, is_named, default and ast.unparse(default))
    if spec.vararg:
        found["*"] = (len(positional), False, "()")
    if spec.kwarg:
        found["**"] = (None, False, "{}")
    return found


def _accepts_all_calls(old: dict, new: dict) -> bool:
    for name, (position, is_named, default) in old.items():
        if name not in new:
            return False
        now = new[name]
        if position not in (None, now[0]) or (is_named and not now[1]) or default not in (None, now[2]):
            return False
    return all(default is not None for name, (_, _, default) in new.items() if name not in old)


def _signature(parameters) -> str:
    return str(inspect.Signature([item.replace(annotation=item.empty) for item in parameters if item.name != "self"]))


def _signature_of(function) -> str:
    return _signature(inspect.signature(function).parameters.values())


def _python():
    for module in (importlib.import_module(f"openprogram{suffix}") for suffix in MODULES):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield from _class(value, path) if isinstance(value, type) else [path + _signature_of(value)]
    for kind, path in ((ErrorInfo, "openprogram.Run.error"), (CallInfo, "openprogram.Event.call")):
        names = [field.name for field in dataclasses.fields(kind)]
        yield from (f"{path}.{name}" for name in names if name not in _INTERNAL.get(kind.__name__, ()))


def _class(kind: type, path: str):
    own = [base for base in kind.__mro__ if base.__module__.startswith("openprogram")]
    has_constructor = any("__init__" in vars(base) or "_fields" in vars(base) for base in own)
    yield path + (_signature_of(kind) if has_constructor and kind.__name__ not in _MADE_BY_US else "")
    bases = [base.__name__ for base in kind.__mro__[1:-1]]
    yield from (f"{path} derives from {base}" for base in bases if not base.startswith("_"))
    members = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    if has_constructor and issubclass(kind, BaseException | ScriptedModel):
        members |= vars(kind([])).keys()
    for name in sorted(members - _INTERNAL.get(kind.__name__, set())):
        if not name.startswith("_") or name in ("__enter__", "__exit__"):
            member = getattr(kind, name, None)
            yield f"{path}.{name}" + (_signature_of(member) if inspect.isfunction(member) and name[0] != "_" else "")


def _commands():
    app = build_app()
    for name in sorted(name for name in app if not name.startswith("-")):
        arguments = app[name].assemble_argument_collection(default_parameter=app.default_parameter)
        by_position = inspect.signature(app[name].default_command).parameters.values()
        needed = [item for item in by_position if item.kind is not item.KEYWORD_ONLY or item.default is item.empty]
        yield f"command {name}{_signature(needed)}"
        for argument in (argument for argument in arguments if not argument.children):
            kinds = {argument.hint, *get_args(argument.hint)}
            value = "" if bool in kinds else " VALUE..." if argument.token_count()[1] else " VALUE"
            yield from (f"command {name} {flag}{value}" for flag in argument.names if flag.startswith("-"))


def _words():
    yield from (f"setting {name}" for name in (*_NAMES, *_MACHINE_KEYS))
    yield from (f"permission {name}" for name in (*grants._BARE, *(f"{name}=" for name in grants._VALUED)))
    yield from (f"status {status} exits with {code}" for status, code in EXIT_CODES.items())
    printed = Run("id", Target("task", "task"), Settings(), error=ErrorInfo("type", "message")).to_json()
    for key, value in printed.items():
        yield f"json {key}"
        yield from (f"json {key}.{inner}" for inner in (value if isinstance(value, dict) else ()))
    yield from (f"event {name}" for name in get_args(EventType))


if __name__ == "__main__":
    lines = current()
    if LISTING.exists() and (lost := broken(listed(), lines)):
        sys.exit("\n".join(["Nothing was written, since these would stop working:", *lost]))
    LISTING.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

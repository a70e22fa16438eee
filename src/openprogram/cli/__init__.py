"""The command line. A command parses, calls one function, and prints."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from cyclopts import App, CycloptsError, Group, Parameter

from openprogram.cli.output import print_refusal
from openprogram.errors import JournalError, OpenProgramError

_COMMANDS = {
    "Running": {
        "do": "planning:do",
        "amend": "planning:amend",
        "decline": "versions:decline",
        "ask": "planning:ask",
        "correct": "running:correct",
        "run": "running:run",
        "resume": "running:resume",
        "rerun": "running:rerun",
        "watch": "watch:watch",
    },
    "Runs": {
        "runs": "stored:runs",
        "show": "stored:show",
        "history": "versions:history",
        "revert": "versions:revert",
        "corrections": "versions:corrections",
        "cancel": "stored:cancel",
        "diff": "changes:diff",
        "undo": "changes:undo",
        "commit": "changes:commit",
        "export": "export:export",
        "prune": "versions:prune",
        "rm": "stored:rm",
    },
    "Packages": {
        "init": "packages:init",
        "check": "packages:check",
        "test": "packages:test",
        "publish": "packages:publish",
        "deps": "packages:deps",
        "search": "packages:search",
        "add": "packages:add",
        "update": "packages:update",
        "list": "packages:list_packages",
        "create": "packages:create",
        "save": "packages:save",
        "revise": "packages:revise",
    },
    "Services": {
        "ui": "ui:ui",
        "mcp": "mcp:mcp",
        "skill": "skill:skill",
        "cluster-worker": "cluster:cluster_worker",
        "cluster-trial": "cluster:cluster_trial",
        "eval": "evaluate:evaluate",
        "doctor": "doctor:doctor",
    },
}


def _version() -> str:
    from importlib.metadata import version

    return version("openprogram-workflows")


def build_app(*, described: bool = False) -> App:
    """Each command's module loads only when it is used, unless all are to be `described`."""
    app = App(
        name="openprogram",
        help="Describe a task. A model writes it as a short program, which runs confined with every call on record.",
        help_format="plaintext",
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    for title, commands in _COMMANDS.items():
        group = Group.create_ordered(title)
        for position, (name, path) in enumerate(commands.items()):
            target = f"openprogram.cli.{path}"
            app.command(resolve_name(target) if described else target, name=name, group=group, sort_key=position)
    return app


def program() -> int:
    """The command as a process of its own. It makes many small objects and few cycles, so it collects less often."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    return main()


def main(arguments: Sequence[str] | None = None) -> int:
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    try:
        app = build_app(described=not tokens or tokens[0] in ("-h", "--help"))
        code = app(tokens, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except CycloptsError as error:
        return print_refusal("Refused", f"{str(error).strip()} See: openprogram --help", "--json" in tokens)
    except OpenProgramError as error:
        kind = type(error).__name__ if isinstance(error, JournalError) else "Refused"
        return print_refusal(kind, str(error), "--json" in tokens)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `openprogram runs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return code or 0

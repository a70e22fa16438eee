"""The MCP server's tools that are no packages. No package's name has a hyphen."""

from typing import Any

import jsonschema
from mcp import types

from openprogram import packages as catalog
from openprogram.errors import Refused
from openprogram.journal import Run, open_journal
from openprogram.journal.items import batches, listed_items
from openprogram.journal.views import latest_code

GET_RUN = "get-run"
CANCEL_RUN = "cancel-run"
READ_RUN = "read-run"
RUN_DRAFT = "run-draft"
DRAFT_GUIDE = "draft-guide"
SEARCH_PACKAGES = "search-packages"

_ITEMS_AT_ONCE = 50
_MOST_PACKAGES = 20
_RUN = {"run": {"type": "string", "description": "The run's id."}}


def _tool(name: str, text: str, required: dict[str, Any], **optional: Any) -> types.Tool:
    fields = required | optional
    schema = {"type": "object", "properties": fields, "required": list(required), "additionalProperties": False}
    return types.Tool(name=name, description=text, input_schema=schema)


TOOLS = {
    tool.name: tool
    for tool in (
        _tool(GET_RUN, "Wait for a run that was still going when its tool returned, and get its result.", _RUN),
        _tool(CANCEL_RUN, "Stop a run that is still going.", _RUN),
        _tool(
            READ_RUN,
            "Read a run's status, result, cost, code and items, with the source of each extracted value.",
            _RUN,
            start={"type": "integer", "minimum": 0, "description": f"The first of the {_ITEMS_AT_ONCE} items to give."},
        ),
        _tool(
            RUN_DRAFT,
            "Run a short Python program that calls a model over the workspace's files, in a sandbox, with every call "
            f"stored. Read {DRAFT_GUIDE} first.",
            {"code": {"type": "string", "description": "Python that defines workflow()."}},
            arguments={"type": "object", "description": "Keywords for workflow()."},
            sample={"type": "integer", "minimum": 1, "description": "Try so many items, and estimate the rest's cost."},
            run={"type": "string", "description": "An earlier draft's run to go on with. Its calls are then free."},
        ),
        _tool(DRAFT_GUIDE, f"How to write the code for {RUN_DRAFT}, and which permissions it has.", {}),
        _tool(
            SEARCH_PACKAGES,
            "Find saved workflows by what they do, the best first. Each is a tool of this server.",
            {"words": {"type": "string", "pattern": r"\S", "description": "What it should do."}},
        ),
    )
}


def check_arguments(name: str, arguments: dict[str, Any]) -> None:
    try:
        jsonschema.validate(arguments, TOOLS[name].input_schema)
    except jsonschema.ValidationError as error:
        raise Refused(f"{name} cannot take these arguments: {error.message[:300]}") from None


def guide(permissions: tuple[str, ...]) -> str:
    from openprogram.planner.guide import draft_rules

    return (
        f"Call {RUN_DRAFT} with `sample` first. Then call it again with that `run` and no `sample`.\n"
        f"This server's permissions are: {', '.join(permissions) or 'none but reading the workspace'}. "
        f"Only the user can add one, when starting it.\n\n{draft_rules()}"
    )


def search(words: str) -> dict[str, Any]:
    found = [package for package in catalog.search(words) if not package.problem][:_MOST_PACKAGES]
    names = ("name", "description", "signature", "permissions")
    return {"packages": [{name: getattr(package, name) for name in names} for package in found]}


def read(run: Run, start: int) -> dict[str, Any]:
    with open_journal() as journal:
        items = list(listed_items(journal, run.id)) if batches(journal, run.id) else []
        code = latest_code(journal.attempts(run.id))
    return run.to_json() | {"code": code, "item_count": len(items), "items": items[start : start + _ITEMS_AT_ONCE]}

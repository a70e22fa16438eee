"""What the MCP server says to a client: its tools, their results, and a run's questions."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mcp import types

from openprogram import packages as catalog
from openprogram.core.advice import advice_of
from openprogram.core.text import printable
from openprogram.errors import OpenProgramError
from openprogram.host.state.advice import next_step
from openprogram.journal import Run
from openprogram.mcp_server.own_tools import GET_RUN, RUN_DRAFT, TOOLS
from openprogram.packages.signature import entry_schema


def tools() -> list[types.Tool]:
    with ThreadPoolExecutor(4) as pool:
        packages = [tool for tool in pool.map(_tool, catalog.list_packages()) if tool]
    return [*packages, *TOOLS.values()]


def _tool(package: catalog.Package) -> types.Tool | None:
    problem = package.problem
    if not problem:
        try:
            description, schema = _sendable([package.description or package.signature, entry_schema(package)])
            return types.Tool(name=package.name, description=description, input_schema=schema)
        except Exception as error:  # whatever one package's source provokes must not hide the others
            problem = f"Its parameters cannot be read: {type(error).__name__}: {error}"
    sys.stderr.write(printable(f"warning: {package.name} is not offered. {problem}") + "\n")
    return None


def result(run: Run) -> types.CallToolResult:
    if run.has_returned:
        text = run.result if isinstance(run.result, str) else json.dumps(run.result, ensure_ascii=False)
    else:
        text = _unfinished_text(run)
    return types.CallToolResult(
        content=[
            _text(text),
            *(_text(f"missing: {entry['message']}") for entry in run.missing),
            *(_text(f"warning: {warning}") for warning in run.warnings),
        ],
        structured_content=_sendable(run.to_json()),
        is_error=run.status != "completed",
    )


def _unfinished_text(run: Run) -> str:
    lines = [f"Run {run.id} {run.status}."]
    if run.error:
        lines.append(f"{run.error.type}: {run.error.message}")
    for entry in run.pending:
        if entry["kind"] == "sample":
            lines.append(f"sample: {json.dumps(entry, ensure_ascii=False)}")
            return "\n".join([*lines, f'For the rest, call {RUN_DRAFT} with run="{run.id}" and no sample.'])
        about = entry.get("question") or entry.get("call") or entry.get("message") or entry.get("path", "")
        lines.append(f"{entry['kind']}: {about}")
        if "earlier" in entry:
            lines.append(f"It may repeat this earlier call: {entry['earlier']}")
    if advice := next_step(run):
        lines.append(advice)
    return "\n".join(lines)


def still_running(run_id: str | None) -> types.CallToolResult:
    """It is marked as an error so that no program takes it for the run's result."""
    if run_id:
        text = f'Run {run_id} is still running. Nothing has failed. For its result, call {GET_RUN} with run="{run_id}".'
    else:
        text = "The run is waiting to start. Nothing has failed. For its result, repeat this very call."
    return types.CallToolResult(
        content=[_text(text)], structured_content={"run": run_id, "status": "running"}, is_error=True
    )


def cancelled(run: Run) -> types.CallToolResult:
    return types.CallToolResult(
        content=[_text(f"Run {run.id} is {run.status}.")], structured_content=_sendable(run.to_json())
    )


def information(value: str | dict[str, Any]) -> types.CallToolResult:
    if isinstance(value, str):
        return types.CallToolResult(content=[_text(value)])
    text = json.dumps(value, ensure_ascii=False)
    return types.CallToolResult(content=[_text(text)], structured_content=_sendable(value))


def refusal(error: OpenProgramError) -> types.CallToolResult:
    advice = advice_of(error)
    text = advice.cause or str(error)  # how to type a command is of no use to a client
    if advice.allow:
        text = f"{error} (a flag of `openprogram mcp`, which only the user can add)"
    return types.CallToolResult(content=[_text(text)], is_error=True)


def forms(run: Run) -> dict[str, types.ElicitRequestFormParams]:
    """One for each pending question, by its id."""
    if run.status != "paused":
        return {}
    found = {}
    for entry in _sendable(run.pending):
        if entry["kind"] == "question":
            answer = {"type": "string", "title": "Answer"}
            if entry["options"]:
                answer["enum"] = entry["options"]
            schema = {"type": "object", "properties": {"answer": answer}, "required": ["answer"]}
            found[str(entry["id"])] = types.ElicitRequestFormParams(message=entry["question"], requested_schema=schema)
    return found


def answer_in(reply: object) -> str | None:
    """None if the person declined."""
    if isinstance(reply, types.ElicitResult) and reply.action == "accept":
        answer = (reply.content or {}).get("answer")
        return None if answer is None else str(answer)
    return None


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=_sendable(text))


def _sendable(value: Any) -> Any:
    """A lone surrogate, as in the name of a file that is not UTF-8, would end the SDK's writer and the server."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))

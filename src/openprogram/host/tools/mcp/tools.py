"""The tools of the MCP servers that a run was granted, with a synchronous, thread-safe interface."""

import asyncio
import contextlib
import hashlib
import json
import logging
import re
import threading
from collections.abc import Coroutine
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from openprogram.core.extras import require_extra
from openprogram.core.protocol import ToolSpec
from openprogram.core.settings import machine_setting
from openprogram.errors import ToolError
from openprogram.host.tools.mcp.connection import Connection
from openprogram.host.tools.mcp.schemas import without_root_union

if TYPE_CHECKING:
    from mcp.types import CallToolResult

MAX_CHARACTERS = 4 << 20
MAX_INSTRUCTIONS = 8000

T = TypeVar("T")


@dataclass(frozen=True)
class _RemoteTool:
    server: Connection
    own_name: str
    spec: ToolSpec
    read_only: bool


class McpTools:
    """A model knows the tool TOOL of the server NAME as `NAME__TOOL`, whatever else is granted."""

    def __init__(self, names: list[str]) -> None:
        tables = machine_setting("mcp") if names else None
        self._servers = [Connection(name, tables or {}) for name in sorted(set(names))]
        if names:
            require_extra("mcp", "--allow mcp")
        self._tools: dict[str, _RemoteTool] | None = None
        self._listing = threading.Lock()
        self._starting = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(_for_models(tool) for tool in self._known().values())

    def effect(self, name: str) -> Literal["read", "once"]:
        return "read" if self._find(name).read_only else "once"

    def call(self, name: str, arguments: dict[str, Any], aborted: threading.Event) -> str:
        tool = self._find(name)
        result = self._run(tool.server.call(tool.own_name, arguments), aborted)
        text = _result_text(result)
        if len(text) > MAX_CHARACTERS:
            text = f"{text[:MAX_CHARACTERS]}\n[cut: {len(text) - MAX_CHARACTERS} more characters]"
        if result.is_error:
            raise ToolError(text or f"{name} failed and gave no reason")
        return text

    def close(self) -> None:
        with self._starting:
            loop = self._loop
            self._loop = None
            self._closed = True
        if loop:
            wait([asyncio.run_coroutine_threadsafe(self._disconnect(), loop)], 1.5)
            loop.call_soon_threadsafe(loop.stop)

    async def _disconnect(self) -> None:
        await asyncio.gather(*(server.close() for server in self._servers))

    def _find(self, name: str) -> _RemoteTool:
        if name not in self._known():
            raise ToolError(f"No granted MCP server has a tool called {name!r}")
        return self._known()[name]

    def _known(self) -> dict[str, _RemoteTool]:
        with self._listing:
            if self._tools is None:
                self._tools = self._run(self._list(), threading.Event()) if self._servers else {}
            return self._tools

    async def _list(self) -> dict[str, _RemoteTool]:
        known: dict[str, _RemoteTool] = {}
        listings = await asyncio.gather(*(server.tools() for server in self._servers))
        for server, tools in zip(self._servers, listings, strict=True):
            # Sorted, because the tools are part of a model request, which must be identical to be replayed.
            for tool in sorted(tools, key=lambda tool: tool.name):
                name = _public_name(server.name, tool.name)
                spec = ToolSpec(name, tool.description or "", {"type": "object", "properties": {}, **tool.input_schema})
                read_only = bool(tool.annotations and tool.annotations.read_only_hint)
                known[name] = _RemoteTool(server, tool.name, spec, read_only)
        return known

    def _run(self, work: Coroutine[Any, Any, T], aborted: threading.Event) -> T:
        with self._starting:
            if self._closed or aborted.is_set():
                work.close()
                raise ToolError("The MCP call was not made, because the run has stopped")
            if self._loop is None:
                # Otherwise the SDK prints a traceback for each stray line that a server writes.
                logging.getLogger("mcp").addHandler(logging.NullHandler())
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=[self._loop], name="openprogram-mcp", daemon=True).start()
            future = asyncio.run_coroutine_threadsafe(work, self._loop)
        while not (aborted.is_set() or self._closed or future.done()):
            wait([future], 0.05)
        future.cancel()
        try:
            return future.result()
        except CancelledError:
            raise ToolError("The MCP call was stopped") from None


def _for_models(tool: _RemoteTool) -> ToolSpec:
    parameters, rule = without_root_union(tool.spec.parameters)
    said = tool.server.instructions[:MAX_INSTRUCTIONS]
    instructions = f"The MCP server {tool.server.name} says this of its tools:\n{said}" if said else ""
    description = f"{tool.spec.description}\n{rule}" if rule else tool.spec.description
    return ToolSpec(tool.spec.name, description, parameters, instructions)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.closing(loop):
        loop.run_forever()


def _public_name(server: str, tool: str) -> str:
    """A name that every provider accepts. One that had to be changed, or could be another's, ends in a hash."""
    name = f"{server}__{tool}"
    if re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII) and "__" not in f"{server}_":
        return name
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
    return f"mcp_{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:51]}_{digest}"


def _result_text(result: "CallToolResult") -> str:
    parts = []
    for block in result.content:
        if block.type == "text":
            parts.append(block.text)
        elif block.type == "resource":
            parts.append(getattr(block.resource, "text", f"[binary resource {block.resource.uri}]"))
        elif block.type == "resource_link":
            parts.append(f"[resource {block.uri}]")
        else:
            parts.append(f"[{block.mime_type} content, which is not shown]")
    if result.structured_content is not None and not _repeats(result.structured_content, parts):
        parts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(parts)


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Whether the texts hold the same value. SDKs wrap a plain result, as in {"result": 5}."""
    values = list(map(_parsed, texts))
    if structured in values:
        return True
    is_wrapped = bool(texts) and isinstance(structured, dict) and len(structured) == 1
    return is_wrapped and next(iter(structured.values())) in (texts, values, *texts, *values)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text

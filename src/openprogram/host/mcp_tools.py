"""The tools of the MCP servers that a run was granted, behind a synchronous, thread-safe face."""

import asyncio
import contextlib
import hashlib
import json
import logging
import os
import re
import sys
import tempfile
import threading
from collections.abc import Coroutine, Mapping
from concurrent.futures import CancelledError, wait
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TextIO, TypeVar

from openprogram.core.extras import require_extra
from openprogram.core.protocol import ToolSpec
from openprogram.core.settings import home, machine_setting, reject_unknown
from openprogram.errors import Refused, ToolError

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult, Tool

CONNECT_SECONDS = 60.0
CALL_SECONDS = 600.0
MAX_CHARACTERS = 4 << 20

_GUARD = os.path.join(os.path.dirname(__file__), "_mcp_guard.py")
_SHAPES = {"command": str, "args": list, "env": dict, "cwd": str, "url": str, "headers": dict}
_SHAPE_WORDS = {str: "text", list: "a list of strings", dict: "a table of strings"}

T = TypeVar("T")


@dataclass(frozen=True)
class _Table:
    """An `[mcp.NAME]` table."""

    command: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)


class _Server:
    """One connection, made when first needed and again after it breaks. Used only on the event loop."""

    def __init__(self, name: str, table: _Table) -> None:
        self.name = name
        self._table = table
        self._ready: asyncio.Future[Client] | None = None
        self._holders: list[asyncio.Task[None]] = []

    async def tools(self) -> "list[Tool]":
        tools: list[Tool] = []
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                client = await self._client()
                page = await client.list_tools()
                while page.next_cursor:
                    tools += page.tools
                    page = await client.list_tools(cursor=page.next_cursor)
        except Exception as error:
            self._drop()
            raise self._failure("did not list its tools", error) from None
        return [*tools, *page.tools]

    async def call(self, tool: str, arguments: dict[str, Any]) -> "CallToolResult":
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED

        try:
            async with asyncio.timeout(CALL_SECONDS):
                return await (await self._client()).call_tool(tool, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and error.code == CONNECTION_CLOSED:
                self._drop()
            raise self._failure(f"could not run {tool}", error) from None

    async def close(self) -> None:
        self._drop()
        await asyncio.gather(*self._holders, return_exceptions=True)

    async def _client(self) -> "Client":
        if self._ready is None or self._holders[-1].done():
            self._ready = asyncio.get_running_loop().create_future()
            self._holders.append(asyncio.create_task(self._hold(self._ready)))
        return await asyncio.shield(self._ready)

    def _drop(self) -> None:
        if self._ready:
            self._ready.cancel()
            self._holders[-1].cancel()
        self._ready = None

    async def _hold(self, ready: "asyncio.Future[Client]") -> None:
        """The SDK wants one task both to open and to close a connection."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with contextlib.AsyncExitStack() as stack:
                    ready.set_result(await self._connect(stack, log))
                    await asyncio.Event().wait()
            except Exception as error:
                if not ready.done():
                    log.seek(max(0, log.seek(0, os.SEEK_END) - 500))
                    ready.set_exception(self._failure("could not be reached", error, log.read().strip()))

    async def _connect(self, stack: contextlib.AsyncExitStack, log: TextIO) -> "Client":
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        table = self._table
        if table.url:
            timeout = httpx2.Timeout(CALL_SECONDS, connect=10)
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=table.headers, timeout=timeout))
            transport = streamable_http_client(table.url, http_client=http, keep_open_on_network_error=True)
        else:
            # The SDK passes on HOME, PATH and four more harmless variables, so no provider's key.
            arguments = ["-I", "-S", _GUARD, os.path.expanduser(table.command), *table.args]
            folder = os.path.expanduser(table.cwd) or None
            parameters = StdioServerParameters(command=sys.executable, args=arguments, env=table.env, cwd=folder)
            transport = stdio_client(parameters, log)
        return await stack.enter_async_context(Client(transport))

    def _failure(self, what: str, error: BaseException, said: str = "") -> ToolError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ToolError):
            return error
        reason = "it took too long" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        reason += f". It said: {said}" if said else ""
        for secret in (self._table.url, *self._table.env.values(), *self._table.headers.values()):
            reason = reason.replace(secret, "...") if len(secret) >= 8 else reason
        return ToolError(f"The MCP server {self.name!r} ([mcp.{self.name}] in config.toml) {what}: {reason}")


@dataclass(frozen=True)
class _RemoteTool:
    server: _Server
    own_name: str
    spec: ToolSpec
    read_only: bool


class McpTools:
    """A model knows the tool TOOL of the server NAME as `NAME__TOOL`, whatever else is granted."""

    def __init__(self, names: list[str]) -> None:
        tables = machine_setting("mcp") if names else None
        self._servers = [_Server(name, _table(name, tables or {})) for name in sorted(set(names))]
        if names:
            require_extra("mcp", "--allow mcp")
        self._tools: dict[str, _RemoteTool] | None = None
        self._listing = threading.Lock()
        self._starting = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self._known().values())

    def effect(self, name: str) -> Literal["read", "write"]:
        return "read" if self._find(name).read_only else "write"

    def call(self, name: str, arguments: dict[str, Any], aborted: threading.Event) -> str:
        tool = self._find(name)
        result = self._run(tool.server.call(tool.own_name, arguments), aborted)
        text = _as_text(result)
        if len(text) > MAX_CHARACTERS:
            text = f"{text[:MAX_CHARACTERS]}\n[cut: {len(text) - MAX_CHARACTERS} more characters]"
        if result.is_error:
            raise ToolError(text or f"{name} failed and gave no reason")
        return text

    def close(self) -> None:
        with self._starting:
            loop, self._loop, self._closed = self._loop, None, True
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


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.closing(loop):
        loop.run_forever()


def _table(name: str, tables: object) -> _Table:
    path = home() / "config.toml"
    if not isinstance(tables, Mapping):
        raise Refused(f"`mcp` must be a set of [mcp.NAME] tables in {path}")
    if name not in tables:
        others = f" It has: {', '.join(tables)}" if tables else ""
        raise Refused(f"--allow mcp={name} needs an [mcp.{name}] table, with `command` or `url`, in {path}.{others}")
    table, where = tables[name], f"[mcp.{name}] in {path}"
    if not isinstance(table, Mapping):
        raise Refused(f"{where} must be a table")
    reject_unknown(table, list(_SHAPES), f" of {where}")
    for key, value in table.items():
        items = value.values() if isinstance(value, dict) else value
        if not isinstance(value, _SHAPES[key]) or not all(isinstance(item, str) for item in items):
            raise Refused(f"`{key}` of {where} must be {_SHAPE_WORDS[_SHAPES[key]]}")
    if bool(table.get("command")) == bool(table.get("url")):
        raise Refused(f"{where} needs either `command` or `url`")
    if "url" in table and not table["url"].startswith(("http://", "https://")):
        raise Refused(f"`url` of {where} must start with https:// or http://")
    return _Table(**table)


def _public_name(server: str, tool: str) -> str:
    """A name that every provider accepts. One that had to be changed, or could be another's, ends in a hash."""
    name = f"{server}__{tool}"
    if re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII) and "__" not in f"{server}_":
        return name
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]
    return f"mcp_{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:51]}_{digest}"


def _as_text(result: "CallToolResult") -> str:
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
    if not parts and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(parts)

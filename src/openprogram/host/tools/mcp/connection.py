"""The settings of one MCP server, and the connection to it."""

import asyncio
import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TextIO

from openprogram.core.network import proxy_for, setup_problem, trusted_certificates
from openprogram.core.settings import home, reject_unknown
from openprogram.errors import Refused, ToolError

if TYPE_CHECKING:
    from httpx2 import Response
    from mcp import Client
    from mcp.types import CallToolResult, Tool

CONNECT_SECONDS = 60.0
CALL_SECONDS = 600.0

_GUARD = os.path.join(os.path.dirname(__file__), "guard.py")
_SHAPES = {"command": str, "args": list, "env": dict, "cwd": str, "url": str, "headers": dict}
_SHAPE_WORDS = {str: "text", list: "a list of strings", dict: "a table of strings"}


@dataclass(frozen=True)
class _Table:
    """An `[mcp.NAME]` table."""

    command: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)


class Connection:
    """Connects when first needed, and again after the server ends or forgets us. Used only on the event loop."""

    def __init__(self, name: str, tables: object) -> None:
        self.name = name
        self.instructions = ""
        self._table = _table(name, tables)
        self._ready: asyncio.Future[Client] | None = None
        self._holders: list[asyncio.Task[None]] = []
        self._log_path = ""
        self._refusal = 0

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
        self.instructions = (client.instructions or "").strip()
        return [*tools, *page.tools]

    async def call(self, tool: str, arguments: dict[str, Any]) -> "CallToolResult":
        from mcp.shared.exceptions import SessionNotFoundError

        try:
            async with asyncio.timeout(CALL_SECONDS):
                try:
                    return await self._send(tool, arguments)
                except SessionNotFoundError:  # the server refused the call unseen, so even a write is safe to repeat
                    return await self._send(tool, arguments)
        except Exception as error:
            raise self._failure(f"could not run {tool}", error) from None

    async def close(self) -> None:
        self._drop()
        for holder in self._holders[:-1]:
            holder.cancel()
        await asyncio.gather(*self._holders, return_exceptions=True)

    async def _send(self, tool: str, arguments: dict[str, Any]) -> "CallToolResult":
        from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

        client = await self._client()
        ready = self._ready
        try:
            return await client.call_tool(tool, arguments)
        except (ConnectionClosedError, SessionNotFoundError):
            if self._ready is ready:
                self._ready = None  # the old one stays open, so that other calls on it get their own answers
            raise

    async def _client(self) -> "Client":
        has_ended = bool(self._log_path) and not os.path.exists(self._log_path)
        if self._ready is None or self._holders[-1].done() or has_ended:
            self._ready = asyncio.get_running_loop().create_future()
            self._log_path = ""
            self._holders.append(asyncio.create_task(self._hold(self._ready)))
        return await asyncio.shield(self._ready)

    def _drop(self) -> None:
        if self._ready:
            self._ready.cancel()
        if self._holders:
            self._holders[-1].cancel()
        self._ready = None

    async def _hold(self, ready: "asyncio.Future[Client]") -> None:
        """The SDK wants one task both to open and to close a connection."""
        descriptor, path = tempfile.mkstemp(prefix="openprogram-mcp-")
        with open(descriptor, "w+", errors="replace") as log:
            try:
                async with contextlib.AsyncExitStack() as stack:
                    ready.set_result(await self._connect(stack, log, path))
                    self._log_path = path if self._table.command else ""
                    await asyncio.Event().wait()
            except Exception as error:
                if not ready.done():
                    log.seek(max(0, log.seek(0, os.SEEK_END) - 500))
                    ready.set_exception(self._failure("could not be reached", error, log.read().strip()))
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)

    async def _connect(self, stack: contextlib.AsyncExitStack, log: TextIO, log_path: str) -> "Client":
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        table = self._table
        if table.url:
            timeout = httpx2.Timeout(CALL_SECONDS, connect=10)
            hooks = {"response": [self._inspect]}
            http = httpx2.AsyncClient(
                headers=table.headers,
                timeout=timeout,
                event_hooks=hooks,
                proxy=proxy_for(table.url),
                trust_env=False,
                verify=trusted_certificates(),
            )
            await stack.enter_async_context(http)
            transport = streamable_http_client(table.url, http_client=http, keep_open_on_network_error=True)
        else:
            # The SDK passes on HOME, PATH and four more harmless variables, so no provider's key.
            arguments = ["-I", "-S", _GUARD, log_path, *map(_with_home, [table.command, *table.args])]
            variables = {name: _with_home(value) for name, value in table.env.items()}
            folder = _with_home(table.cwd) or None
            parameters = StdioServerParameters(command=sys.executable, args=arguments, env=variables, cwd=folder)
            transport = stdio_client(parameters, log)
        # A tool that has run must not be reported as failed because its result strays from its schema.
        return await stack.enter_async_context(Client(transport, validate_tool_results=False))

    async def _inspect(self, response: "Response") -> None:
        """The SDK's errors do not give the HTTP status."""
        if response.request.method != "POST":
            return
        status = response.status_code
        has_session = "mcp-session-id" in response.request.headers
        if status == 400 and has_session and b"session" in (await response.aread()).lower():
            response.status_code = 404  # what the specification asks for; servers on the TypeScript examples send 400
        self._refusal = status if status >= 400 else 0

    def _failure(self, what: str, error: BaseException, said: str = "") -> ToolError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ToolError):
            return error
        reason = setup_problem(error) or str(error) or type(error).__name__
        if isinstance(error, TimeoutError):
            reason = "it took too long"
        if self._refusal in (401, 403):
            reason = f"HTTP {self._refusal}, not authorised. Give a valid token in `headers`; OAuth is not supported"
        elif self._refusal:
            reason += f" (HTTP {self._refusal})"
        if said:
            reason += f". It said: {said}"
        for secret in (self._table.url, *self._table.env.values(), *self._table.headers.values()):
            if len(secret) >= 8:
                reason = reason.replace(secret, "...")
        return ToolError(f"The MCP server {self.name!r} ([mcp.{self.name}] in config.toml) {what}: {reason}")


def _with_home(word: str) -> str:
    """Expand the ~ of `~/notes` or `--folder=~/notes`, since no shell does."""
    return re.sub(r"^(-[\w-]+=)?(~[\w.-]*)(?=/|$)", lambda found: (found[1] or "") + os.path.expanduser(found[2]), word)


def _table(name: str, tables: object) -> _Table:
    path = home() / "config.toml"
    if not isinstance(tables, Mapping):
        raise Refused(f"`mcp` must be a set of [mcp.NAME] tables in {path}")
    if name not in tables:
        others = f" It has: {', '.join(tables)}" if tables else ""
        raise Refused(f"--allow mcp={name} needs an [mcp.{name}] table, with `command` or `url`, in {path}.{others}")
    table = tables[name]
    where = f"[mcp.{name}] in {path}"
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

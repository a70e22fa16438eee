"""Packages as the tools of an MCP server. Each call is an ordinary confined, recorded run."""

import itertools
import json
import signal
import sys
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import version
from typing import Any

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from openprogram import cluster
from openprogram import packages as catalog
from openprogram.core.advice import advice_of
from openprogram.core.text import one_line, printable
from openprogram.errors import OpenProgramError, Refused
from openprogram.host.advice import next_step
from openprogram.host.drive import drive
from openprogram.host.events import Event
from openprogram.host.limits import Latch
from openprogram.host.prepare import prepare_target
from openprogram.journal import Run, open_journal
from openprogram.packages.signature import entry_schema, task_first

MAX_RUNS_AT_ONCE = 32

_REPORT_SECONDS = 0.1
_HEARTBEAT_SECONDS = 10


def serve(given: Mapping[str, Any], in_cluster: bool = False) -> None:
    """Answer on stdin and stdout until the client leaves. `given` is the settings of every run."""
    anyio.run(_serve, given, in_cluster)


async def _serve(given: Mapping[str, Any], in_cluster: bool) -> None:
    slots = anyio.CapacityLimiter(MAX_RUNS_AT_ONCE)  # the default one also reads stdin, and must not fill up
    under_way: set[Latch] = set()

    async def list_tools(context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=await anyio.to_thread.run_sync(_tools))

    async def call_tool(context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        progress = _Progress(context)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(progress.report)
            under_way.add(progress.latch)
            try:
                result = await anyio.to_thread.run_sync(_call, call, given, in_cluster, progress, limiter=slots)
            finally:
                under_way.remove(progress.latch)
            await progress.flush()
            if "progress_token" in (context.meta or {}):
                await anyio.sleep(_REPORT_SECONDS)  # the TypeScript SDK calls news that comes with the result an error
            tasks.cancel_scope.cancel()
        return result

    server: Server[Any] = Server(
        "openprogram", version=version("openprogram-workflows"), on_list_tools=list_tools, on_call_tool=call_tool
    )
    async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as watching:
        watching.start_soon(_end_on_signal, under_way)
        await server.run(incoming, outgoing, server.create_initialization_options())
        watching.cancel_scope.cancel()


async def _end_on_signal(under_way: set[Latch]) -> None:
    """Cancel the runs, then die of the signal. Unwinding would wait for the thread that is blocked on stdin."""
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        number = await anext(signals)
    signal.signal(number, signal.SIG_DFL)  # a second one does not wait
    while under_way:
        for latch in under_way:
            latch.cancel()
        await anyio.sleep(_REPORT_SECONDS)
    signal.raise_signal(number)


class _Progress:
    """A run's link to the request that started it: news goes out, and cancellation comes in."""

    def __init__(self, context: ServerRequestContext[Any]) -> None:
        self.latch = Latch()
        self._session = context.session
        self._news: deque[str] = deque(maxlen=20)
        self._steps = itertools.count(1)
        self._told_at = time.monotonic()

    def hear(self, event: Event) -> None:
        if event.type == "attempt":
            self._news.append(f"Run {event.run} has started")
        elif event.type in ("warning", "notice"):
            self._news.append(one_line(event.text, 300))
        elif event.call and event.call.kind not in ("model", "parallel"):
            state = "started" if event.type == "start" else event.call.state
            self._news.append(f"{one_line(event.call.name, 60)}: {state}")

    async def flush(self) -> None:
        while self._news:
            self._told_at = time.monotonic()
            await self._session.report_progress(next(self._steps), message=self._news.popleft())

    async def report(self) -> None:
        """Ends only by being cancelled, as it is when the client cancels the request or leaves."""
        try:
            while True:
                if time.monotonic() - self._told_at > _HEARTBEAT_SECONDS:  # clients give up on a silent tool
                    self._news.append("Still working")
                await self.flush()
                await anyio.sleep(_REPORT_SECONDS)
        finally:
            self.latch.cancel()


def _tools() -> list[types.Tool]:
    with ThreadPoolExecutor(4) as pool:
        return [tool for tool in pool.map(_tool, catalog.list_packages()) if tool]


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


def _call(
    call: types.CallToolRequestParams, given: Mapping[str, Any], in_cluster: bool, progress: _Progress
) -> types.CallToolResult:
    try:
        package = catalog.get_package(call.name)  # which also refuses a path, or a NAME@REV
        if package.problem:
            raise Refused(package.problem)
        args, arguments = task_first(package, call.arguments or {})
        prepare = partial(prepare_target, name=package.name, args=args, arguments=arguments, given=given)
        if in_cluster:
            with cluster.Cluster() as remote:
                return _result(remote.wait(remote.submit(prepare), progress.hear, progress.latch))
        with open_journal() as journal:
            return _result(drive(journal, prepare(journal), progress.hear, latch=progress.latch))
    except OpenProgramError as error:
        advice = advice_of(error)
        text = advice.cause or str(error)  # how to type a command is of no use to a client
        if advice.allow:
            text = f"{error} (a flag of `openprogram mcp`, which only the user can add)"
        return types.CallToolResult(content=[_text(text)], is_error=True)


def _result(run: Run) -> types.CallToolResult:
    if run.status == "completed":
        text = run.result if isinstance(run.result, str) else json.dumps(run.result, ensure_ascii=False)
    else:
        lines = [f"Run {run.id} {run.status}.", f"{run.error.type}: {run.error.message}" if run.error else ""]
        lines += [f"{entry['kind']}: {entry.get('question') or entry.get('call')}" for entry in run.pending]
        text = "\n".join(filter(None, [*lines, next_step(run)]))
    return types.CallToolResult(
        content=[_text(text), *(_text(f"warning: {warning}") for warning in run.warnings)],
        structured_content=_sendable(run.to_json()),
        is_error=run.status != "completed",
    )


def _text(text: str) -> types.TextContent:
    return types.TextContent(type="text", text=_sendable(text))


def _sendable(value: Any) -> Any:
    """A lone surrogate, as in the name of a file that is not UTF-8, would end the SDK's writer and the server."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))

"""Packages as the tools of an MCP server. Each call is an ordinary confined, recorded run."""

import contextlib
import itertools
import math
import signal
import time
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from openprogram.errors import OpenProgramError
from openprogram.host.runs import manage
from openprogram.journal import Run, open_journal
from openprogram.mcp_server import messages, own_tools
from openprogram.mcp_server.jobs import Jobs, ServedRun

_TICK_SECONDS = 0.05
_HEARTBEAT_SECONDS = 10
_AFTER_ANSWER_SECONDS = 5

Context = ServerRequestContext[Any]
Reply = types.CallToolResult | types.InputRequiredResult


def serve(given: Mapping[str, Any], in_cluster: bool, wait: float) -> None:
    """Answer on stdin and stdout until the client leaves. A call waits `wait` seconds for its run; 0 is no limit."""
    anyio.run(_serve, Jobs(given, in_cluster), wait or math.inf)


async def _serve(jobs: Jobs, wait: float) -> None:
    timed_out: set[str] = set()

    async def list_tools(context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=await anyio.to_thread.run_sync(messages.tools))

    async def call_tool(context: Context, call: types.CallToolRequestParams) -> Reply:
        request = _Request(context, call, jobs, wait)
        try:
            return await request.reply()
        except OpenProgramError as error:
            return messages.refusal(error)
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await anyio.sleep(4 * _TICK_SECONDS)  # the SDK cancels first, and then passes on the reason
            request.abandon(timed_out=str(context.request_id) in timed_out)
            raise

    async def note_timeout(context: Context, notice: types.CancelledNotificationParams) -> None:
        """The protocol has no code for this, but the official SDKs say so in these words."""
        if any(words in (notice.reason or "").lower() for words in ("timed out", "timeout")):
            timed_out.add(str(notice.request_id))

    server: Server[Any] = Server(
        "openprogram", version=version("openprogram-workflows"), on_list_tools=list_tools, on_call_tool=call_tool
    )
    server.add_notification_handler("notifications/cancelled", types.CancelledNotificationParams, note_timeout)
    async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as watching:
        watching.start_soon(_end_on_signal, jobs)
        await server.run(incoming, outgoing, server.create_initialization_options())
        await _stop(jobs)
        watching.cancel_scope.cancel()


async def _end_on_signal(jobs: Jobs) -> None:
    """Stop the runs, then die of the signal. Unwinding would wait for the thread that is blocked on stdin."""
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        number = await anext(signals)
    signal.signal(number, signal.SIG_DFL)  # a second one does not wait
    await _stop(jobs)
    signal.raise_signal(number)


async def _stop(jobs: Jobs) -> None:
    while jobs.stop_all():
        await anyio.sleep(_TICK_SECONDS)


class _Request:
    """One `tools/call`: it starts or joins a run, reports its progress, and puts its questions to the client."""

    def __init__(self, context: Context, call: types.CallToolRequestParams, jobs: Jobs, wait: float) -> None:
        self._context = context
        self._call = call
        self._jobs = jobs
        self._job: ServedRun | None = None
        self._deadline = time.monotonic() + wait
        self._steps = itertools.count(1)

    async def reply(self) -> Reply:
        call = self._call
        if call.request_state:  # the client is back with answers
            run = await self._stored(call.request_state)
            return await self._resume_with_answers(run, call.input_responses or {})
        arguments = call.arguments or {}
        if call.name in own_tools.TOOLS:
            own_tools.check_arguments(call.name, arguments)
        match call.name:
            case own_tools.GET_RUN:
                return await self._wait_for(arguments["run"])
            case own_tools.CANCEL_RUN:
                run = await self._stored(arguments["run"])
                if job := self._jobs.find(run.id):
                    job.call = None  # so the same call starts afresh
                return messages.cancelled(await anyio.to_thread.run_sync(_cancel, run.id))
            case own_tools.READ_RUN:
                run = await self._stored(arguments["run"])
                start = int(arguments.get("start", 0))
                return messages.information(await anyio.to_thread.run_sync(own_tools.read, run, start))
            case own_tools.SEARCH_PACKAGES:
                return messages.information(await anyio.to_thread.run_sync(own_tools.search, arguments["words"]))
            case own_tools.DRAFT_GUIDE:
                return messages.information(own_tools.guide(self._jobs.settings.allow))
        return await self._follow(self._jobs.call(call.name, arguments))

    async def _wait_for(self, run_id: str) -> Reply:
        run = await self._stored(run_id)
        if job := self._jobs.find(run_id):
            return await self._follow(job)
        while run.status == "running" and time.monotonic() < self._deadline:  # in another process
            await anyio.sleep(10 * _TICK_SECONDS)
            run = await self._stored(run_id)
        has_timed_out = run.status == "paused" and run.error is not None and run.error.type == "TimedOut"
        if run.status == "interrupted" or has_timed_out:
            return await self._follow(self._jobs.resume(run_id, {}, None))
        return messages.still_running(run_id) if run.status == "running" else await self._finish(run)

    def abandon(self, *, timed_out: bool) -> None:
        """The client no longer waits. Only a person's cancelling of the call that started a run ends it."""
        if job := self._job:
            job.unattended = timed_out or self._call.name == own_tools.GET_RUN
            if not job.unattended:
                job.latch.cancel()

    async def _stored(self, run_id: str) -> Run:
        return await anyio.to_thread.run_sync(self._jobs.stored, run_id)

    async def _follow(self, job: ServedRun) -> Reply:
        self._job = job
        job.unattended = False
        reported_at = time.monotonic()
        while True:
            is_done = job.outcome.done()
            if time.monotonic() - reported_at > _HEARTBEAT_SECONDS:  # clients give up on a silent tool
                job.progress.append("Still working")
            while job.progress:
                reported_at = time.monotonic()
                await self._context.session.report_progress(next(self._steps), message=job.progress.popleft())
            if is_done or time.monotonic() > self._deadline:
                break
            await anyio.sleep(_TICK_SECONDS)
        if "progress_token" in (self._context.meta or {}):
            await anyio.sleep(2 * _TICK_SECONDS)  # the TypeScript SDK calls news that comes with the result an error
        if not is_done:
            job.unattended = True
            return messages.still_running(job.run_id)
        self._jobs.forget(job)
        return await self._finish(job.outcome.result())

    async def _finish(self, run: Run) -> Reply:
        session = self._context.session
        forms = messages.forms(run)
        offered = session.client_capabilities.elicitation if session.client_capabilities else None
        if not forms or not offered or (offered.url is not None and offered.form is None):
            return messages.result(run)
        if not session.can_send_request:  # from protocol 2026-07-28 on, the client repeats the call with the answers
            requests: Any = {key: types.ElicitRequest(params=form) for key, form in forms.items()}
            return types.InputRequiredResult(input_requests=requests, request_state=run.id)
        replies = {}
        with contextlib.suppress(MCPError):
            for key, form in forms.items():
                replies[key] = await session.elicit_form(form.message, form.requested_schema, self._context.request_id)
        self._deadline = max(self._deadline, time.monotonic() + _AFTER_ANSWER_SECONDS)
        return await self._resume_with_answers(run, replies)

    async def _resume_with_answers(self, run: Run, replies: Mapping[str, object]) -> Reply:
        answers = {}
        for key, reply in replies.items():
            answer = messages.answer_in(reply)
            if answer is not None:
                answers[key] = answer
        if not answers:
            return messages.result(run)
        return await self._follow(self._jobs.resume(run.id, answers, (self._call.name, self._call.arguments or {})))


def _cancel(run_id: str) -> Run:
    with open_journal() as journal:
        return manage.cancel(journal, run_id)

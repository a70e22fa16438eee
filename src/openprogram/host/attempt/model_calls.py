"""Model requests: replayed, or sent within the run's concurrency and budgets."""

import contextlib
import json
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

from openprogram.agentic_programming.calls.reply_stream import ReplyStream
from openprogram.agentic_programming.calls.text_feed import listening
from openprogram.agentic_programming.context.waiter import check_cancelled, on_cancel, running_loop
from openprogram.core.advice import advised
from openprogram.core.failures import capture
from openprogram.core.protocol import Call, ModelRequest, Outcome, Place, Reply, Role, Ticket
from openprogram.core.wire import digest_with, dumps
from openprogram.errors import ModelError, ProviderUnavailable, Refused, Stop
from openprogram.host.attempt.open_call import OpenCall
from openprogram.host.attempt.recorder import Recorder
from openprogram.host.attempt.reserving import Reservations
from openprogram.host.state.host_run import HostRun
from openprogram.host.state.limits import Latch, spent_budget, start_thread
from openprogram.host.state.run_secrets import RequestMasker
from openprogram.journal import StoredCall
from openprogram.journal.views import CallInfo, call_info
from openprogram.models import Control, Provider
from openprogram.models.base import Bill

_MAX_ANSWERED = 1000


class ModelCalls:
    def __init__(self, run: HostRun, recorder: Recorder) -> None:
        self._run = run
        self._recorder = recorder
        self._reservations = Reservations(run)
        self.masker = RequestMasker()
        self._slots = threading.Semaphore(run.settings.concurrency)
        self._answered: OrderedDict[int | None, CallInfo] = OrderedDict()  # by parent: its latest reply in words

    def provider(self, model: str | None, role: Role) -> Provider:
        if model is None and self._run.default_model_refusal:
            raise Refused(self._run.default_model_refusal)
        try:
            return self._run.models.get(model, role)
        except Refused as error:
            raise ModelError(str(error)) from None

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        call, provider = self._call(place, request)
        return self._with_warnings(self._recorder.replay(call) or self._send(call, provider, request))

    def recorded(self, place: Place, request: ModelRequest) -> Ticket | None:
        ticket = self._recorder.replay(self._call(place, request)[0])
        return self._with_warnings(ticket) if ticket else None

    def _call(self, place: Place, request: ModelRequest) -> tuple[Call, Provider]:
        provider = self.provider(request.model, request.role)
        info = provider.info
        key = digest_with(replace(request, intent="") if request.intent else request, model=info.name + info.variant)
        call = Call("model", info.name, place, new_messages(request), key=key)
        if rejected := self._answered.pop(place.parent, None):  # an `llm` or `agent` asks again only if it must
            self._run.emit("reset", call=rejected)
        return call, provider

    def _with_warnings(self, ticket: Ticket) -> Ticket:
        if ticket.outcome and ticket.outcome.value:
            for warning in ticket.outcome.value.get("warnings", ()):
                self._run.warn(warning)
        return ticket

    def _send(self, call: Call, provider: Provider, request: ModelRequest) -> Ticket:
        request = self.masker.masked(request, self._run.settings)
        # Those that hold the slots may be waiting for this thread's event loop.
        may_wait = not running_loop()
        reserving = self._reservations.reserving(provider, request, may_wait=may_wait)
        with self._slots if may_wait else contextlib.nullcontext(), reserving:
            check_cancelled()
            node = self._reserve(call, provider)
            node.row.intent = request.intent or None
            outcome = Outcome(stopped=True)
            bills: list[Bill] = []
            try:
                reply = self._complete(provider, request, node.row, Control(on_discarded=bills.append))
                bills.append(Bill.of(reply))
                outcome = Outcome(json.loads(dumps(_usable(reply, call.name))))
            except Stop as stop:
                self._run.latch.set(stop)
                self._recorder.admit(call.place)
            except Exception as error:
                if self._run.latch.aborted.is_set():  # the abort may be what broke the request
                    self._recorder.admit(call.place)
                outcome = Outcome(failure=capture(error))
            finally:
                self._charge(node.row, provider, bills)
                self._recorder.close(node.row.id, outcome)
        return Ticket(node.row.id, outcome)

    def _complete(self, provider: Provider, request: ModelRequest, row: StoredCall, control: Control) -> Reply:
        run = self._run
        feed = listening.get()
        if not (run.listener or feed):
            return _wait_for_reply(provider, request, control, None, run.latch)
        call = call_info(row)
        stream = ReplyStream(partial(run.emit, call=call), feed)
        reply = _wait_for_reply(provider, request, control, stream, run.latch)
        if request.role == "work" and not reply.tool_calls:
            self._answered[row.parent] = call
            if len(self._answered) > _MAX_ANSWERED:
                self._answered.popitem(last=False)
        return reply

    def _reserve(self, call: Call, provider: Provider) -> OpenCall:
        run = self._run
        recorder = self._recorder
        recorder.admit(call.place, live=True)
        try:
            run.models.check(provider)
        except Refused as error:
            run.latch.set(ProviderUnavailable(str(error)))
        with recorder.lock:
            if spent := spent_budget(run.settings, run.budget_used):
                run.latch.set(spent)
            recorder.admit(call.place)
            run.claim.run.usage.model_requests += 1
            recorder.usage_changed = True
            node = recorder.open(call, store=True)
            node.row.variant = provider.info.variant or None  # an export needs it to work out the key again
            return node

    def _charge(self, row: StoredCall, provider: Provider, bills: list[Bill]) -> None:
        """A request pays for every whole reply that it got, whether or not it could use one."""
        if not bills:
            return
        costs = [bill.cost for bill in bills if bill.cost is not None]
        row.input_tokens = sum(bill.input_tokens for bill in bills)
        row.output_tokens = sum(bill.output_tokens for bill in bills)
        row.cost = sum(costs) if len(costs) == len(bills) else None
        with self._recorder.lock:
            usage = self._run.claim.run.usage
            usage.input_tokens += row.input_tokens
            usage.output_tokens += row.output_tokens
            usage.cost = None if usage.cost is None or row.cost is None else usage.cost + row.cost
            self._recorder.usage_changed = True
        self._reservations.note(provider, bills[-1])


def _wait_for_reply(
    provider: Provider, request: ModelRequest, control: Control, stream: ReplyStream | None, latch: Latch
) -> Reply:
    """Listeners are called on this thread, so that a slow one holds up no other request."""
    inbox: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    def wake(*_: object) -> None:
        inbox.put(None)

    def queued(handle: Callable[..., object]) -> Callable[..., None]:
        return lambda *text: inbox.put(partial(handle, *text))

    if stream:
        control = replace(
            control, on_text=queued(stream.add), on_notice=queued(stream.notice), on_reset=queued(stream.reset)
        )
    start = getattr(provider, "start", None)
    future: Future[Reply] = (
        start(request, control) if start else start_thread(lambda: provider.complete(request, control))
    )
    future.add_done_callback(wake)
    try:
        with latch.on_abort(wake), on_cancel(wake):
            while not (future.done() and inbox.empty()):
                if latch.aborted.is_set() and not future.done():
                    latch.check()
                if latch.stop is None:  # a task group cancels on a sibling's Stop, but this reply is being paid for
                    check_cancelled()
                if handle := inbox.get():
                    handle()
    finally:
        if not future.done():
            control.aborted.set()
            future.cancel()
    reply = future.result()
    if stream:
        stream.finish(reply.text)
    return reply


def _usable(reply: Reply, model: str) -> Reply:
    if reply.cut_off:
        error = ModelError(f"The reply of {model} was cut off at its output limit. Ask for less at a time")
        raise advised(error, is_cut_off=True)
    if not reply.text.strip() and not reply.tool_calls:
        raise ModelError(f"The reply of {model} was empty")
    return reply


def new_messages(request: ModelRequest) -> list[dict[str, Any]]:
    """The messages since the model last spoke. Earlier turns have the rest, so a history is stored once."""
    messages = request.messages
    start = len(messages)
    while start and messages[start - 1].role != "assistant":
        start -= 1
    has_history = start and messages[0].role == "system" and messages[-1].role == "user"  # no earlier turn is stored
    shown = (messages[0], *messages[start:]) if has_history else messages[start:]
    return [{"role": message.role, "text": message.text} for message in shown]

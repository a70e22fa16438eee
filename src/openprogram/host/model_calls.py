"""Model requests: replayed, or sent within the run's concurrency and budgets."""

import json
import threading
from dataclasses import replace
from functools import partial
from typing import Any

from openprogram.core.failures import capture
from openprogram.core.protocol import Call, ModelRequest, Outcome, Place, Reply, Role, Ticket
from openprogram.core.wire import digest, dumps
from openprogram.errors import ModelError, ProviderUnavailable, Refused, Stop
from openprogram.host.host_run import HostRun
from openprogram.host.limits import spent_budget
from openprogram.host.recorder import OpenCall, Recorder
from openprogram.journal import StoredCall
from openprogram.models import Control, Provider


class ModelCalls:
    def __init__(self, run: HostRun, recorder: Recorder) -> None:
        self._run = run
        self._recorder = recorder
        self._slots = threading.Semaphore(run.settings.concurrency)
        self._control = Control(run.latch.aborted, partial(run.emit, "text"), partial(run.emit, "notice"))

    def provider(self, model: str | None, role: Role) -> Provider:
        try:
            return self._run.models.get(model, role)
        except Refused as error:
            raise ModelError(str(error)) from None

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        provider = self.provider(request.model, request.role)
        name = provider.info.name
        call = Call("model", name, place, _news(request), key=digest(replace(request, model=name)))
        ticket = self._recorder.replay(call) or self._send(call, provider, request)
        if ticket.outcome and ticket.outcome.value:
            for warning in ticket.outcome.value.get("warnings", ()):
                self._run.warn(warning)
        return ticket

    def _send(self, call: Call, provider: Provider, request: ModelRequest) -> Ticket:
        with self._slots:
            node = self._reserve(call, provider)
            outcome = Outcome(stopped=True)
            try:
                reply = self._run.latch.wait_for(lambda: provider.complete(request, self._control))
                self._charge(node.row, reply)
                outcome = Outcome(json.loads(dumps(_whole(reply, call.name))))
            except Stop as stop:
                self._run.latch.set(stop)
                self._recorder.admit(call.place)
            except Exception as error:
                if self._run.latch.aborted.is_set():  # the abort may be what broke the request
                    self._recorder.admit(call.place)
                outcome = Outcome(failure=capture(error))
            finally:
                self._recorder.close(node.row.id, outcome)
        return Ticket(node.row.id, outcome)

    def _reserve(self, call: Call, provider: Provider) -> OpenCall:
        run, recorder = self._run, self._recorder
        recorder.admit(call.place, live=True)
        try:
            run.models.check(provider)
        except Refused as error:
            run.latch.set(ProviderUnavailable(str(error)))
        with recorder.lock:
            if spent := spent_budget(run.settings, run.claim.run.usage):
                run.latch.set(spent)
            recorder.admit(call.place)
            run.claim.run.usage.model_requests += 1
            recorder.usage_changed = True
            return recorder.open(call, store=True)

    def _charge(self, row: StoredCall, reply: Reply) -> None:
        row.input_tokens, row.output_tokens, row.cost = reply.input_tokens, reply.output_tokens, reply.cost
        with self._recorder.lock:
            usage = self._run.claim.run.usage
            usage.input_tokens += reply.input_tokens
            usage.output_tokens += reply.output_tokens
            usage.cost = None if usage.cost is None or reply.cost is None else usage.cost + reply.cost
            self._recorder.usage_changed = True


def _whole(reply: Reply, model: str) -> Reply:
    if reply.cut_off:
        raise ModelError(f"The reply of {model} was cut off at its output limit. Ask for less at a time")
    if not reply.text.strip() and not reply.tool_calls:
        raise ModelError(f"The reply of {model} was empty")
    return reply


def _news(request: ModelRequest) -> list[dict[str, Any]]:
    """The messages since the model last spoke. Earlier turns have the rest, so a history is stored once."""
    messages = request.messages
    start = next((index + 1 for index in reversed(range(len(messages))) if messages[index].role == "assistant"), 0)
    return [{"role": message.role, "text": message.text} for message in messages[start:]]

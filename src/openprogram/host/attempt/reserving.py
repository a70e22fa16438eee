"""Setting a request's cost aside before it is sent, so that requests under way cannot overshoot `--max-cost`."""

import contextlib
import threading
from collections.abc import Iterator

from openprogram.core.protocol import ModelRequest
from openprogram.core.wire import dumps
from openprogram.host.state.host_run import HostRun
from openprogram.host.state.limits import too_dear
from openprogram.models import Provider
from openprogram.models.base import Bill, cost_of

_BYTES_A_TOKEN = 4
_TOKENS_A_PICTURE = 1600
_FIRST_OUTPUT_TOKENS = 4096
_POLL_SECONDS = 0.1


class Reservations:
    """The input is estimated from its size. The output is taken to be as long as the longest so far.

    A service that reports its own cost may charge more than the list price, and is then expected to go on doing so.
    """

    def __init__(self, run: HostRun) -> None:
        self._run = run
        self._changed = threading.Condition()
        self._reserved: list[float] = []
        self._longest_output: int | None = None
        self._markups: dict[str, float] = {}  # by model

    @contextlib.contextmanager
    def reserving(self, provider: Provider, request: ModelRequest, *, may_wait: bool) -> Iterator[None]:
        """A request that fits only alone waits for the others. If its input alone is too dear, the run is stopped."""
        budget = self._run.settings.max_cost
        if budget is None:
            yield
            return
        tokens = _input_tokens(request)
        latch = self._run.latch
        with self._changed:
            while True:
                spent = self._run.budget_used.cost or 0.0
                output = _FIRST_OUTPUT_TOKENS if self._longest_output is None else self._longest_output
                markup = self._markups.get(provider.info.name, 1.0)
                cost = markup * cost_of(provider, tokens, min(output, request.max_tokens or output))
                if latch.stop or not (self._reserved and may_wait) or spent + sum(self._reserved) + cost <= budget:
                    break
                self._changed.wait(_POLL_SECONDS)
            least = cost_of(provider, tokens, 0) if self._longest_output is None else cost
            if least and spent < budget < spent + least:
                latch.set(too_dear(spent, least, budget))
            self._reserved.append(cost)
        try:
            yield
        finally:
            with self._changed:
                self._reserved.remove(cost)
                self._changed.notify_all()

    def note(self, provider: Provider, bill: Bill) -> None:
        if self._run.settings.max_cost is None:
            return
        self._longest_output = max(self._longest_output or 0, bill.output_tokens)
        listed = cost_of(provider, bill.input_tokens, bill.output_tokens)
        if listed and bill.cost:
            self._markups[provider.info.name] = max(1.0, bill.cost / listed)


def _input_tokens(request: ModelRequest) -> int:
    texts = [dumps([request.tools, request.schema])]
    for message in request.messages:
        texts += [message.text, *(call.arguments for call in message.tool_calls)]
    pictures = sum(len(message.images) for message in request.messages)
    return sum(len(text.encode(errors="replace")) for text in texts) // _BYTES_A_TOKEN + pictures * _TOKENS_A_PICTURE

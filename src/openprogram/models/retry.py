"""The one retry policy: when to try again, and when to give up."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from openprogram.errors import ProviderUnavailable
from openprogram.models.base import Control
from openprogram.models.faults import Fault

T = TypeVar("T")

BACKOFF = (0.5, 1.0, 2.0, 4.0, 8.0)
LIMIT_BACKOFF = (0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 15.0, 15.0, 15.0)  # outlasts a limit that is counted by the minute
MAX_STALLS = 3
MAX_RETRY_AFTER = 300
SPACING = 0.05  # seconds between the requests that a rate limit held back


@dataclass
class _Tries:
    """One request's tries. `answers` and `round` are the model's counts when it last saw progress."""

    answers: int
    round: int
    count: int = 0
    failures: int = 0
    stalls: int = 0
    limited: bool = False
    has_ended_in_error: bool = False


class Retries:
    """Retries for one model. A rate limit holds back all its requests, which then go out in order.

    A round is a wait after which the model refused again. Requests give up on a rate limit only after many rounds in
    which the model answered nothing.
    """

    def __init__(self, explain: Callable[[Fault], str]) -> None:
        self._explain = explain
        self._queue = asyncio.Lock()
        self._not_before = 0.0
        self._in_flight: dict[int, float] = {}  # when each open try began, oldest first
        self._answers = 0
        self._round = 0
        self._round_began = 0.0
        self._answered_in_round = 0

    async def run(self, try_once: Callable[[], Awaitable[T]], control: Control) -> T:
        """The first success. A fault that waiting cannot cure is raised as it is."""
        tries = _Tries(self._answers, self._round)
        while True:
            await self._wait_for_turn(tries.limited)
            began = time.monotonic()
            self._in_flight[id(tries)] = began
            try:
                result = await try_once()
                self._answers += 1
                self._answered_in_round = self._round
                return result
            except Fault as caught:
                control.on_reset()
                if caught.cause == "failed" and not tries.has_ended_in_error:
                    tries.has_ended_in_error = True  # a second time, it is taken for this request's own failure
                elif caught.cause not in ("transient", "busy", "limit", "stall"):
                    raise
                fault = caught
            finally:
                del self._in_flight[id(tries)]
            tries.count += 1
            tries.limited = fault.cause == "limit"
            problem = self._explain(fault)
            pause = self._after_limit(fault, tries, began) if tries.limited else self._after_failure(fault, tries)
            if pause is None:
                raise ProviderUnavailable(
                    f"{problem}. Gave up after {tries.count} tries: resume the run when it is back."
                )
            if pause > MAX_RETRY_AFTER:
                raise ProviderUnavailable(f"{problem}. It asks for a wait of {pause:.0f} s: resume the run after that.")
            control.on_notice(f"{problem}. Trying again in {pause:.1f} s.")
            if tries.limited:
                self._not_before = max(self._not_before, time.monotonic() + pause)
            else:
                await asyncio.sleep(pause)

    async def _wait_for_turn(self, was_limited: bool) -> None:
        async with self._queue:
            while True:
                left = self._not_before - time.monotonic()  # another request's limit may have moved it
                if left <= 0:
                    break
                await asyncio.sleep(left)
            if was_limited:
                self._not_before = time.monotonic() + SPACING

    def _after_limit(self, fault: Fault, tries: _Tries, began: float) -> float | None:
        is_working = next(iter(self._in_flight.values()), began) < began  # on a request that it took earlier
        if began >= self._round_began and not is_working:
            self._round += 1
            self._round_began = time.monotonic()
        idle_rounds = self._round - max(tries.round, self._answered_in_round)
        if idle_rounds > len(LIMIT_BACKOFF):
            return None
        if fault.retry_after is not None:
            return fault.retry_after
        return _jittered(LIMIT_BACKOFF[max(0, idle_rounds - 1)])

    def _after_failure(self, fault: Fault, tries: _Tries) -> float | None:
        if fault.cause == "busy" and tries.answers != self._answers:
            tries.answers = self._answers
            tries.failures = 0
        tries.failures += 1
        if fault.cause == "stall":
            tries.stalls += 1
        if tries.failures > len(BACKOFF) or tries.stalls == MAX_STALLS:
            return None
        return _jittered(BACKOFF[tries.failures - 1])


def _jittered(seconds: float) -> float:
    return seconds * random.uniform(0.85, 1)

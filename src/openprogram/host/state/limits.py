"""What stops a run: the latch that holds its `Stop`, and the budgets that set it."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from types import FrameType
from typing import NoReturn, TypeVar

from openprogram.core.advice import advised
from openprogram.core.settings import Settings
from openprogram.errors import BudgetSpent, Cancelled, JournalUnavailable, Stop, TimedOut
from openprogram.journal import Usage

T = TypeVar("T")


class Latch:
    """Keeps the run's first `Stop`. Calls under way may usually finish; `aborted` is set if they may not."""

    def __init__(self) -> None:
        self.stop: Stop | None = None
        self.aborted = threading.Event()
        self._wakers: set[Callable[[], object]] = set()

    def set(self, stop: Stop) -> None:
        # After an abort, abandoned work reports itself as cancelled. That must not replace the real cause.
        outranks = JournalUnavailable if self.aborted.is_set() else Cancelled | JournalUnavailable
        if self.stop is None or isinstance(stop, outranks):
            self.stop = stop
        if isinstance(stop, Cancelled | TimedOut | JournalUnavailable):
            self.aborted.set()
            for wake in self._wakers.copy():
                wake()

    def cancel(self) -> None:
        self.set(Cancelled("The run was cancelled"))

    def halt(self, stop: Stop) -> NoReturn:
        self.set(stop)
        self.check()
        raise stop

    def check(self) -> None:
        if self.stop is not None:
            raise type(self.stop)(*self.stop.args)

    @contextlib.contextmanager
    def on_abort(self, wake: Callable[[], object]) -> Iterator[None]:
        """Call `wake` if the run is aborted during the block. It may be called from a signal handler."""
        self._wakers.add(wake)
        try:
            yield
        finally:
            self._wakers.discard(wake)

    @contextlib.contextmanager
    def catching_ctrl_c(self) -> Iterator[None]:
        """Ctrl-C cancels the run even if the workflow catches KeyboardInterrupt."""

        def interrupt(number: int, frame: FrameType | None) -> None:
            self.cancel()
            raise KeyboardInterrupt

        on_main = threading.current_thread() is threading.main_thread()
        if not on_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def wait_while(self, is_busy: Callable[[], bool], seconds: float = math.inf) -> None:
        """An abort ends the wait too."""
        deadline = time.monotonic() + seconds
        while is_busy() and time.monotonic() < deadline:
            if self.aborted.wait(0.02):
                return

    def wait_for(self, work: Callable[[], T]) -> T:
        """Run `work` on a thread of its own, so that an abort need not wait for it."""
        future = start_thread(work)
        woken: SimpleQueue[object] = SimpleQueue()
        future.add_done_callback(woken.put)
        with self.on_abort(lambda: woken.put(None)):
            if not self.aborted.is_set():
                woken.get()
        if not future.done():
            self.check()
        return future.result()


def start_thread(work: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def spent_budget(settings: Settings, usage: Usage) -> BudgetSpent | None:
    """The reason why no further model request may be sent, if there is one."""
    tokens = usage.input_tokens + usage.output_tokens
    if usage.model_requests >= settings.max_calls:
        return _spent(f"The run has made its {settings.max_calls} model requests", "max_calls")
    if settings.max_tokens is not None and tokens >= settings.max_tokens:
        return _spent(f"The run has used {tokens} tokens of {settings.max_tokens}", "max_tokens")
    if settings.max_cost is not None:
        if usage.cost is None:
            return BudgetSpent("The run's cost is unknown, so --max-cost cannot be kept")
        if usage.cost >= settings.max_cost and (usage.cost or not usage.model_requests):
            return _spent(f"The run has spent ${usage.cost:.4g} of ${settings.max_cost:g}", "max_cost")
    return None


def too_dear(spent: float, cost: float, budget: float) -> BudgetSpent:
    return _spent(
        f"The run has spent ${spent:.4g} of ${budget:g}, and the next request would cost about ${cost:.2g}", "max_cost"
    )


def _spent(cause: str, budget: str) -> BudgetSpent:
    return advised(BudgetSpent(f"{cause} (--{budget.replace('_', '-')})"), budget=budget, cause=cause)

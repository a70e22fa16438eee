"""What stops a run: the latch that holds its `Stop`, and the budgets that set it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NoReturn, TypeVar

from openprogram.core.advice import advised
from openprogram.core.settings import Settings
from openprogram.errors import BudgetSpent, Cancelled, JournalUnavailable, Stop, TimedOut
from openprogram.journal import Usage

T = TypeVar("T")


class Latch:
    """Keeps the first `Stop`. After most, calls under way may finish; `aborted` is set when they may not."""

    def __init__(self) -> None:
        self.stop: Stop | None = None
        self.aborted = threading.Event()

    def set(self, stop: Stop) -> None:
        is_an_echo = self.aborted.is_set()  # work that was abandoned reports itself as cancelled
        if self.stop is None or isinstance(stop, JournalUnavailable if is_an_echo else Cancelled | JournalUnavailable):
            self.stop = stop
        if isinstance(stop, Cancelled | TimedOut | JournalUnavailable):
            self.aborted.set()

    def cancel(self) -> None:
        self.set(Cancelled("The run was cancelled"))

    def halt(self, stop: Stop) -> NoReturn:
        self.set(stop)
        self.check()
        raise stop

    def check(self) -> None:
        if self.stop is not None:
            raise type(self.stop)(*self.stop.args)

    def wait_for(self, work: Callable[[], T]) -> T:
        """Run `work` on a thread of its own, so that an abort need not wait for it."""
        future: Future[T] = Future()
        done = threading.Event()

        def run() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
            done.set()

        threading.Thread(target=run, daemon=True).start()
        while not done.wait(0.1):
            if self.aborted.is_set():
                self.check()
        return future.result()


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


def _spent(cause: str, budget: str) -> BudgetSpent:
    return advised(BudgetSpent(f"{cause} (--{budget.replace('_', '-')})"), budget=budget, cause=cause)

"""A cluster worker: it serves one Temporal workflow with one activity, until a signal tells it to stop."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from openprogram.cluster import temporal
from openprogram.cluster.hosting import Hosting
from openprogram.errors import Refused
from openprogram.journal.shared import SILENCE_SECONDS, SharedJournal

_ACTIVITY = "openprogram-host"
_BEAT = timedelta(seconds=1)
_NO_LIMIT = timedelta(days=365)
# Only a lost worker is retried, since a run that fails completes its activity. `hosting.MAX_TAKES` comes first.
_RETRIES = RetryPolicy(timedelta(seconds=0.5), backoff_coefficient=1, maximum_attempts=100)


@workflow.defn(name=temporal.WORKFLOW, sandboxed=False)
class RunWorkflow:
    @workflow.run
    async def run(self, run_id: str) -> None:
        is_over = await workflow.execute_activity(
            _ACTIVITY,
            run_id,
            start_to_close_timeout=_NO_LIMIT,
            heartbeat_timeout=timedelta(seconds=SILENCE_SECONDS),
            retry_policy=_RETRIES,
        )
        if not is_over:
            await workflow.sleep(SILENCE_SECONDS)  # this wait takes none of the worker's slots
            workflow.continue_as_new(run_id)


def serve(slots: int, log: Callable[[str], None]) -> None:
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s", datefmt="%H:%M:%S")
    with SharedJournal.open() as journal, contextlib.closing(Hosting(journal, log)) as hosting:
        journal.sweep()
        with ThreadPoolExecutor(slots) as threads:
            asyncio.run(_serve(hosting, temporal.task_queue(journal.identity), slots, threads, log))


async def _serve(
    hosting: Hosting, queue: str, slots: int, threads: ThreadPoolExecutor, log: Callable[[str], None]
) -> None:
    loop = asyncio.get_running_loop()
    draining = asyncio.Event()

    @activity.defn(name=_ACTIVITY)
    async def host(run_id: str) -> bool:
        work = loop.run_in_executor(threads, hosting.host_to_the_end, run_id)
        while not work.done():
            activity.heartbeat()
            with contextlib.suppress(asyncio.CancelledError):  # only the journal says when a host has lost its run
                await asyncio.wait([work], timeout=_BEAT.total_seconds())
        if error := work.exception():
            log(f"Run {run_id} could not be hosted: {error!r}")
            raise ApplicationError("See this worker's log")  # an error's own text stays out of Temporal
        return work.result()

    def drain() -> None:
        if draining.is_set():
            log("Stopping now. The runs move to other workers")
            os._exit(1)  # each sandbox ends with its host
        log("Draining: no new run is taken. Signal again to stop at once")
        hosting.draining.set()
        draining.set()

    worker = Worker(
        await temporal.connect(logs=True),
        task_queue=queue,
        workflows=[RunWorkflow],
        activities=[host],
        max_concurrent_activities=slots,
        # Keep few polls open: a frozen worker's polls still receive tasks, and each must then time out.
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        max_cached_workflows=0,
        disable_eager_activity_execution=True,
        max_heartbeat_throttle_interval=_BEAT,
        graceful_shutdown_timeout=_NO_LIMIT,
    )
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, drain)
    try:
        async with worker:
            runs = "run" if slots == 1 else "runs"
            log(f"Cluster worker {hosting.name} is ready, for {slots} {runs} at once")
            await draining.wait()
    except RuntimeError as error:  # an outage is retried, so this is a refusal
        raise Refused(f"Temporal no longer serves this worker: {error}. Check its namespace and key") from None

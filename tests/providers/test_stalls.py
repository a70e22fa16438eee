"""Waiting behind our own requests is no stall. The clock here is not real."""

import asyncio
import selectors

from openprogram.models.faults import Fault
from openprogram.models.stalls import stall_timeout

TIMEOUT = 600


class Clock(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


def outcomes(*requests):
    """Run them together on a loop whose waits take no time."""

    async def together():
        return await asyncio.gather(*requests)

    clock = Clock()
    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    try:
        return loop.run_until_complete(together())
    finally:
        loop.close()


async def request(*, leaves=0, ends, begins=None, host="here"):
    """Gives "ok", or the time at which it was taken to have stalled."""
    loop = asyncio.get_running_loop()
    await asyncio.sleep(leaves)
    try:
        async with stall_timeout(host, TIMEOUT) as deadline:
            if begins is not None:
                await asyncio.sleep(begins - loop.time())
                deadline.note_progress()
                deadline.move_to(begins + TIMEOUT)
            await asyncio.sleep(ends - loop.time())
    except Fault:
        return round(loop.time())
    return "ok"


def test_a_queue_that_moves_is_no_stall_in_whichever_order_it_is_served():
    for turns in (range(1, 17), range(16, 0, -1)):
        assert outcomes(*(request(leaves=n, ends=500 * turn) for n, turn in enumerate(turns))) == ["ok"] * 16


def test_a_silent_server_stalls_all_its_requests_in_one_timeout():
    assert outcomes(*(request(leaves=n, ends=10**6) for n in range(3))) == [600, 601, 602]


def test_a_busy_batch_does_not_hide_a_lost_request():
    batch = [request(leaves=100 * n, ends=100 * n + 50) for n in range(100)]
    assert outcomes(request(ends=10**6), *batch) == [1250, *["ok"] * 100]


def test_a_reply_that_has_begun_is_in_no_queue():
    assert outcomes(request(begins=10, ends=10**6), request(ends=500)) == [610, "ok"]


def test_another_server_s_progress_does_not_count():
    assert outcomes(request(ends=900), request(ends=500, host="there")) == [600, "ok"]

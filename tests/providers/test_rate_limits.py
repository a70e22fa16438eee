"""A rate limit slows a run down, and fails it only when nothing gets through."""

import threading
import time

import pytest
from support.provider import Answer, Error

from openprogram.core.protocol import Message, ModelRequest
from openprogram.models import Control, http, open_provider
from openprogram.models.faults import fault_from


def ask_at_once(count):
    provider = open_provider("openai:mock")
    futures = [provider.start(ModelRequest((Message("user", str(n)),)), Control()) for n in range(count)]
    return [future.result().text for future in futures]


@pytest.mark.parametrize("retry_after", [0.02, None])
def test_a_steady_limit_fails_no_request(serve, retry_after):
    lock, arrivals = threading.Lock(), []

    def every_fifth(request):
        with lock:
            arrivals.append(request)
            return Error(429, retry_after=retry_after) if len(arrivals) % 5 else request.prompt

    serve(every_fifth)
    assert ask_at_once(30) == [str(n) for n in range(30)]


def test_a_server_that_is_busy_with_our_own_long_request_is_waited_for(serve):
    busy_until = []

    def one_at_a_time(request):
        if not busy_until:
            busy_until.append(time.monotonic() + 0.5)
            return Answer("slow", delay=0.5)
        return Error(429, retry_after=0.005) if time.monotonic() < busy_until[0] else "next"

    mock = serve(one_at_a_time)
    assert sorted(ask_at_once(2)) == ["next", "slow"]
    assert len(mock.requests) > 12


@pytest.mark.parametrize(
    ("said", "seconds"),
    [
        ({"message": "Too many requests. Please retry in 19.5s."}, 19.5),
        ({"message": "Rate limit reached. Please try again in 1m30.5s. Need more tokens?"}, 90.5),
        ({"message": "Please try again in 20ms."}, 0.02),
        ({"message": "Rate limit is exceeded. Please retry after 7 seconds."}, 7),
        ({"message": "Please wait 2 minutes before retrying."}, 120),
        ({"message": "Try again in 1 minute 5 seconds"}, 65),
        ({"message": "Quota exceeded", "details": [{"retryDelay": "21s"}]}, 21),
        ({"message": "Slow down", "retry_after": 3}, 3),
        ({"message": "Slow down", "retry_after": 1.5, "limit": 60}, 1.5),
        ({"message": "Slow down", "retry_after_ms": 250}, 0.25),
        ({"message": "Limit: 30 requests in 60s. Try again later."}, None),
        ({"message": "Retry 3 times at most."}, None),
        ({"message": "Rate limit. Please try again after 2027-01-05 10:00:00."}, None),
        ({"message": "Slow down", "reset": 1798367823000}, None),
    ],
)
def test_a_wait_that_is_named_in_the_body_counts(said, seconds):
    fault = fault_from(429, {"error": said}, {})
    assert (fault.cause, fault.retry_after) == ("limit", seconds and pytest.approx(seconds))


def test_a_connection_is_reused_and_closed_once_it_is_idle(serve, complete, monkeypatch):
    mock = serve(["a", "b", "c"])
    complete("openai:mock")
    complete("openai:mock")
    assert mock.requests[0].connection is mock.requests[1].connection
    monkeypatch.setattr(http, "_IDLE_SECONDS", 0.01)
    complete("openai:mock")
    wait_until_closed(mock.requests[2].connection)


def wait_until_closed(connection):
    """The mock closes its end when it reads ours."""
    deadline = time.monotonic() + 30
    while connection.fileno() != -1:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_cancelling_a_request_closes_its_connection(serve):
    mock = serve([Answer("half of it", stall=3600)])
    begun = threading.Event()
    request = ModelRequest((Message("user", "Hi"),))
    future = open_provider("openai:mock").start(request, Control(on_text=lambda text: begun.set()))
    assert begun.wait(30)
    future.cancel()
    connection = mock.requests[0].connection
    connection.settimeout(30)
    assert connection.recv(1) == b""

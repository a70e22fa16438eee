import contextlib
import signal
import threading

import pytest
from support.commands import wait_until
from support.provider import Error, MockProvider
from support.resuming import Resumable

from openprogram import llm, parallel
from openprogram.errors import BudgetSpent, Cancelled, TimedOut
from openprogram.host.state.limits import Latch
from openprogram.testing import ScriptedModel

STUBBORN = """
    import subprocess, sys
    def workflow():
        llm("first")
        subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"])
        print("spinning")
        while True:
            try:
                while True: pass
            except BaseException:
                pass
"""


def test_200_branches_never_overshoot_the_call_budget_and_lose_no_answer(workspace):
    run = Resumable()

    def body():
        return parallel([lambda number=number: llm(f"q{number}") for number in range(200)])

    run.cut_short(body, max_calls=50)
    assert (len(run.prompts), run.last.status) == (50, "paused")
    assert run(body, max_calls=200) == [f"q{number} 1" for number in range(200)]


def test_concurrency_bounds_the_requests_in_flight(workspace):
    run, barrier, flying, peaks = Resumable(), threading.Barrier(3, timeout=60), [], []

    def reply(prompt):
        flying.append(prompt)
        barrier.wait()
        peaks.append(len(flying))
        barrier.wait()
        flying.pop()
        return "ok"

    run.model = ScriptedModel(reply)
    run(lambda: parallel([lambda: llm("q")] * 30), concurrency=3)
    assert max(peaks) == 3


def test_swallowed_stop_is_raised_again_when_the_runtime_ends(workspace):
    def body():
        for _ in range(3):
            with contextlib.suppress(BaseException):
                llm("q")

    run = Resumable(max_calls=1)
    with pytest.raises(BudgetSpent):
        run(body)
    assert run.prompts == ["q"]


@pytest.mark.parametrize("budget", [["--max-calls", 2], ["--max-tokens", 1]])
def test_workflow_that_catches_everything_is_paused_all_the_same(cli, budget):
    code = """
        def workflow():
            while True:
                try:
                    llm("again")
                except BaseException:
                    pass
    """
    with MockProvider(lambda _: "ok") as mock:
        paused = cli("run", cli.draft(code), *budget, env=mock.env)
    assert (paused.returncode, len(mock.requests)) == (3, budget[1])
    assert budget[0] in paused.stderr.splitlines()[-1]


def test_outage_is_neither_a_verdict_nor_a_success_and_can_be_resumed(cli):
    code = """
        def workflow():
            try:
                return conditional("Is it fine?", "text", lambda: "yes", lambda: "no")
            except BaseException:
                return "swallowed"
    """
    with MockProvider([Error(401), "YES"]) as mock:
        failed = cli("run", cli.draft(code), "--id", "r", "--json", env=mock.env).json
        assert (failed["status"], failed["result"], failed["error"]["type"]) == ("failed", None, "ProviderUnavailable")
        assert cli("resume", "r", env=mock.env).stdout == "yes\n"


def test_stop_causes_no_revision(cli):
    with MockProvider(["```python\ndef workflow():\n    return llm('q')\n```", "answer"]) as mock:
        assert cli("do", "task", "--id", "r", "--max-calls", 1, env=mock.env).returncode == 3
        assert cli("resume", "r", "--max-calls", 2, env=mock.env).stdout == "answer\n"


@pytest.mark.parametrize(
    ("how", "code", "status"),
    [("interrupt", 130, "cancelled"), ("cancel", 130, "cancelled"), ("kill", -signal.SIGKILL, "interrupted")],
)
def test_busy_run_is_stopped_and_resumes_without_paying_again(cli, how, code, status):
    with MockProvider(["paid"]) as mock:
        process = cli.start("run", cli.draft(STUBBORN), "--id", "r", env=mock.env)
        wait_until(lambda: "spinning" in process.stderr.readline())
        assert cli("show", "r", "--json").json["status"] == "running"
        assert [cli(*second, env=mock.env).returncode for second in (["resume", "r"], ["rm", "r"])] == [2, 2]
        if how == "cancel":
            cli("cancel", "r")
        else:
            process.send_signal(signal.SIGINT if how == "interrupt" else signal.SIGKILL)
        assert (cli.finish(process).returncode, cli("show", "r", "--json").json["status"]) == (code, status)
        mended = cli.draft("def workflow():\n    return llm('first')")
        assert cli("resume", "r", "--code", mended, env=mock.env).stdout == "paid\n"


def test_timeout_pauses_a_busy_loop(cli):
    paused = cli("run", cli.draft("def workflow():\n    while True: pass"), "--timeout", 0.5, "--json")
    assert (paused.returncode, paused.json["error"]["type"]) == (3, "TimedOut")


def test_large_values_from_many_branches_all_reach_their_callers(cli):
    code = """
        @tool(effect="read")
        def blob(number: int) -> str:
            return str(number % 10) * 200_000

        def workflow():
            blobs = parallel([lambda n=n: blob(n) for n in range(100)])
            return all(text == str(n % 10) * 200_000 for n, text in enumerate(blobs))
    """
    assert [cli(*command).stdout for command in (["run", cli.draft(code), "--id", "r"], ["resume", "r"])] == [
        "true\n"
    ] * 2


def test_a_request_abandoned_for_a_timeout_does_not_make_the_run_cancelled():
    latch = Latch()
    for stop in (BudgetSpent("spent"), Cancelled("by the user")):
        latch.set(stop)
    assert isinstance(latch.stop, Cancelled)
    latch = Latch()
    for stop in (TimedOut("late"), Cancelled("abandoned")):
        latch.set(stop)
    assert isinstance(latch.stop, TimedOut)

"""One process serves many people: nobody's calls, data or approvals may reach another's run."""

import asyncio
import contextlib
import contextvars
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from openprogram import Runtime, aio, get_run, llm, tool
from openprogram.errors import InputNeeded
from openprogram.journal import open_journal
from openprogram.testing import ScriptedModel, replayed
from openprogram.testing.export import export

pytestmark = pytest.mark.usefixtures("workspace")

SESSIONS = {}


def echo():
    return ScriptedModel(lambda prompt: prompt)


def log(line):
    with open("log", "a") as file:
        print(line, file=file)


def logged(workspace):
    return (workspace / "log").read_text().split() if (workspace / "log").exists() else []


def exported(run_id):
    with open_journal() as journal:
        export(journal, run_id, "run.json")
    return "run.json"


@contextlib.asynccontextmanager
async def through_a_helper(**options):
    async with Runtime(**options) as run:
        yield run


@pytest.mark.parametrize("opened", [Runtime, through_a_helper])
@pytest.mark.parametrize("step", [lambda step: step, asyncio.ensure_future], ids=["one task", "a task for each step"])
def test_streams_keep_their_own_runs(opened, step):
    models = {"a": echo(), "b": echo()}

    async def later(prompt):
        return await aio.llm(prompt)

    async def stream(user):
        async with opened(model=models[user]):
            yield await aio.llm(f"{user}1")
            yield await aio.llm(f"{user}2")
            yield await asyncio.gather(later(f"{user}3"))

    async def main():
        streams = [stream(user) for user in models]
        for one in streams * 4:
            await step(anext(one, None))

    asyncio.run(main())
    assert [model.prompts for model in models.values()] == [["a1", "a2", "a3"], ["b1", "b2", "b3"]]


def test_a_plain_generator_keeps_its_run_across_threads_and_may_open_another():
    outer, inner = echo(), echo()

    def nested():
        with Runtime(model=inner):
            return llm("inner")

    def stream():
        with Runtime(model=outer, run_id="run"):
            yield llm("first")
            yield nested()
            yield llm("last")

    steps = stream()
    with ThreadPoolExecutor(1) as pool:
        for _ in range(4):
            pool.submit(contextvars.Context().run, next, steps, None).result()
    assert (outer.prompts, inner.prompts, get_run("run").status) == (["first", "last"], ["inner"], "completed")


def test_tasks_of_a_task_keep_their_answers_whenever_the_first_one_calls():
    numbers = itertools.count()
    model = ScriptedModel(lambda prompt: str(next(numbers)))

    async def one(turn):
        await turn.wait()
        return await aio.llm("Invent a name")

    async def request(first_goes_first):
        now, then = asyncio.Event(), asyncio.Event()
        now.set()
        first = asyncio.create_task(one(now if first_goes_first else then))
        if first_goes_first:
            await first
        second = await asyncio.create_task(one(now))
        then.set()
        return await first, second

    async def attempt(first_goes_first):
        async with Runtime(model=model, run_id="run"):
            return await asyncio.create_task(request(first_goes_first))

    assert asyncio.run(attempt(True)) == asyncio.run(attempt(False)) == ("0", "1")


def test_another_request_neither_repeats_a_write_nor_enters_its_record(workspace):
    @tool
    def credit(user: str) -> str:
        log(user)
        stranger = threading.Thread(target=SESSIONS.update, args=({"bert": "4111"},))
        stranger.start()
        stranger.join()
        return SESSIONS[user]

    def handler():
        with Runtime(run_id="run"):
            return credit("ann")

    SESSIONS.clear()
    SESSIONS["ann"] = "Ann"
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(handler).result() == "Ann"
        SESSIONS["carl"] = "Carl"
        assert pool.submit(handler).result() == "Ann"
    assert handler() == "Ann"
    assert logged(workspace) == ["ann"]
    assert "bert" not in (workspace / exported("run")).read_text()


@pytest.mark.parametrize("effect", ["write", "once"])
def test_a_yes_is_only_for_the_values_that_the_tool_closed_over(effect, workspace):
    def handler(account, answers=None):
        @tool(effect=effect, approve=True)
        def delete_account() -> None:
            log(account)

        with suppress(InputNeeded), Runtime(run_id="run", answers=answers) as run:
            delete_account()
        return run

    asked = handler("test").pending[0]["id"]
    assert handler("live", {asked: "yes"}).pending
    assert (handler("test").status, logged(workspace)) == ("completed", ["test"])


def test_a_write_that_runs_again_needs_a_new_yes(workspace):
    wipe = tool(approve=True)(lambda folder: log(folder))

    def attempt(**options):
        with suppress(InputNeeded), Runtime(run_id="run", **options) as run:
            wipe("a")
        return run

    attempt(answers={attempt().pending[0]["id"]: "yes"})
    assert attempt().status == "completed"
    [question] = attempt(rerun=True).pending
    assert logged(workspace) == ["a"]
    assert (attempt(answers={question["id"]: "yes"}).status, logged(workspace)) == ("completed", ["a", "a"])


def test_a_blocking_call_on_the_loop_does_not_wait_for_calls_that_wait_for_the_loop():
    async def main():
        loop, started, finish = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

        def reply(prompt):
            if prompt == "slow":
                loop.call_soon_threadsafe(started.set)
                return str(finish.wait(20))
            finish.set()
            return "quick"

        async with Runtime(model=ScriptedModel(reply), concurrency=1):
            slow = asyncio.create_task(aio.llm("slow"))
            await started.wait()
            with pytest.warns(RuntimeWarning):
                return llm("blocking"), await slow

    assert asyncio.run(main()) == ("quick", "True")


def test_replayed_runs_no_tool_on_another_thread(workspace):
    send = tool(effect="once")(lambda to: log(to))

    def handler():
        with Runtime() as run:
            send("ana")
        return run.id

    with replayed(exported(handler())), ThreadPoolExecutor(1) as pool:
        pool.submit(handler).result()
    assert logged(workspace) == ["ana"]


def test_replayed_shows_a_changed_system_prompt_in_a_conversation():
    def chat(system):
        llm("q", system=system, history=[{"role": "user", "content": "hi"}, {"role": "assistant", "content": "yo"}])

    with Runtime(model=echo(), run_id="run"):
        chat("Be kind")
    with pytest.raises(AssertionError, match=r"-Be kind\n\+Be brief"), replayed(exported("run")):
        chat("Be brief")

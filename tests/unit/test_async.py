import asyncio
import threading
import time
from contextlib import suppress

import anyio
import pytest
from support.resuming import Resumable

from openprogram import Runtime, agent, agentic_function, aio, llm, scripted, tool, validate_and_retry
from openprogram.errors import BudgetSpent, CheckNotMet, InputNeeded, ModelError
from openprogram.testing import ScriptedModel, tool_call

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.fixture
def attempt():
    """Await `body` in an attempt of one run, on a model that numbers its answers."""
    run = Resumable()

    def make(body, **options):
        async def main():
            async with Runtime(model=run.model, run_id="run", **options) as make.last:
                return await body()

        return asyncio.run(main())

    make.run = run
    return make


async def in_a_group(coroutines):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(coroutine) for coroutine in coroutines]
    return [task.result() for task in tasks]


async def in_an_anyio_group(coroutines):
    results = {}

    async def keep(index, coroutine):
        results[index] = await coroutine

    async with anyio.create_task_group() as group:
        for index, coroutine in enumerate(coroutines):
            group.start_soon(keep, index, coroutine)
    return [results[index] for index in sorted(results)]


async def gathered(coroutines):
    return await asyncio.gather(*coroutines)


def test_primitives_take_async_actions_and_checks():
    async def shout(text="x"):
        return await aio.llm(text)

    async def is_loud(text):
        return text.isupper()

    async def main():
        return [
            await aio.validate_and_retry(lambda: "quiet", is_loud, retry=lambda last: shout(last.result)),
            await aio.repeat_until(shout, is_loud),
            await aio.conditional(is_loud, "no", if_false=shout),
            await aio.parallel([shout, lambda: aio.llm("y"), lambda: llm("z")]),
            await aio.for_each(["a", "b"], shout),
            await aio.goal("go", is_loud, tools=[]),
            await aio.route("Which?", ["left", "right"], "text"),
        ]

    with scripted(lambda prompt: "left" if "Which?" in prompt else prompt.upper()) as model:
        assert asyncio.run(main()) == ["QUIET", "X", "X", ["X", "Y", "Z"], ["A", "B"], "GO", "left"]
        with pytest.raises(CheckNotMet):
            validate_and_retry(lambda: "quiet", is_loud, strict=True)
    assert model.run.warnings == []


def test_an_async_tool_runs_on_the_callers_loop_and_replays():
    loops = iter(range(9))
    seen = {}

    @tool(effect="read")
    async def look(word: str) -> str:
        seen[next(loops)] = asyncio.get_running_loop()
        return await aio.llm(word)

    async def main():
        async with Runtime(model=model, run_id="run"):
            return await aio.agent("Go", [look]), asyncio.get_running_loop()

    model = ScriptedModel([tool_call("look", word="a"), "A", "done", tool_call("look", word="b"), "B", "again"])
    (first, loop), (second, _) = asyncio.run(main()), asyncio.run(main())
    assert (first, second, seen, model.prompts) == ("done", "done", {0: loop}, ["Go", "a", "A"])
    with Runtime(model=model):
        assert (agent("Go", [look]), model.prompts[-1]) == ("again", "B")


@agentic_function
async def helper(text: str) -> str:
    return await aio.agent(text)


def test_a_gathered_agent_gets_its_modules_functions_but_not_the_one_it_is_in():
    async def main():
        return await asyncio.gather(aio.agent("outer"), helper("inner"))

    with scripted(str.upper) as model:
        assert asyncio.run(main()) == ["OUTER", "INNER"]
    offered = {request.messages[-1].text: "helper" in [t.name for t in request.tools] for request in model.requests}
    assert offered == {"outer": True, "inner": False}


@pytest.mark.parametrize(
    ("together", "loop_is_inside"),
    [(gathered, False), (gathered, True), (in_a_group, False), (in_a_group, True), (in_an_anyio_group, False)],
)
def test_tasks_that_start_in_another_order_keep_their_own_answers_and_writes(attempt, together, loop_is_inside):
    saved = []

    @tool
    async def save(number: int, text: str) -> None:
        saved.append(number)

    def body(order):
        async def job(number):
            await asyncio.sleep(0.05 * order.index(number))
            text = await aio.llm("same")
            await save(number, text)
            return text

        async def main():
            return await together(job(number) for number in range(3))

        return attempt.run(lambda: asyncio.run(main())) if loop_is_inside else attempt(main)

    first = body([0, 1, 2])
    assert body([2, 1, 0]) == first
    assert (len(attempt.run.prompts), sorted(saved)) == (3, [0, 1, 2])


def test_work_that_tasks_share_out_anew_is_not_paid_for_again(attempt):
    async def body(shares):
        async def worker(items):
            return [await aio.llm(item) for item in items]

        return await asyncio.gather(*map(worker, shares))

    attempt(lambda: body(["a", "bc"]))
    assert attempt(lambda: body(["abc", ""])) == [["a 1", "b 1", "c 1"], []]


@pytest.mark.parametrize("read_in_a_task", [False, True])
def test_a_read_after_gather_is_fresh_if_a_task_wrote_anew(attempt, workspace, read_in_a_task):
    @tool
    async def put(text: str) -> None:
        (workspace / "a").write_text(text)

    @tool(effect="read")
    async def get() -> str:
        return (workspace / "a").read_text()

    async def body(text):
        await asyncio.gather(put(text), aio.llm("other"))
        return await (asyncio.create_task(get()) if read_in_a_task else get())

    assert [attempt(lambda text=text: body(text)) for text in ("old", "new")] == ["old", "new"]


@pytest.mark.parametrize("together", [gathered, in_a_group])
def test_a_spent_budget_loses_no_reply_that_other_tasks_wait_for(together):
    model = ScriptedModel(lambda prompt: time.sleep(0.2) or prompt)

    async def main(max_calls):
        async with Runtime(model=model, run_id="run", max_calls=max_calls):
            return await together(aio.llm(str(number)) for number in range(4))

    with pytest.raises(BudgetSpent):
        asyncio.run(main(3))
    assert (asyncio.run(main(9)), len(model.prompts)) == (["0", "1", "2", "3"], 4)


def test_a_spent_budget_loses_no_reply_when_the_loop_is_inside_the_run():
    run = Resumable()
    run.model = ScriptedModel(lambda prompt: time.sleep(0.8) or prompt)
    with pytest.raises(BudgetSpent):
        run(lambda: asyncio.run(gathered(aio.llm(text) for text in "ab")), max_calls=1)
    run(lambda: asyncio.run(gathered(aio.llm(text) for text in "ab")), max_calls=2)
    assert sorted(run.prompts) == ["a", "b"]


def test_every_gathered_question_is_pending_at_once(attempt):
    async def ask(number):
        return await aio.ask_user(f"Question {number}?")

    with pytest.raises(InputNeeded):
        attempt(lambda: gathered(map(ask, range(3))))
    answers = {entry["id"]: entry["question"].upper() for entry in attempt.last.pending}
    assert attempt(lambda: gathered(map(ask, range(3))), answers=answers) == [f"QUESTION {n}?" for n in range(3)]


def test_tasks_that_failed_together_are_all_tried_again():
    model = ScriptedModel([ModelError("down"), ModelError("down"), "up", "up"])

    async def main():
        async with Runtime(model=model, run_id="run"):
            return await asyncio.gather(aio.llm("a"), aio.llm("b"))

    with pytest.raises(ModelError):
        asyncio.run(main())
    assert asyncio.run(main()) == ["up", "up"]


class Hanging(ScriptedModel):
    """Answers the prompt "hang" only by giving up when its request is aborted."""

    def __init__(self):
        super().__init__(str.upper)
        self.asked, self.aborted = threading.Event(), threading.Event()

    def complete(self, request, control):
        if request.messages[-1].text == "hang":
            self.asked.set()
            if control.aborted.wait(30):
                self.aborted.set()
        return super().complete(request, control)


@pytest.mark.parametrize(
    "hang",
    [
        lambda: aio.llm("hang"),
        lambda: helper("hang"),
        lambda: aio.parallel([lambda: aio.llm("hang")]),
        lambda: aio.for_each(["hang"], llm),
    ],
    ids=["llm", "function", "async branch", "blocking branch"],
)
def test_cancelling_a_task_cancels_its_request_and_the_run_goes_on(hang):
    model = Hanging()

    async def main():
        async with Runtime(model=model) as run:
            task = asyncio.create_task(hang())
            await asyncio.to_thread(model.asked.wait)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert await asyncio.to_thread(model.aborted.wait, 10)
            assert await aio.llm("next") == "NEXT"
        return run.status

    assert asyncio.run(main()) == "completed"


@pytest.mark.parametrize("steps", [1, 3, None])
def test_cancelling_the_task_that_opened_the_run_cancels_and_frees_it(steps):
    model, run = Hanging(), None

    async def handler():
        nonlocal run
        run = Runtime(model=model, run_id="run")
        async with run:
            await aio.llm("hang")

    async def main():
        task = asyncio.create_task(handler())
        for _ in range(steps or 0):
            await asyncio.sleep(0)
        if steps is None:
            await asyncio.to_thread(model.asked.wait)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        async with Runtime(model=model, run_id="run"):
            return task.cancelled(), run.status, await aio.llm("again")

    assert asyncio.run(main()) == (True, "cancelled", "AGAIN")


def test_the_loop_goes_on_while_a_blocking_tool_runs():
    started, released = threading.Event(), threading.Event()

    @tool(effect="read")
    def wait() -> bool:
        started.set()
        return released.wait(10)

    async def main():
        async with Runtime(model=model):
            task = asyncio.create_task(aio.agent("Go", [wait]))
            while not started.is_set():
                await asyncio.sleep(0.01)
            released.set()
            return await task

    model = ScriptedModel(lambda prompt: tool_call("wait") if prompt == "Go" else prompt)
    assert asyncio.run(main()) == "true"


def test_a_blocking_call_on_the_loop_works_and_says_what_to_do():
    async def passes(text):
        return True

    async def main():
        async with Runtime(model=ScriptedModel(str.upper), on_event=lambda event: None) as run:
            return validate_and_retry(lambda: llm("a"), passes), run.warnings

    with pytest.warns(RuntimeWarning, match="await aio.llm") as caught:
        result, warnings = asyncio.run(main())
    assert (result, len(warnings), caught[0].filename) == ("A", 1, __file__)


def test_listeners_run_on_the_loop_and_may_be_async():
    threads, kinds = set(), []

    async def on_event(event):
        threads.add(threading.current_thread())
        await asyncio.sleep(0)
        kinds.append(event.type)

    async def main():
        async with Runtime(model=ScriptedModel(str.upper), on_event=on_event):
            await aio.llm("a", on_text=lambda text: threads.add(threading.current_thread()))

    asyncio.run(main())
    assert (threads, kinds) == ({threading.current_thread()}, ["attempt", "start", "start", "text", "end", "end"])

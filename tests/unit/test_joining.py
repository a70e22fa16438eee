"""Which threads join a run that they did not inherit."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from wsgiref.handlers import SimpleHandler

import pytest

from openprogram import Runtime, aio, llm
from openprogram.host.runs import in_process
from openprogram.testing import ScriptedModel


@pytest.fixture(autouse=True)
def bare_model(workspace, monkeypatch):
    """The model of a call that joins no run."""
    monkeypatch.setattr(in_process, "implicit_runtime", lambda: in_process_alone(ScriptedModel(lambda _: "alone")))


def in_process_alone(model):
    runtime = Runtime(model=model)
    runtime._is_implicit = True
    return runtime


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as executor:
        yield executor


def open_run():
    return Runtime(model=ScriptedModel(lambda _: "joined"))


def ask_in(pool):
    with open_run():
        return pool.submit(llm, "Hello").result()


def test_a_handler_on_a_thread_is_not_joined(pool):
    with ThreadPoolExecutor(1) as server:
        assert server.submit(ask_in, pool).result() == "alone"


def test_a_handler_in_a_task_is_not_joined(pool):
    async def handler():
        return ask_in(pool)

    async def server():
        return await asyncio.create_task(handler())

    assert asyncio.run(server()) == "alone"


def test_a_wsgi_handler_on_the_main_thread_is_not_joined(pool, tmp_path):
    def application(environ, start_response):
        start_response("200 OK", [])
        return [ask_in(pool).encode()]

    with open(tmp_path / "reply", "wb") as reply:
        SimpleHandler(None, reply, None, {"SERVER_PROTOCOL": "HTTP/1.0"}).run(application)
    assert (tmp_path / "reply").read_text().endswith("alone")


def test_an_async_run_is_joined_only_through_its_context():
    async def other_request(opened):
        await opened.wait()
        return await aio.llm("Hello")

    async def main():
        opened = asyncio.Event()
        other = asyncio.create_task(other_request(opened))
        async with open_run():
            opened.set()
            pooled = asyncio.get_running_loop().run_in_executor(None, llm, "Hello")
            return await other, await pooled, await asyncio.to_thread(llm, "Hello")

    assert asyncio.run(main()) == ("alone", "alone", "joined")


def test_a_function_that_a_library_calls_is_joined_by_new_threads_only(pool):
    async def main():
        return ask_in(ThreadPoolExecutor(1))

    assert (ask_in(pool), ask_in(pool), asyncio.run(main())) == ("joined", "alone", "joined")


@pytest.mark.parametrize("in_a_notebook", [False, True])
def test_top_level_code_is_joined_by_all_its_threads(pool, in_a_notebook):
    assert pool.submit(threading.current_thread).result().is_alive()
    names = {"ask_in": ask_in, "pool": pool}

    async def run_cell():
        exec("reply = ask_in(pool)", names)

    async def kernel():
        await asyncio.create_task(run_cell())

    asyncio.run(kernel()) if in_a_notebook else exec("reply = ask_in(pool)", names)
    assert names["reply"] == "joined"

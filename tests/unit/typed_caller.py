"""Code as a caller would write it. It is never run: test_types.py has mypy and pyright check it."""

from enum import StrEnum
from typing import Literal, assert_type

from pydantic import BaseModel

from openprogram import (
    Model,
    Runtime,
    agent,
    agentic_function,
    aio,
    conditional,
    for_each,
    goal,
    llm,
    parallel,
    repeat_until,
    route,
    tool,
    validate_and_retry,
)

Side = Literal["left", "right"]
SIDES: tuple[Side, ...] = ("left", "right")
MYPY = False


class Invoice(BaseModel):
    total: int


class Team(StrEnum):
    SALES = "sales"
    HELP = "help"


@tool(effect="once", approve=True)
async def refund(order: int) -> bool:
    return order > 0


@agentic_function
async def read(text: str) -> Invoice:
    return await aio.llm(text, output=Invoice)


def count(text: str) -> int:
    return len(text)


def blocking(sides: list[Side], names: list[str]) -> Side:
    assert_type(llm("x"), str)
    assert_type(llm("x", history=[], on_text=print, model=Model("openai:x", temperature=0)), str)
    assert_type(llm("x", output=Invoice), Invoice)
    assert_type(llm("x", output=list[Invoice]), list[Invoice])
    assert_type(llm("x", output=Side), Side)
    assert_type(llm("x", output=int | None), int | None)
    assert_type(agent("x", [refund, "read_file"], max_iterations=3), str)
    assert_type(agent("x", output=Invoice), Invoice)
    assert_type(goal("x", "done"), str)
    assert_type(route("x", sides), Side)
    assert_type(route("x", names), str)
    assert_type(route("x", list(Team)), Team)
    assert_type(route("x", SIDES), Side)
    if not MYPY:  # it widens literals that are written in the call, unless the result is expected to be one
        assert_type(route("x", ["left", "right"]), Side)
        assert_type(route("x", ("left", "right")), Side)
    assert_type(parallel([lambda: count("a"), lambda: count("b")]), list[int])
    assert_type(parallel([lambda: count("a")], return_exceptions=True), list[int | Exception])
    assert_type(for_each(names, count), list[int])
    assert_type(for_each(names, lambda name: llm(name, output=Invoice)), list[Invoice])
    assert_type(for_each(names, count, keep_going=True), list[int | None])
    assert_type(conditional("x", "y", lambda: count("a"), lambda: count("b")), int)
    assert_type(conditional("x", if_true=lambda: count("a"), if_false=lambda: count("b")), int)
    assert_type(conditional("x", "y", lambda: count("a")), int | str)
    assert_type(validate_and_retry(lambda: count("a"), "x"), int)
    assert_type(repeat_until(lambda: llm("a"), "x"), str)
    return route("x", ["left", "right"])


async def awaiting(sides: list[Side], names: list[str]) -> None:
    async with Runtime() as run:
        assert_type(run, Runtime)
        assert_type(await refund(1), bool)
        assert_type(await aio.llm("x"), str)
        assert_type(await aio.llm("x", output=list[int]), list[int])
        assert_type(await aio.agent("x", [refund]), str)
        assert_type(await aio.agent("x", output=Invoice), Invoice)
        assert_type(await aio.route("x", sides), Side)
        assert_type(await aio.parallel([lambda: read("a"), lambda: read("b")]), list[Invoice])
        assert_type(await aio.parallel([lambda: aio.llm("a")], return_exceptions=True), list[str | Exception])
        assert_type(await aio.for_each(names, read), list[Invoice])
        assert_type(await aio.for_each(names, count, keep_going=True), list[int | None])
        assert_type(await aio.conditional("x", "y", lambda: read("a"), lambda: read("b")), Invoice)
        assert_type(await aio.validate_and_retry(lambda: aio.llm("a"), "x"), str)
        assert_type(await aio.repeat_until(lambda: read("a"), "x"), Invoice)


async def mistakes() -> None:
    """Both checkers report an `ignore` that is not needed."""
    llm("x", modle="y")  # type: ignore
    llm("x", model=["a", "b"])  # type: ignore
    llm("x", history="hello")  # type: ignore
    llm("x", output=Invoice).totl  # type: ignore  # noqa: B018
    for_each(range(2), count)  # type: ignore
    await refund("7")  # type: ignore

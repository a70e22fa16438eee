# A ParamSpec cannot carry overloads or type variables over to the twins in aio.py, so their types are spelt out.
# Async and plain actions have overloads of their own, since mypy cannot infer T from `Awaitable[T] | T`.

from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from os import PathLike
from typing import Any, Literal, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from openprogram.agentic_programming.calls.agent import AgentOptions
from openprogram.agentic_programming.calls.llm import LlmOptions
from openprogram.agentic_programming.calls.toolbox import Tools
from openprogram.agentic_programming.control_flow.route import Option, WrittenOption
from openprogram.agentic_programming.judging import Check

_T = TypeVar("_T")
_Item = TypeVar("_Item")

@overload
async def llm(prompt: str, *, output: None = None, **options: Unpack[LlmOptions]) -> str: ...
@overload
async def llm(prompt: str, *, output: TypeForm[_T], **options: Unpack[LlmOptions]) -> _T: ...
@overload
async def llm(prompt: str, *, output: object, **options: Unpack[LlmOptions]) -> Any: ...
@overload
async def extract(
    path: str | PathLike[str], output: TypeForm[_T], *, instructions: str = "", model: str | None = None
) -> _T: ...
@overload
async def extract(
    path: str | PathLike[str], output: object, *, instructions: str = "", model: str | None = None
) -> Any: ...
@overload
async def agent(prompt: str, tools: Tools = None, *, output: None = None, **options: Unpack[AgentOptions]) -> str: ...
@overload
async def agent(prompt: str, tools: Tools = None, *, output: TypeForm[_T], **options: Unpack[AgentOptions]) -> _T: ...
@overload
async def agent(prompt: str, tools: Tools = None, *, output: object, **options: Unpack[AgentOptions]) -> Any: ...
async def goal(
    prompt: str, condition: Check, *, tools: Tools = None, model: str | None = None, max_rounds: int = 5
) -> str: ...
@overload
async def route(
    question: str, options: list[WrittenOption] | tuple[WrittenOption, ...], context: Any = ""
) -> WrittenOption: ...
@overload
async def route(question: str, options: Sequence[Option], context: Any = "") -> Option: ...
@overload
async def conditional(
    condition: Check, context: Any = "", *, if_true: Callable[[], Awaitable[_T]], if_false: Callable[[], Awaitable[_T]]
) -> _T: ...
@overload
async def conditional(
    condition: Check, context: Any, if_true: Callable[[], Awaitable[_T]], if_false: Callable[[], Awaitable[_T]]
) -> _T: ...
@overload
async def conditional(
    condition: Check,
    context: Any = "",
    if_true: Callable[[], Awaitable[_T]] | None = None,
    if_false: Callable[[], Awaitable[_T]] | None = None,
) -> _T | str: ...
@overload
async def conditional(
    condition: Check, context: Any = "", *, if_true: Callable[[], _T], if_false: Callable[[], _T]
) -> _T: ...
@overload
async def conditional(condition: Check, context: Any, if_true: Callable[[], _T], if_false: Callable[[], _T]) -> _T: ...
@overload
async def conditional(
    condition: Check,
    context: Any = "",
    if_true: Callable[[], _T] | None = None,
    if_false: Callable[[], _T] | None = None,
) -> _T | str: ...
@overload
async def validate_and_retry(
    action: Callable[..., Awaitable[_T]],
    check: Check,
    retry: Callable[..., Awaitable[_T]] | None = None,
    max_retries: int = 2,
    *,
    strict: bool = False,
) -> _T: ...
@overload
async def validate_and_retry(
    action: Callable[..., _T],
    check: Check,
    retry: Callable[..., _T] | None = None,
    max_retries: int = 2,
    *,
    strict: bool = False,
) -> _T: ...
@overload
async def repeat_until(
    action: Callable[..., Awaitable[_T]], condition: Check, max_rounds: int = 5, *, strict: bool = False
) -> _T: ...
@overload
async def repeat_until(
    action: Callable[..., _T], condition: Check, max_rounds: int = 5, *, strict: bool = False
) -> _T: ...
@overload
async def parallel(
    actions: Iterable[Callable[[], Awaitable[_T]]],
    *,
    max_concurrency: int | None = None,
    return_exceptions: Literal[False] = False,
) -> list[_T]: ...
@overload
async def parallel(
    actions: Iterable[Callable[[], Awaitable[_T]]], *, max_concurrency: int | None = None, return_exceptions: bool
) -> list[_T | Exception]: ...
@overload
async def parallel(
    actions: Iterable[Callable[[], _T]],
    *,
    max_concurrency: int | None = None,
    return_exceptions: Literal[False] = False,
) -> list[_T]: ...
@overload
async def parallel(
    actions: Iterable[Callable[[], _T]], *, max_concurrency: int | None = None, return_exceptions: bool
) -> list[_T | Exception]: ...
@overload
async def for_each(
    items: Iterable[_Item],
    function: Callable[[_Item], Awaitable[_T]],
    *,
    keep_going: Literal[False] = False,
    max_concurrency: int | None = None,
) -> list[_T]: ...
@overload
async def for_each(
    items: Iterable[_Item],
    function: Callable[[_Item], Awaitable[_T]],
    *,
    keep_going: bool,
    max_concurrency: int | None = None,
) -> list[_T | None]: ...
@overload
async def for_each(
    items: Iterable[_Item],
    function: Callable[[_Item], _T],
    *,
    keep_going: Literal[False] = False,
    max_concurrency: int | None = None,
) -> list[_T]: ...
@overload
async def for_each(
    items: Iterable[_Item],
    function: Callable[[_Item], _T],
    *,
    keep_going: bool,
    max_concurrency: int | None = None,
) -> list[_T | None]: ...
async def ask_user(question: str, options: Sequence[str] | None = None) -> str: ...
async def now() -> datetime: ...

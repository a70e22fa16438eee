"""Saying that a result lacks something, and taking that back if an outer loop rejects the result."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace

from openprogram.agentic_programming.context.scope import current
from openprogram.core.notices import Notice

_collecting: ContextVar[tuple[list[Notice], ...]] = ContextVar("lacks", default=())


def report(lack: Notice) -> None:
    lack = replace(lack, cause=os.urandom(8).hex())
    for lacks in _collecting.get():
        lacks.append(lack)
    current().host.warn(lack)


@contextlib.contextmanager
def collecting() -> Iterator[list[Notice]]:
    lacks: list[Notice] = []
    token = _collecting.set((*_collecting.get(), lacks))
    try:
        yield lacks
    finally:
        _collecting.reset(token)


def withdraw(lacks: list[Notice]) -> None:
    while lacks:
        current().host.warn(replace(lacks.pop(), is_withdrawn=True))

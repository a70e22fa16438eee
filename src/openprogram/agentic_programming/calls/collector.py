"""Gathering what happens inside a block, for that block and for each one around it."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")


class Collector(Generic[T]):
    def __init__(self, name: str) -> None:
        self._open: ContextVar[tuple[list[T], ...]] = ContextVar(name, default=())

    def add(self, item: T) -> None:
        for items in self._open.get():
            items.append(item)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[list[T]]:
        items: list[T] = []
        token = self._open.set((*self._open.get(), items))
        try:
            yield items
        finally:
            self._open.reset(token)

"""Saying that a result lacks something, and taking that back if an outer loop rejects the result."""

import os
from dataclasses import replace

from openprogram.agentic_programming.calls.collector import Collector
from openprogram.agentic_programming.context.scope import current
from openprogram.core.notices import Notice

_lacks: Collector[Notice] = Collector("lacks")
collecting = _lacks.collecting


def report(lack: Notice) -> None:
    lack = replace(lack, cause=os.urandom(8).hex())
    _lacks.add(lack)
    current().host.warn(lack)


def withdraw(lacks: list[Notice]) -> None:
    while lacks:
        current().host.warn(replace(lacks.pop(), is_withdrawn=True))

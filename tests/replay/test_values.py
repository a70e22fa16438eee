import dataclasses
import datetime as dt
import enum
import json
import subprocess
import time
import uuid
from collections import Counter, defaultdict, deque
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pydantic
import pytest
from support.resuming import Resumable

from openprogram import tool
from openprogram.errors import UnstorableValue


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True)
class Line:
    ends: tuple[Point, Point]
    colour: Colour


class Order(pydantic.BaseModel):
    total: Decimal = pydantic.Field(alias="sum")
    raw: bytes

    @pydantic.field_validator("raw")
    @classmethod
    def sign(cls, raw):
        return raw + b"!"


class Declined(Exception):
    def __init__(self, code, *, when):
        super().__init__(f"declined with {code}")
        self.code, self.when = code, when


class Opaque(Exception):
    def __init__(self):
        self.handle = object

    def __str__(self):
        return f"failed at {self.handle.__name__}"


VALUES = [
    *(None, True, 2**20000, float("inf"), "\x00\ud800中", b"\xff", (1, [2]), {1, 2}, {1: "a", (2, 3): "b"}, {"$": "x"}),
    *(dt.datetime(2025, 1, 2, tzinfo=ZoneInfo("Asia/Shanghai")), dt.date(2025, 1, 2), dt.timedelta(1, 2, 3)),
    *(Decimal("1.10"), uuid.UUID(int=1), Path("a/b"), Counter("aab"), Colour.RED),
    *(
        Line((Point(1, 2), Point(3, 4)), Colour.RED),
        [Order(sum="1.5", raw=b"\xfe")],
        pydantic.AnyUrl("https://a.example"),
    ),
]


@pytest.fixture
def run(workspace):
    return Resumable()


def test_values_come_back_as_they_were(run):
    live = []
    get = tool(effect="read")(lambda index: live.append(index) or VALUES[index])
    for _ in range(2):
        got = run(lambda: [get(index) for index in range(len(VALUES))])
        assert got == VALUES
        assert list(map(type, got)) == list(map(type, VALUES))
    assert len(live) == len(VALUES)


@dataclasses.dataclass
class Invoice:
    net: int

    def __post_init__(self):
        self.gross = self.net * 2


class Page(list):
    def __init__(self, items, cursor):
        super().__init__(items)
        self.cursor = cursor


class Settings(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class Code(str):
    pass


class Patch(pydantic.BaseModel):
    name: str = ""
    age: int = 0


DETAILS = [
    (Invoice(5), lambda invoice: invoice.gross),
    ([Page([1], "next")], lambda pages: (type(pages[0]), pages[0].cursor, pages[0])),
    (Settings(a=1), lambda settings: settings.a),
    (Code("x"), type),
    (defaultdict(list, a=[1]), lambda groups: (groups["a"], groups["b"])),
    (defaultdict(lambda: defaultdict(int)), lambda counts: counts["a"]["b"]),
    (deque([1, 2], maxlen=2), lambda window: window.maxlen),
    (Patch(age=0), lambda patch: patch.model_dump(exclude_unset=True)),
    (time.gmtime(0), lambda moment: moment.tm_year),
    (dt.time(9, tzinfo=ZoneInfo("Asia/Shanghai")), lambda moment: moment.tzinfo),
]


def test_values_come_back_whole(run):
    get = tool(effect="read")(lambda index: DETAILS[index][0])
    results = [run(lambda: [look(get(index)) for index, (_, look) in enumerate(DETAILS)]) for _ in range(2)]
    assert results == [[look(value) for value, look in DETAILS]] * 2


@pytest.mark.parametrize("value", [Page([], object()), defaultdict(time.time)])
def test_value_that_would_lose_a_part_is_refused(run, value):
    with pytest.raises(UnstorableValue):
        run(tool(effect="read")(lambda: value))


def test_annotation_restores_a_local_class_and_converts_plain_data(run):
    @dataclasses.dataclass
    class Local:
        day: dt.date

    @tool(effect="read")
    def get() -> dict[str, Local]:
        return {"object": Local(dt.date(2025, 1, 2)), "plain": {"day": "2025-01-02"}}

    assert run(get) == run(get) == dict.fromkeys(["object", "plain"], Local(dt.date(2025, 1, 2)))


def test_changing_a_value_does_not_change_its_record(run):
    kept = {"items": [1]}
    get = tool(effect="read")(lambda: kept)
    run(lambda: get()["items"].append(2))
    assert run(get) == kept == {"items": [1]}


def test_value_that_cannot_be_stored_is_an_error_at_once(run):
    loop = []
    loop.append(loop)

    @tool(effect="read")
    def wrong() -> int:
        return "many"

    for body in (tool(lambda: object()), tool(lambda: loop), wrong, lambda: tool(lambda _: 1)(object())):
        with pytest.raises(UnstorableValue):
            run(body)


def raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def test_errors_come_back_as_they_were(run):
    class Local(KeyError):
        pass

    errors = [
        Declined(402, when=dt.date(2025, 1, 2)),
        Local("key"),
        raised(open, "missing"),
        raised(json.loads, "{"),
        raised(b"\xff".decode),
        raised(pydantic.TypeAdapter(list[int]).validate_python, ["x"]),
        subprocess.CalledProcessError(2, ["make"], output=b"out"),
        ExceptionGroup("several", [ValueError(1)]),
        Opaque(),
    ]
    errors[0].__cause__ = TimeoutError("slow")

    @tool(effect="read")
    def fail(index):
        raise errors[index]

    run(lambda: [raised(fail, index) for index in range(len(errors))])
    again = run(lambda: [raised(fail, index) for index in range(len(errors))])
    for live, replayed in zip(errors, again, strict=True):
        assert (replayed is live, isinstance(replayed, type(live)), str(replayed)) == (False, True, str(live))
    assert list(map(type, again[:-1])) == list(map(type, errors[:-1]))
    assert (again[0].code, again[0].when, type(again[0].__cause__)) == (402, dt.date(2025, 1, 2), TimeoutError)
    assert (again[2].errno, again[2].filename, again[3].pos, again[6].output) == (2, "missing", 1, b"out")


def test_drafts_own_classes_come_back_in_a_new_worker(cli):
    code = """
        from __future__ import annotations
        from dataclasses import dataclass

        @dataclass
        class Paper:
            year: int

        class Missing(Exception):
            pass

        @tool(effect="read")
        def find(year: int) -> list[Paper]:
            if year < 0:
                raise Missing(year)
            return [Paper(year)]

        def workflow():
            try:
                find(-1)
            except Missing as missing:
                return missing.args[0] + find(2025)[0].year
    """
    cli("run", cli.draft(code), "--id", "r")
    resumed = cli("resume", "r", "--json").json
    assert (resumed["result"], resumed["usage"]["replayed"]) == (2024, 2)

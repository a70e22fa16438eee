"""`correct` adds and removes a list's elements, and other corrections keep to their own."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest
from pydantic import BaseModel
from support.provider import MockProvider

import openprogram
from openprogram import correct
from openprogram.agentic_programming.context.corrected_item import CorrectedItem
from openprogram.core.protocol import FieldCorrection
from openprogram.errors import Refused

DRAFT = """
from decimal import Decimal
from pydantic import BaseModel

class Line(BaseModel):
    name: str
    price: Decimal

class Bill(BaseModel):
    lines: list[Line]

def read(path):
    lines = extract(path, Bill).lines
    return {"lines": %s, "sum": sum(line.price for line in lines)}

def workflow():
    [bill] = for_each(["bill.txt"], read)
    return [bill["sum"], [dict(line)["price"] + 0 for line in bill["lines"]]]
"""


class Line(BaseModel):
    name: str
    price: Decimal


@pytest.fixture
def start(workspace, monkeypatch):
    """The model makes up Ghost, and misreads the price of Tea."""
    (workspace / "bill.txt").write_text("Milk 3\nMilk 3\nTea 5\nJam 8")
    lines = [("Ghost", "70"), ("Milk", "3"), ("Milk", "3"), ("Tea", "60")]
    reply = json.dumps({"lines": [{"name": name, "price": price} for name, price in lines]})
    with MockProvider(lambda request: reply) as mock:
        for name, value in mock.env.items():
            monkeypatch.setenv(name, value)

        def run(shown):
            (workspace / "draft.py").write_text(DRAFT % shown)
            return openprogram.run(workspace / "draft.py", run_id="r")

        yield run


def test_rows_are_removed_added_and_corrected_and_only_their_own_doubts_go(start):
    assert len(start("lines").missing) == 3
    removed = correct("r", "bill.txt", {"lines.-": 0})
    assert removed.result == ["66", ["3", "3", "60"]]
    assert ["'60'" in entry["message"] for entry in removed.missing] == [True]
    assert correct("r", "bill.txt", {"lines.+": {"name": "Jam", "price": "9"}}).result[0] == "75"
    fixed = correct("r", "bill.txt", {"lines.2.price": "5", "lines.3.price": "8", "lines.-": 1})
    assert (fixed.status, fixed.result) == ("completed", ["16", ["3", "5", "8"]])
    assert correct("r", undo=1).result == ["86", ["70", "3", "5", "8"]]
    for field, value in [("lines.-", 4), ("lines.-", "x"), ("lines.+", {"name": "Jam"})]:
        with pytest.raises(Refused, match="cannot be"):
            correct("r", "bill.txt", {field: value})


def test_row_that_the_program_has_built_is_removed_from_its_reply_and_added_with_its_types(start):
    start("[{'file': path, **dict(line)} for line in lines]")
    run = correct("r", "bill.txt", {"lines.-": 0, "lines.+": {"file": "x", "name": "Jam", "price": "8"}})
    assert run.result == ["66", ["3", "3", "60", "8"]]


def test_row_is_not_added_again_once_the_model_gives_it():
    row = {"name": "Jam", "price": "8"}
    added = FieldCorrection(1, (0,), row, row=row, reply_path=(0,), reply_row=row, edit="add")
    reply = [Line(name="Jam", price=Decimal("8.00"))]
    assert CorrectedItem([added]).in_reply(reply, ()) == reply
    assert CorrectedItem([replace(added, copies=1)]).in_reply(reply, ()) == reply * 2


def test_cell_of_a_list_that_was_given_whole_is_corrected_in_that_list():
    whole = FieldCorrection(1, (), [{"name": "b", "n": 2}, {"name": "c", "n": 3}])
    cell = FieldCorrection(2, (0, "n"), 7, 2, {"name": "b"})
    result = CorrectedItem([whole, cell]).in_result([{"name": "a", "n": 1}, {"name": "b", "n": 2}])
    assert result == [{"name": "b", "n": 7}, {"name": "c", "n": 3}]

"""`extract` on the embedded model reads each number and date a second time."""

import datetime
import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from support.small_model import Small

import openprogram
from openprogram import correct, extract, for_each
from openprogram.authoring import save_run
from openprogram.core.protocol import ModelInfo
from openprogram.journal import open_journal
from openprogram.journal.items import Items, batches
from openprogram.testing import replayed
from openprogram.web.cells import Sheets

RECEIPT = "Corner Shop\nTotal 18.20\nCash 20.00\n"
RIVAL = "A second reading points to 'Total 18.20'"
DRAFT = """
from dataclasses import dataclass

@dataclass
class Receipt:
    total: float

def workflow():
    return for_each(["a.txt"], lambda path: extract(path, Receipt))
"""


@dataclass
class Receipt:
    total: float


def reader(found, american=False):
    """Its first reading is `found`, and its second takes the first line."""

    def rate(prompt, choices):
        chosen = ("YES" if american else "NO") if "YES" in choices else choices[0]
        return {choice: float(choice == chosen) for choice in choices}

    model = Small(lambda prompt: json.dumps(found), rate=rate)
    model.info = ModelInfo("local", 16384, embedded=True)  # an export names its models by the run's settings
    return model


@pytest.fixture
def read_total(workspace):
    def run(total):
        Path("a.txt").write_text(RECEIPT)
        Path("draft.py").write_text(DRAFT)
        stack.enter_context(reader({"total": total}))
        return openprogram.run("draft.py", run_id="r")

    with ExitStack() as stack:
        yield run


def total_cell():
    with open_journal() as journal:
        run = openprogram.get_run("r")
        items = Items(journal, "r", batches(journal, "r")[0])
        [item] = items.load(items.all)
        return Sheets(journal, run).of(item).cell("total")


def test_readings_that_agree_leave_no_doubt(read_total):
    assert read_total(18.2).warnings == []
    assert (total_cell().state, "rival" in total_cell().evidence) == ("", False)


def test_readings_that_differ_are_both_shown_until_the_value_is_corrected(read_total):
    run = read_total(20.0)
    assert (run.status, run.warnings) == ("completed", [f"In a.txt, total was read as 20.0. {RIVAL}"])
    assert (total_cell().state, total_cell().evidence["rival"]) == ("doubtful", RIVAL)
    assert correct("r", "a.txt", {"total": 18.2}).warnings == []
    assert (total_cell().state, total_cell().rival) == ("corrected", "")


def test_run_with_a_second_reading_is_replayed_from_its_export_and_its_package(read_total, cli):
    read_total(20.0)
    assert cli("export", "r", "r.json").returncode == 0
    with replayed("r.json") as replay:
        assert for_each(["a.txt"], lambda path: extract(path, Receipt)) == [Receipt(20.0)]
    assert RIVAL in replay.run.warnings[0]
    assert save_run("r", "totals", {}).commit
    assert cli("test", "totals").returncode == 0


def read(workspace, text, output, model):
    (workspace / "a.txt").write_text(text)
    with openprogram.Runtime(model=model, workspace=workspace) as run:
        value = extract("a.txt", output)
    return value, run.warnings


@pytest.mark.parametrize(
    ("written", "given", "american", "day"),
    [
        ("03/04/2020", "2020-03-04", True, "2020-03-04"),
        ("03/04/2020", "2020-03-04", False, "2020-04-03"),
        ("03/04/2020", "2020-04-03", True, "2020-03-04"),
        ("03/04/2020", "2020-04-03", False, "2020-04-03"),
        ("4 March 2020", "2020-03-04", True, "2020-03-04"),
        ("2020-03-04", "2020-03-04", True, "2020-03-04"),
        ("03/04/2020 (until 25/04/2020)", "2020-04-03", True, "2020-04-03"),
    ],
)
def test_where_a_document_is_from_settles_day_and_month(workspace, written, given, american, day):
    value, warnings = read(workspace, f"Corner Shop\nSold {written}", datetime.date, reader(given, american))
    assert str(value) == day
    assert [given in warning and day in warning for warning in warnings] == [True] * (day != given)


def test_code_in_the_form_of_a_date_is_no_date(workspace):
    model = Small(["4711-56-78"])
    assert read(workspace, "Part 4711-56-78\nSold 2020-03-04", str, model) == ("4711-56-78", [])


def test_values_in_a_list_are_read_once(workspace):
    model = reader([18.2, 20.0])
    assert read(workspace, RECEIPT, list[float], model) == ([18.2, 20.0], [])
    assert len(model.requests) == 1

"""`correct`: a field of an item, which outlives changes to the program and is never dropped in silence."""

import json
from pathlib import Path

import pytest
from support.invoices import program, read_invoice, totals
from support.provider import MockProvider

from openprogram import Runtime, correct, corrections, for_each, get_run, llm, rerun, resume
from openprogram.errors import Refused
from openprogram.journal import open_journal, views
from openprogram.testing import ScriptedModel

LINES = """
from pydantic import BaseModel

class Line(BaseModel):
    name: str
    total: int

def workflow():
    return for_each(["a"], lambda it: llm("{prompt}", output=list[Line]))
"""


def states():
    return [each["state"] for each in corrections("r")]


def test_all_that_follows_from_the_field_is_recomputed_and_no_model_is_asked(job):
    job.run(program(end="return [rows[1]['double'], sum(row['total'] for row in rows)]"))
    assert correct("r", "in/b", {"total": 25}).result == [50, 65]
    assert len(job.worked) == 3


def test_correction_outlives_prompts_fields_and_order_and_stays_off_a_copy(job):
    job.run()
    correct("r", "in/b", {"total": 7})
    job.write(b2="Birch 20 25")
    fields = "currency: str\n    total: float"
    run = job.follow_up(program("Look", fields, "reversed(list_files('in/*'))"))
    assert totals(run) == {"a": 10, "b": 7, "b2": 20, "c": 30}
    assert run.result[2] == {"file": "in/b", "currency": "EUR", "total": 7, "double": 14}


def test_correction_waits_for_its_item(job):
    job.run()
    correct("r", "in/b", {"total": 7})
    Path("in/b").rename("in/renamed")
    assert totals(rerun("r")) == {"a": 10, "c": 30, "renamed": 20}
    assert states() == ["waiting"]
    Path("in/renamed").rename("in/b")
    assert totals(rerun("r"))["b"] == 7


def test_field_that_is_gone_stops_the_run_and_is_named(job):
    job.run()
    correct("r", "in/b", {"total": 7})
    run = job.follow_up(program(fields="supplier: str"))
    assert run.status == "paused" and "total=7 of in/b" in run.error.message
    assert states() == ["not applied"]
    assert resume("r").status == "paused"
    assert correct("r", undo=1).status == "completed"
    assert corrections("r") == []


def test_changed_source_stops_the_run_only_if_the_models_value_changed_too(job):
    job.run()
    correct("r", "in/b", {"total": 25})
    job.write(b="Birch&Co 20 25")
    assert totals(rerun("r"))["b"] == 25
    job.write(b="Birch 90 95")
    run = rerun("r")
    assert run.status == "paused" and "now says 90.0, not 20.0" in run.error.message
    assert totals(correct("r", "in/b", {"total": 95}))["b"] == totals(rerun("r"))["b"] == 95
    assert [each["value"] for each in corrections("r")] == [95]


def test_corrections_score_a_follow_up_and_the_planner_sees_them(job):
    job.run()
    correct("r", "in/b", {"total": 25})
    correct("r", "in/c", {"supplier": "Cedar Cafe"})
    counts = job.follow_up(program("Carefully")).to_json()["corrections"]
    assert (counts["right_unaided"], counts["compared"]) == (1, 2)
    assert "Cedar Cafe" in job.told[0].partition("The user's corrections")[2]
    job.follow_up(program(), no_look=True)
    assert "Cedar Cafe" not in job.told[1]


def test_path_in_a_list_follows_its_record_when_the_list_is_reordered(job):
    lines = [{"name": "pen", "total": 1}, {"name": "ink", "total": 2}]
    job.work = lambda prompt: json.dumps(lines[::-1] if "Backwards" in prompt else lines)
    job.run(LINES.format(prompt="List"))
    assert correct("r", "a", {"1.total": 9}).result == [[lines[0], {"name": "ink", "total": 9}]]
    assert job.follow_up(LINES.format(prompt="Backwards")).result == [[{"name": "ink", "total": 9}, lines[0]]]


def test_set_inside_an_item_belongs_to_that_item(job):
    job.run()
    with open_journal() as journal:
        index = next(each["call_index"] for each in views.checkpoints(journal, "r") if "Birch" in str(each["result"]))
    resume("r", set={index + 1: {"supplier": "Birch", "total": 7}})
    assert [(each["item"], each["replaced"]) for each in corrections("r")] == [("in/b", {"total": 20})]
    assert totals(job.follow_up(program("Look")))["b"] == 7


def test_later_correction_of_a_field_replaces_the_earlier_one(job):
    job.run()
    correct("r", "in/b", {"total": 7, "supplier": "B"})
    row = correct("r", "in/b", {"total": 8}).result[1]
    assert (row["supplier"], row["total"]) == ("B", 8)
    assert len(corrections("r")) == 2


@pytest.mark.parametrize(
    ("item", "fields", "message"),
    [
        ("in/x", {"total": 1}, "no item 'in/x'.*in/a"),
        ("in/a", {"total": 1, "sum": 1}, "no field 'sum'.*supplier, total"),
        ("in/a", {"total": "many"}, "cannot be 'many'.*number"),
        ("in/a", {"double": "many"}, "must be a number"),
    ],
)
def test_bad_correction_lists_the_choices_and_changes_nothing(job, item, fields, message):
    before = job.run()
    with pytest.raises(Refused, match=message):
        correct("r", item, fields)
    assert (get_run("r").to_json(), corrections("r")) == (before.to_json(), [])


def test_command_reads_values_as_their_fields_types(job, cli):
    with MockProvider(lambda request: read_invoice(request.prompt)) as mock:
        cli.env = mock.env
        cli("run", cli.draft(program()), "--id", "r")
    run = cli("correct", "r", "in/b", "total=25.5", "supplier=007", "--json")
    assert run.json["result"][1] == {"file": "in/b", "supplier": "007", "total": 25.5, "double": 51}
    assert "in/b  total=25.5  [applied]" in cli("corrections", "r").stdout
    assert cli("correct", "r", "in/b", "total").returncode == 2
    assert cli("correct", "r", "--undo", 1, "--json").json["result"][1]["total"] == 20


def test_runtime_takes_corrections(workspace):
    def totals_with(prompt, **options):
        with Runtime(model=ScriptedModel(read_invoice), run_id="r", **options):
            return for_each(["A 1", "B 2"], lambda text: llm(f"{prompt}: {text}", output=dict)["total"])

    assert totals_with("Read") == [1, 2]
    assert totals_with("Read", correct={"B 2": {"total": 5}}) == totals_with("Look") == [1, 5]

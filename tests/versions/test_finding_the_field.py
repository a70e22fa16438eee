"""A correction changes the field that was meant and no other, or the run pauses."""

import json
import os
from decimal import Decimal
from pathlib import Path

import pytest
from support.invoices import program, totals

from openprogram import correct, corrections, rerun, resume
from openprogram.errors import Refused


def item(expression, items="['a']"):
    """`ask(text)` gives the JSON data in that text, as a typed reply."""
    return f"""
import json

def ask(data):
    return llm(json.dumps(data), output=dict)

def workflow():
    return for_each({items}, lambda it: {expression})
"""


@pytest.fixture
def echo(job):
    job.work = lambda prompt: prompt.splitlines()[0]
    return job


def lines(**amounts):
    return {"lines": [{"name": name, "total": total} for name, total in amounts.items()]}


@pytest.mark.parametrize(
    ("expression", "fields", "expected"),
    [
        ("{'a': ask({'n': 1}), 'b': ask({'n': 2})}", {"b.n": 9}, {"a": {"n": 1}, "b": {"n": 9}}),
        ("{'a': ask({'n': 1}), 'b': ask({'n': 1, 'm': 0})}", {"b.n": 9}, {"a": {"n": 1}, "b": {"n": 9, "m": 0}}),
        ("{'n': sum(p := [ask({'n': n})['n'] for n in (1, 2)]), 'p': p}", {"n": 9}, {"n": 9, "p": [1, 2]}),
        ("{'Sum': (r := ask({'n': 3}))['n'], 'twice': 2 * r['n']}", {"Sum": 4}, {"Sum": 4, "twice": 8}),
        ("{'n': round((r := ask({'n': 3.001}))['n'], 2), 'twice': 2 * r['n']}", {"n": 4}, {"n": 4, "twice": 8}),
        ("{'tags': sorted(ask({'tags': ['z', 'b', 'm']})['tags'])}", {"tags.0": "x"}, {"tags": ["m", "x", "z"]}),
        ("{'n': (r := ask({'n': None}))['n'] or 0, 'more': 1 + (r['n'] or 0)}", {"n": 2}, {"n": 2, "more": 3}),
        ("{'n': (n := llm('3', output=int)), 'twice': 2 * n}", {"n": 4}, {"n": 4, "twice": 8}),
        (
            "[{'Item': x['name'].title(), 'Twice': 2 * x['total'], 'Sum': x['total']} "
            f"for x in ask({lines(tea=6, pie=6)})['lines']]",
            {"1.Sum": 4, "0.Item": "TEA & co"},
            [{"Item": "TEA & co", "Twice": 12, "Sum": 6}, {"Item": "Pie", "Twice": 8, "Sum": 4}],
        ),
        (f"ask({lines(tea=6, pie=4)})", {"lines.0.total": 4, "lines.1.total": 6}, lines(tea=4, pie=6)),
        (f"ask({lines(tea=6, pie=4)})['lines'][::-1]", {"0.total": 9}, lines(pie=9, tea=6)["lines"]),
    ],
)
def test_only_that_field_and_what_follows_from_it_change(echo, expression, fields, expected):
    echo.run(item(expression))
    run = correct("r", "a", fields)
    assert (run.status, run.result) == ("completed", [expected])


def test_second_correction_in_a_list_keeps_the_first(echo):
    echo.run(item(f"ask({lines(tea=70, pie=8)})"))
    correct("r", "a", {"lines.0.total": 8})
    assert correct("r", "a", {"lines.1.total": 3}).result == [lines(tea=8, pie=3)]
    assert correct("r", "a", {"lines.1.total": 2}).result == [lines(tea=8, pie=2)]
    assert len(corrections("r")) == 2


@pytest.mark.parametrize(
    ("before", "field", "after"),
    [
        ("ask({'n': 1, 'inner': {'n': 2}})", "inner.n", "ask({'n': 1})"),
        (f"ask({lines(tea=5, pie=70)})", "lines.1.total", f"ask({lines(tea=5, wine=70)})"),
        ("{'n': 1}", "n", "{'n': {'amount': 1}}"),
        ("1", "result", "[1, 'EUR']"),
        ("ask({'n': 1})", "n", "{'a': ask({'n': 1}), 'b': ask({'n': 2})}"),
    ],
)
def test_follow_up_that_leaves_no_clear_place_for_it_pauses(echo, before, field, after):
    echo.run(item(before))
    assert correct("r", "a", {field: 9}).status == "completed"
    assert [entry["field"] for entry in echo.follow_up(item(after)).pending] == [field]


def test_follow_up_that_scales_the_field_scales_the_correction(echo):
    echo.run(item("ask({'n': 1})"))
    correct("r", "a", {"n": 9})
    assert echo.follow_up(item("{'n': ask({'n': 1})['n'] * 100}")).result == [{"n": 900}]


def test_field_that_two_batches_give_is_refused(echo):
    echo.run("def workflow():\n    return for_each(['a'], str.upper), for_each(['a'], len)")
    with pytest.raises(Refused, match="more than once: A, 1"):
        correct("r", "a", {"result": "B"})


def test_item_that_turns_into_another_pauses_until_the_person_decides(echo):
    code = item("{'n': it['n']}", "json.loads(read_file('rows'))")
    Path("rows").write_text(json.dumps([{"id": 1, "n": 5, "paid": "no"}]))
    echo.run(code)
    correct("r", {"id": 1, "n": 5, "paid": "no"}, {"n": 6})
    Path("rows").write_text(json.dumps([{"id": 1, "n": 5, "paid": "yes"}]))
    assert [rerun("r").status, rerun("r").status, correct("r", undo=1).status] == ["paused", "paused", "completed"]


def test_source_that_is_read_outside_the_item_counts(job):
    code = program(items="range(len(texts))").replace("read_file(path)", "texts[path]")
    job.run(code.replace("    def row", "    texts = [read_file(p) for p in list_files('in/*')]\n    def row"))
    correct("r", 1, {"total": 25})
    Path("in/a").unlink()
    assert "source has changed" in rerun("r").error.message


def test_follow_up_that_drops_a_corrected_call_outside_the_items_pauses(echo):
    echo.run("def workflow():\n    return llm('one')")
    resume("r", set={0: "mine"})
    assert "llm=mine" in echo.follow_up("def workflow():\n    return llm('two')\n").error.message


def test_odd_file_names_aliases_and_python_values_can_be_corrected(job):
    name = os.fsdecode(b"caf\xe9")
    job.write(**{name: "Cafe 5"})
    job.work = lambda prompt: json.dumps({"Total": 1})
    code = program(fields="total: float = Field(alias='Total')").replace("import BaseModel", "import BaseModel, Field")
    job.run(code)
    assert totals(correct("r", Path("in", name), {"total": 6}))[name] == 6
    job.run(item("{'n': __import__('decimal').Decimal(1)}"), run_id="d")
    assert correct("d", "a", {"n": Decimal("2.50")}).result == [{"n": "2.50"}]


def test_corrections_of_one_record_do_not_hide_it_from_each_other(echo):
    echo.run(item(f"ask({lines(tea=5, pie=7)})"))
    correct("r", "a", {"lines.0.name": "green"})
    correct("r", "a", {"lines.0.total": 6})
    run = correct("r", "a", {"lines.0.name": "black"})
    assert (run.status, run.result) == ("completed", [lines(black=6, pie=7)])


def test_record_is_known_by_its_fields_together(echo):
    rows = [{"name": name, "size": size, "total": 5} for name in ("tea", "pie") for size in (1, 2)]
    echo.run(item(f"ask({{'rows': {rows}}})"))
    correct("r", "a", {"rows.0.total": 6})
    assert echo.follow_up(item(f"ask({{'rows': {rows[::-1]}}})")).result[0]["rows"][3] == rows[0] | {"total": 6}


def test_route_is_corrected_like_a_reply(job):
    job.work = lambda prompt: "food"
    code = item("{'kind': (kind := route('Kind?', ['food', 'travel'])), 'size': len(kind)}")
    job.run(code)
    with pytest.raises(Refused, match="one of"):
        correct("r", "a", {"kind": "nonsense"})
    assert correct("r", "a", {"kind": "travel"}).result == [{"kind": "travel", "size": 6}]
    assert job.follow_up(code.replace("Kind?", "Which?")).result == [{"kind": "travel", "size": 6}]


def test_decimal_takes_only_a_number(job):
    job.run("from decimal import Decimal\n" + program(fields="total: Decimal"))
    with pytest.raises(Refused, match="cannot be '6,50'"):
        correct("r", "in/a", {"total": "6,50"})

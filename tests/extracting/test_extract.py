"""`extract`: one request for a right record, evidence for each value, and an incomplete run for an unfounded one."""

import asyncio
import datetime
import enum
import json
import random
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator
from support.documents import pdf
from support.planning import Planning
from support.provider import MockProvider

import openprogram
from openprogram import Derived, aio, correct, extract, for_each, scripted
from openprogram.core.protocol import ModelInfo
from openprogram.errors import ContextOverflow, OutputError, ToolError
from openprogram.journal import open_journal
from openprogram.journal.items import listed_items
from openprogram.testing import replayed
from openprogram.tools import list_files

pytestmark = pytest.mark.usefixtures("workspace")

TEXT = "Müller GmbH\nDatum: 7. Mai 2014\nSubtotal 1.234,50\nTotal 1.234,50 €"
RIGHT = {"seller": "Müller GmbH", "day": "2014-05-07", "total": 1234.5}
DRAFT = """
import datetime
from pydantic import BaseModel

class Invoice(BaseModel):
    seller: str
    day: datetime.date
    total: float | None

def workflow(pattern="*"):
    def row(path):
        invoice = extract(path, Invoice)
        return {RESULT}
    return for_each(list_files(pattern), row)
"""


class Invoice(BaseModel):
    seller: str
    day: datetime.date
    total: float | None


class Line(BaseModel):
    name: str
    count: int
    price: float


class Order(BaseModel):
    number: str
    note: str = "none"
    lines: list[Line]


def run_draft(tmp_path, replies, result="invoice", draft=DRAFT):
    (tmp_path / "job.py").write_text(draft.replace("{RESULT}", result))
    replies = iter(replies)
    with Planning(work=lambda _: json.dumps(next(replies))) as model:
        return openprogram.run(tmp_path / "job.py", run_id="r"), model


def evidence():
    with open_journal() as journal:
        return [item.get("evidence", {}) for item in listed_items(journal, "r")]


def missing(model):
    return [entry["message"] for entry in model.run.missing]


def test_a_right_record_costs_one_request_and_has_evidence_after_a_rerun_too(tmp_path):
    Path("a.txt").write_text(f"Cover\f{TEXT}")
    run, model = run_draft(tmp_path, [RIGHT])
    assert (run.status, len(model.worked)) == ("completed", 1)
    [found] = evidence()
    assert {name: (each["path"], each["page"], each["quote"]) for name, each in found.items()} == {
        "seller": ("a.txt", 2, "Müller GmbH"),
        "day": ("a.txt", 2, "7. Mai 2014"),
        "total": ("a.txt", 2, "1.234,50"),
    }
    assert (found["total"]["start"], found["total"]["ocr"]) == (TEXT.rindex("1.234"), False)
    with Planning():
        assert openprogram.rerun("r").status == "completed"
    assert evidence() == [found]


def test_evidence_in_a_pdf_has_its_place_on_the_page(tmp_path):
    Path("a.pdf").write_bytes(pdf("Cover", "Acme\n2014-05-07\nTotal 41.20"))
    run_draft(tmp_path, [RIGHT | {"seller": "Acme", "total": 41.2}])
    total = evidence()[0]["total"]
    assert total["page"] == 2
    assert total["box"] == pytest.approx([99 / 595, 92 / 842, 127 / 595, 101 / 842], abs=0.01)


def test_evidence_follows_a_field_that_the_program_renames(tmp_path):
    Path("a.txt").write_text(TEXT)
    run_draft(tmp_path, [RIGHT], "{'file': path, 'Amount': invoice.total, 'day': f'{invoice.day:%d/%m}'}")
    assert {name: each["quote"] for name, each in evidence()[0].items()} == {
        "Amount": "1.234,50",
        "day": "7. Mai 2014",
        "seller": "Müller GmbH",
    }


def test_each_row_keeps_its_own_evidence_when_the_program_sorts_them(tmp_path):
    text = "Tea 1 3.00\nCake 1 4.00\nTea 1 3.00\nBun 1 3.00"
    Path("a.txt").write_text(text)
    rows = [{"name": name, "count": 1, "price": float(price)} for name, _, price in map(str.split, text.split("\n"))]
    draft = "def workflow():\n    return for_each(['a.txt'], lambda path: {RESULT})"
    run_draft(tmp_path, [rows], "sorted(extract(path, list[dict]), key=lambda row: row['name'])", draft)
    lines = {name: text.count("\n", 0, each["start"]) for name, each in evidence()[0].items()}
    assert lines == {f"{row}.{name}": line for row, line in enumerate([3, 1, 0, 2]) for name in rows[0]}


def test_an_unfounded_value_is_asked_for_once_more_and_the_others_stay():
    Path("a.txt").write_text(TEXT)
    with scripted([RIGHT | {"total": 1243.5}, RIGHT | {"seller": "Müller"}]) as model:
        assert extract("a.txt", Invoice) == Invoice(**RIGHT)
    assert "total: 1243.5" in model.prompts[1]
    assert missing(model) == []


def test_a_value_that_stays_unfounded_makes_the_run_incomplete_until_it_is_corrected(tmp_path):
    Path("a.txt").write_text(TEXT)
    run, _ = run_draft(tmp_path, [RIGHT | {"total": 99}] * 2)
    assert (run.status, run.result[0]["total"]) == ("incomplete", 99)
    assert [(each["kind"], each["name"]) for each in run.missing] == [("value", "a.txt")]
    assert "total" in run.missing[0]["message"]
    assert "total" not in evidence()[0]
    with Planning() as model:
        run = correct("r", "a.txt", {"total": 99})
    assert (run.status, model.worked) == ("completed", [])


def test_retry_failed_asks_again_for_an_unfounded_value(tmp_path):
    Path("a.txt").write_text(TEXT)
    run_draft(tmp_path, [RIGHT | {"total": 99}] * 2)
    with Planning(work=lambda _: json.dumps(RIGHT)):
        assert openprogram.resume("r", retry_failed=True).status == "completed"


def test_a_second_reply_may_give_null_but_may_not_drop_a_row_that_was_found():
    Path("a.txt").write_text(f"{TEXT}\nTea 2 3.00\nCake 1 4.00")
    tea, cake = {"name": "Tea", "count": 2, "price": 3}, {"name": "Cake", "count": 1, "price": 44}
    with scripted([RIGHT | {"total": 5}, RIGHT | {"total": None}, [tea, cake], [tea]]) as model:
        assert extract("a.txt", Invoice).total is None
        assert len(extract("a.txt", list[Line])) == 2
    assert missing(model) == ["a.txt does not state 44, which the model gave for 1.price"]


def test_only_what_a_document_can_state_is_looked_for():
    class Size(enum.Enum):
        LARGE = 3

    class Report(BaseModel):
        paid: bool
        kind: Literal["bill", "offer"] | None
        size: Size
        tax: float = 0
        due: datetime.date | None
        summary: Derived[str]
        topics: Derived[list[str]] | None
        cents: Decimal = Field(alias="Total")

        @field_validator("cents")
        @classmethod
        def in_cents(cls, value):
            return value * 100

    Path("a.txt").write_text(TEXT)
    judged = {"paid": True, "kind": "bill", "size": 3, "tax": 0, "due": None, "summary": "A bill", "topics": ["x"]}
    with scripted([judged | {"Total": "1234.50"}]) as model:
        assert extract("a.txt", Report).cents == 123450
    assert missing(model) == []
    assert '"derived"' not in model.requests[0].messages[0].text


def test_plain_types_dataclasses_and_aio():
    @dataclass
    class Sum:
        total: float
        words: Derived[int]

    Path("a.txt").write_text(TEXT)
    with scripted(["Müller GmbH", "1234.5", {"total": 1234.5, "words": 11}]) as model:
        assert extract("a.txt", str, instructions="The seller") == "Müller GmbH"
        assert asyncio.run(aio.extract(Path("a.txt"), float)) == 1234.5
        assert extract("a.txt", Sum) == Sum(1234.5, 11)
    assert model.prompts[0].endswith("The seller")
    assert missing(model) == []


def test_an_empty_file_costs_no_request():
    Path("a.txt").write_text("\n")
    with scripted([]), pytest.raises(ToolError, match="has no text"):
        extract("a.txt", Invoice)


def read_order(prompt):
    text = prompt.partition("</document>")[0]
    number = re.search(r"Order (\S+)", text)
    rows = re.findall(r"^(Item \w+)\n(\d+) x (\S+)$", text, re.MULTILINE)
    lines = [{"name": name, "count": int(count), "price": float(price)} for name, count, price in rows]
    return {"number": number and number[1], "note": None, "lines": lines}


@pytest.mark.parametrize("names", [range(900), [7] * 900], ids=["different", "equal"])
@pytest.mark.parametrize("is_limit_known", [True, False])
def test_a_document_longer_than_the_context_gives_each_row_once(names, is_limit_known, monkeypatch):
    lines = [Line(name=f"Item n{name}", count=name % 3 + 1, price=name + 0.5) for name in names]
    Path("a.txt").write_text("".join(f"{one.name}\n{one.count} x {one.price}\n" for one in lines) + "Order A-17")

    def reply(prompt):
        return ContextOverflow("too long") if len(prompt) > 5000 else read_order(prompt)

    with scripted(reply) as model:
        if is_limit_known:
            monkeypatch.setattr(model, "info", ModelInfo("small", 2500))
        assert extract("a.txt", Order) == Order(number="A-17", lines=lines)
    assert missing(model) == []
    assert len(model.prompts) < 12


def test_the_model_settles_what_the_parts_disagree_on(monkeypatch):
    Path("a.txt").write_text("Order A-1 is cancelled\n" + "More words\n" * 600 + "Order B-2")

    def reply(prompt):
        return {"number": "B-2"} if "is cancelled" in prompt and "B-2" in prompt else read_order(prompt)

    with scripted(reply) as model:
        monkeypatch.setattr(model, "info", ModelInfo("small", 2500))
        assert extract("a.txt", Order).number == "B-2"
        Path("b.txt").write_text("More words\n" * 600)
        with pytest.raises(OutputError, match=r"b\.txt.*number"):
            extract("b.txt", Order)
    assert missing(model) == []


def test_a_run_that_extracts_is_shown_exported_and_saved(cli):
    Path("a.txt").write_text(TEXT)
    draft = cli.draft(DRAFT.replace("{RESULT}", "invoice.model_dump(mode='json')"))
    with MockProvider([json.dumps(RIGHT)]) as mock:
        assert cli("run", draft, "--id", "r", env=mock.env).returncode == 0
        assert cli("show", "r", "--items", "--json").json[0]["evidence"]["day"]["quote"] == "7. Mai 2014"
        assert 'day: ""7. Mai 2014"" (a.txt, page 1)' in cli("show", "r", "--items", "--csv").stdout
        assert 'total: "1.234,50" (a.txt, page 1)' in cli("show", "r", "--items").stdout
        cli("export", "r", "r.json")
        saved = cli("save", "r", "invoices", "--no-planner", "--json", env=mock.env).json
        assert (saved["ok"], saved["warnings"]) == (True, [])
    Path("a.txt").unlink()
    with replayed("r.json"):
        assert for_each(list_files("*"), lambda path: extract(path, Invoice)) == [Invoice(**RIGHT)]


def test_the_second_request_spells_out_the_documents_dates():
    Path("a.txt").write_text("Acme 5\nSold 27/03/2018, due 12/04/18")
    with scripted(['"2703-02-27"', '"2018-03-27"']) as model:
        assert extract("a.txt", datetime.date) == datetime.date(2018, 3, 27)
    assert '"27/03/2018", which is 2018-03-27\n"12/04/18", which is 2018-04-12\n' in model.prompts[1]


FILLER = "More words\n" * 700


def in_parts(text, output, read):
    """`read` gives the reply to a part's text."""
    Path("a.txt").write_text(text)
    with scripted(lambda prompt: json.dumps(read(prompt.partition("</document>")[0]))) as model:
        model.info = ModelInfo("small", 2500)
        found = extract("a.txt", output)
    assert missing(model) == []
    return found


@pytest.mark.parametrize("between", [" ", "\n"])
@pytest.mark.parametrize("seed", range(4))
def test_rows_of_few_values_are_neither_lost_nor_doubled(seed, between):
    pick = random.Random(seed).randint
    rows = [(f"Size {pick(1, 4)} cup", pick(1, 4), pick(1, 4)) for _ in range(3000)]

    def read(text):
        found = re.findall(r"(Size \d cup)\s(\d) (\d)\.00", text)
        return [{"name": name, "count": int(count), "price": int(price)} for name, count, price in found]

    found = in_parts("".join(f"{name}{between}{count} {price}.00\n" for name, count, price in rows), list[Line], read)
    assert [(line.name, line.count, line.price) for line in found] == rows


def test_a_record_with_a_long_list_of_its_own_stays_one():
    lines = [Line(name=f"Item n{number}", count=1, price=number + 0.5) for number in range(600)]
    orders = [Order(number=f"A-{start}", lines=lines[start : start + 100]) for start in range(0, 600, 100)]
    text = "".join(
        f"Order {order.number}\n" + "".join(f"{line.name}\n1 x {line.price}\n" for line in order.lines)
        for order in orders
    )

    def read(part):
        found = [read_order(piece) for piece in re.split("(?=Order )", part)]
        return [order | {"number": order["number"] or ""} for order in found if order["lines"] or order["number"]]

    assert in_parts(text, list[Order], read) == orders


def test_two_records_that_share_a_value_at_a_seam_stay_two():
    def read(text):
        return [{"name": name, "firm": "Acme"} for name in re.findall("Ann|Bob", text)]

    text = "Ann\n" + "More words\n" * 320 + "Acme\n" + "More words\n" * 100 + "Bob"
    assert [row["name"] for row in in_parts(text, list[dict], read)] == ["Ann", "Bob"]


def test_records_with_nothing_to_look_for_are_not_doubled():
    class Review(BaseModel):
        gist: Derived[str]

    text = "".join(f"review {number}\n" for number in range(900))
    assert len(in_parts(text, list[Review], lambda part: [{"gist": "Good"}] * part.count("review"))) == 900


def test_tuples_tags_and_absent_records_in_a_long_document():
    class Part(BaseModel):
        size: tuple[int, int]
        tags: list[Literal["new", "used"]]
        sold: Line | None
        spares: list[Line]

    def read(text):
        size = [5, 6] if "5 x 6" in text else [None, None]
        return {"size": size, "tags": ["new"], "sold": dict.fromkeys(Line.model_fields), "spares": None}

    assert in_parts(f"5 x 6\n{FILLER}5 x 6", Part, read) == Part(size=(5, 6), tags=["new"], sold=None, spares=[])


def test_equal_counts_of_the_parts_are_not_taken_for_the_whole():
    def read(text):
        return {"value": 3 * text.count("value: 3")} if "read in parts" in text else 3

    assert in_parts(FILLER, Derived[int], read) == 9


def test_a_field_that_the_type_drops_is_not_looked_for():
    Path("a.txt").write_text(TEXT)
    with scripted([RIGHT | {"remark": "I am sure"}]) as model:
        assert extract("a.txt", Invoice) == Invoice(**RIGHT)
    assert missing(model) == []


def test_a_text_is_not_evaluated_as_the_type():
    with scripted([]), pytest.raises(TypeError, match="not the text"):
        extract("a.txt", "open('made', 'w') and int")
    assert not Path("made").exists()


@pytest.mark.parametrize("result", ["invoice", "invoice.model_dump(mode='json')", "{'total': invoice.total}"])
def test_a_correction_settles_a_field_that_has_an_alias(tmp_path, result):
    Path("a.txt").write_text(TEXT)
    draft = DRAFT.replace("BaseModel\n", "BaseModel, Field\n").replace("| None", "= Field(alias='Sum due')")
    run, _ = run_draft(tmp_path, [RIGHT | {"Sum due": 99}] * 2, result, draft)
    [field] = run.result[0].keys() - {"seller", "day"}
    with Planning():
        assert (run.status, correct("r", "a.txt", {field: 5}).status) == ("incomplete", "completed")
    assert not evidence()[0].keys() - {"seller", "day"}

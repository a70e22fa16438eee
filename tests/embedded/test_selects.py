"""The Planner's grammars, read by the library that the engine reads them with."""

import random
import re

import pytest
from llguidance import LLMatcher, LLTokenizer

from openprogram.core.grants import Grants
from openprogram.embedded.planner import mentions, sql, steps
from openprogram.embedded.planner.examples import data
from openprogram.embedded.planner.selects import query_rules
from openprogram.embedded.planner.sources import Source
from openprogram.errors import ToolError
from openprogram.tables import sql as database
from openprogram.tables.table import Table

BYTES = LLTokenizer("byte")
TABLES = {
    "vans": Table({"van": [1, 2], "Net größe": [3, 4], 'say "hi"': [5, 6]}),
    "trips": Table({"van": [1, 1], "order": [7, 8]}),
}


def source(name, table, kind="table"):
    return Source(f"{name}.csv", (f"{name}.csv",), 0, kind, name, table)


def matcher(sources, start="query", saves=False):
    made = LLMatcher(BYTES, f"start: {start}\n{query_rules(sources, saves=saves)}", log_level=0)
    assert not made.is_error(), made.get_error()
    return made


def admits(made, text):
    return made.consume_tokens(list(text.encode())) and made.is_accepting()


@pytest.mark.parametrize(
    ("query", "is_admitted"),
    [
        ('SELECT SUM("Net größe") FROM vans WHERE rowid > 1;', True),
        ('SELECT "order" FROM trips JOIN vans ON trips.van = vans.van', True),
        ("SELECT van FROM trips GROUP BY van HAVING COUNT(*) > 1", True),
        ("SELECT van, COUNT(*) AS n FROM trips GROUP BY van ORDER BY n DESC", True),
        ("SELECT van FROM trips ORDER BY n", False),
        ("SELECT van FROM lorries", False),
        ("SELECT weight FROM vans", False),
        ('SELECT "order" FROM vans', False),
        ("SELECT order FROM trips", False),
        ("SELECT van FROM vans WHERE COUNT(*) > 1", False),
        ("SELECT van FROM vans ORDER BY COUNT(*)", False),
        ("SELECT YEAR(van) FROM vans", False),
        ("SELECT van FROM vans WHERE van IN (SELECT van, van FROM trips)", False),
        ("SELECT van FROM vans -- the vans", False),
    ],
)
def test_only_queries_on_these_tables_are_admitted(query, is_admitted):
    assert admits(matcher([source(*item) for item in TABLES.items()]), query) == is_admitted


def test_whatever_is_admitted_runs():
    chance = random.Random(5)
    start = matcher([source("vans", TABLES["vans"])])
    faults = []
    finished = 0
    while finished < 150:
        made, text = start.deep_copy(), b""
        while len(text) < 120 and not (made.is_stopped() or (made.is_accepting() and chance.random() < 0.3)):
            allowed = [byte for byte, bias in enumerate(made.compute_logit_bias()[:256]) if bias]
            [byte] = chance.choices(allowed, [300 if chr(byte) in "')\"v " else 1 for byte in allowed])
            made.consume_token(byte)
            text += bytes([byte])
        if made.is_accepting() and b" AS " not in text.replace(b" AS TEXT", b""):
            finished += 1
            try:
                database.run(sql.mended(text.decode().rstrip(";")), TABLES, {})
            except ToolError as error:
                if re.search("no such|syntax|misuse|wrong number|columns", str(error).partition("The tables")[0]):
                    faults.append((str(error)[:80], text))
    assert not faults, faults


@pytest.mark.parametrize("scene", data("examples")["workspace"], ids=lambda each: each["group"])
def test_every_example_fits_its_grammar(scene):
    sources = []
    for name, described in re.findall(r"(?m)^(\w+)(?: \(.*?\))?:? ?(.*)", scene["sources"]):
        names = re.sub(r" \([^)]*\)", "", described).replace('"', "").split(", ")
        prose = ["the bed was hard and cold"] if "free text" in described or scene["group"] == "list" else [1]
        kind = {"folder": "files", "list": "lines"}.get(scene["group"], "table")
        sources.append(source(name, Table(dict.fromkeys(names, prose)), kind))
    for task, reply, *_ in scene.get("fixed", []) + scene.get("more", []):
        outputs = [path for path in mentions.paths(task) if path in reply]
        if reply.startswith("SELECT"):
            form, start = steps.query_form("delete" if "\ndelete" in reply else "query", outputs, must_save=False)
            assert admits(matcher(sources, start), reply), task
        else:
            form = steps.text_form(scene["group"], task, sources, outputs, Grants.parse(["write"]), must_save=False)
        assert re.fullmatch(form, reply), task

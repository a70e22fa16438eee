"""What the Planner is shown of tables, and of a run that failed."""

import base64
import json
import random

import pytest
from support.packages import write
from support.planning import fenced

from openprogram.core.protocol import ToolCall
from openprogram.planner.blobs import without_blobs
from openprogram.tools import table_profiles

NOISE = random.Random(0).randbytes(600)


def profile(planning, task):
    planning.do(task, fenced("return 1"))
    return planning.told[0].partition("## Some of the files")[2]


def test_one_file_of_each_schema_is_shown_and_the_others_are_named(planning, workspace):
    files = {f"sales/{year}.csv": "shop,sold\nA,1\nB,2\n" for year in range(2020, 2026)}
    write(workspace, files | {"sales/2025.csv": "shop,sold\nA,1\nB,2\nC,lots\n", "sales/z.csv": "shop,town\nA,Rome\n"})
    shown = profile(planning, "Add up")
    assert shown.count('Columns: ["shop", "sold"]') == shown.count('Columns: ["shop", "town"]') == 1
    assert "Same columns in sales/: 2021.csv, 2022.csv, 2023.csv, 2024.csv and 1 more" in shown
    assert "Odd in sales/2025.csv: sold has 'lots'" in shown


def test_columns_have_their_types_odd_cells_and_few_values(planning, workspace):
    rows = [f"{number},{'open' if number % 2 else 'shut'},${number},2024-01-{number:02}" for number in range(1, 21)]
    write(workspace, {"t.csv": "\n".join(["id,state,fee,day", *rows, "21,Open,waived,soon", "22,open,,2024-02-01"])})
    shown = profile(planning, "Add up")
    assert "id: integer; 1 to 22" in shown
    assert "state: text; 'open', 'shut', 'Open'; odd: 'Open'" in shown
    assert "fee: integer in $; 1 to 20; 1 empty; odd: 'waived'" in shown
    assert "day: date; '2024-01-01' to '2024-02-01'; odd: 'soon'" in shown


def test_file_whose_content_bears_on_the_task_is_first(planning, workspace):
    write(workspace, {"a.csv": "shop,sold\nA,1\n", "b.csv": "name,salary\nAnn,1\n", "c.csv": "k,v\nx,1\n"})
    assert profile(planning, "The highest salary?").splitlines()[1].startswith("- b.csv")


def test_thousands_of_files_are_not_all_opened(workspace, monkeypatch):
    from openprogram.core.grants import Grants
    from openprogram.planner.survey import survey
    from openprogram.tools.workspace import Workspace

    files = {f"d/{number}.csv": "k,v\na,1\n" for number in range(3000)} | {"d/other.csv": "x,y\na,1\n"}
    write(workspace, files)
    opened = []
    profiles = table_profiles.profiles
    monkeypatch.setattr(table_profiles, "profiles", lambda place, name: opened.append(name) or profiles(place, name))
    found = survey(Workspace(str(workspace), Grants(), None), list(files), set())
    assert (list(found.schemas), len(opened), len(found.passed_over)) == (["d/0.csv", "d/other.csv"], 301, 2700)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("d/*.csv", '{"n": 3, "files": 2}'),
        ({"path": "d/*.csv", "header_row": 1}, '{"n": 3, "files": 2}'),
        ("**/*.csv", "differ in the columns"),
        ("e/*.csv", "matches 0 files"),
        ("z[1].csv", "no such column"),
    ],
)
def test_planners_query_takes_a_glob(planning, workspace, source, said):
    write(workspace, {"d/a.csv": "k,v\na,1\n", "d/b.csv": "k,v\nb,2\n", "z[1].csv": "x,y\na,1\n"})
    sql = "SELECT SUM(v) AS n, COUNT(DISTINCT _file) AS files FROM t"
    planning.do("Add up", ToolCall("1", "query", json.dumps({"sql": sql, "tables": {"t": source}})), fenced("return 1"))
    assert said in planning.requests[1].messages[-1].text
    assert "1/2 is 0.5" in next(tool.description for tool in planning.requests[0].tools if tool.name == "query")


def test_repair_request_holds_no_blobs(planning, workspace):
    write(workspace, {"t.csv": "k,v\n" + "a,1\n" * 2000})
    top = "import random\n@tool(effect='read')\ndef picture():\n    return random.Random(0).randbytes(600)\n"
    planning.do("Add", fenced("read_table('t.csv')\n    raise ValueError(picture())", top=top), fenced("return 1"))
    told = planning.told[1].partition("## Its error")[2]
    assert "'rows': 2000, 'columns': ['k', 'v']}" in told
    assert "picture('') -> '[encoded data]'" in told
    assert told.count("\\x") < 10


@pytest.mark.parametrize(
    "blob",
    [
        base64.b64encode(NOISE).decode(),
        base64.b64encode(b"\xff" * 600).decode(),
        base64.urlsafe_b64encode(NOISE).decode(),
        base64.encodebytes(NOISE).decode(),
        repr(base64.encodebytes(NOISE)),
        NOISE.hex(),
        json.dumps(repr(NOISE)),
    ],
    ids=range(7),
)
def test_blob_is_left_out(blob):
    assert len(without_blobs(f"before {blob} after")) < 70


@pytest.mark.parametrize("text", ["/src/main/java/org/example" * 6, "a_long_name_" * 12, "-" * 120, "f" * 64, "\\x00"])
def test_names_and_hashes_are_no_blobs(text):
    assert without_blobs(text) == text

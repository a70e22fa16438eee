"""A file is parsed once, and what is kept of it is bounded, removable and never needed."""

import base64
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support.documents import docx, pdf

import openprogram
from openprogram import Runtime
from openprogram.agentic_programming.context.scope import current
from openprogram.core.protocol import ParseJob
from openprogram.errors import ToolError
from openprogram.formats import process
from openprogram.formats.jobs import content_key
from openprogram.journal import parse_cache
from openprogram.tools import find_passages, read_file, read_pages, search_files

pytestmark = pytest.mark.usefixtures("workspace")


@pytest.fixture
def parsed(monkeypatch):
    """The names of the files that a parser was given."""
    names = []
    real = process.run_parser
    monkeypatch.setattr(process, "run_parser", lambda *given: names.append(given[1]) or real(*given))
    return names


def kept(home):
    with closing(sqlite3.connect(home / "parsed.db")) as database:
        return [data for (data,) in database.execute("SELECT data FROM results")]


def test_all_readers_and_all_runs_share_one_parse(parsed, tmp_path):
    Path("a.pdf").write_bytes(pdf("cracked lamp"))
    Path("b.docx").write_bytes(docx("whole vase"))
    with Runtime():
        read_file("a.pdf"), read_pages("a.pdf"), search_files("lamp"), find_passages("lamp"), find_passages("vase")
    Path("a.pdf").rename("a2.pdf")
    (tmp_path / "job.py").write_text("def workflow():\n    return find_passages('lamp')[0].path")
    assert openprogram.run(tmp_path / "job.py").result == "a2.pdf"
    assert parsed == ["a.pdf", "b.docx", "**/*"]


def test_a_further_question_sees_a_change_and_still_reports_a_bad_file(monkeypatch):
    monkeypatch.setattr("openprogram.tools._passages.is_settled", lambda *_: True)
    Path("a.txt").write_text("lamp")
    Path("bad.pdf").write_bytes(pdf("text")[:200])
    with Runtime() as run:
        assert find_passages("lamp")
        Path("a.txt").write_text("one vase")
        assert not find_passages("lamp")
    assert [entry["name"] for entry in run.missing] == ["bad.pdf"]


def test_rm_erases_what_only_that_run_read(home):
    Path("shared.pdf").write_bytes(pdf("known to both"))
    Path("own.pdf").write_bytes(pdf("known to one"))
    with Runtime(run_id="other"):
        read_file("shared.pdf")
    shared = kept(home)
    with Runtime(run_id="r"):
        find_passages("known")
    own = [data for data in kept(home) if data not in shared]
    openprogram.remove_run("r")
    left = b"".join(path.read_bytes() for path in home.glob("parsed*"))
    assert len(own) == 2 and not any(data[:40] in left for data in own)
    assert kept(home) == shared


@pytest.mark.parametrize("damage", ["start", "rest", "value", "folder"])
def test_a_damaged_cache_changes_no_result(home, damage):
    Path("a.pdf").write_bytes(pdf("cracked lamp"))
    with Runtime():
        expected = find_passages("lamp")
    file = home / "parsed.db"
    whole = file.read_bytes()
    if damage == "folder":
        file.unlink()
        file.mkdir()
    else:
        value = kept(home)[0]
        changed = whole.replace(value, value[:9] + b"\0\0" + value[11:])
        file.write_bytes({"start": b"x" * 5000, "rest": whole[:4096] + b"x" * 9000, "value": changed}[damage])
    with Runtime() as run:
        assert find_passages("lamp") == expected
    assert run.status == "completed"


def test_the_oldest_results_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(parse_cache, "MAX_BYTES", 400_000)
    with closing(parse_cache.ParseCache(tmp_path)) as cache:
        for number in range(40):
            cache.put(str(number), "r", os.urandom(30_000).hex())
            assert cache.get("0", "r")
        assert cache.get("39", "r") and not cache.get("1", "r")
    assert (tmp_path / "parsed.db").stat().st_size <= 400_000


def test_a_workflow_cannot_choose_the_text_of_a_file_or_the_function_to_run():
    forged = base64.b64encode(pdf("forged")).decode()
    with Runtime():
        with pytest.raises(ToolError, match="another file"):
            current().host.parse(ParseJob("pdf:pages", "a.pdf", content_key(pdf("true")), data=forged))
        with pytest.raises(ToolError, match="no parser"):
            current().host.parse(ParseJob("child:main", "a.pdf", "", data=""))

"""A rewrite keeps a file's format and links, and erases nobody else's change."""

import os
import threading
from pathlib import Path

import pytest
from support.resuming import Resumable

from openprogram import agent, llm, parallel, scripted, tool
from openprogram.errors import InputNeeded, ToolError
from openprogram.testing import tool_call
from openprogram.tools import edit_file, read_file, write_file

FILE = Path("a.txt")


@pytest.fixture
def model(workspace):
    FILE.write_text("old\n")
    with scripted([], allow=["write"]) as model:
        yield model


@pytest.mark.parametrize(
    ("before", "options", "after"),
    [
        (b"\xef\xbb\xbfa\r\nold\r\n", {}, b"\xef\xbb\xbfa\r\nnew\r\nline\r\n"),
        (b"a\nb\r\nold\r\nc\r", {}, b"a\nb\r\nnew\r\nline\r\nc\r"),
        (b"d\xe9j\xe0 tr\xe8s old", {}, b"d\xe9j\xe0 tr\xe8s new\nline"),
        ("\ufeffold".encode("utf-16-be"), {}, "\ufeffnew\nline".encode("utf-16-be")),
        (b"d\xe9j\xe0 tr\xe8s\r\n", {"encoding": "utf-8"}, "déjà très\r\n".encode()),
        (b"a\r\nb\r\n", {"newline": "\n"}, b"a\nb\n"),
        (b"a\n", {"encoding": "utf-8-sig", "newline": "\r\n"}, b"\xef\xbb\xbfa\r\n"),
    ],
)
def test_a_rewrite_keeps_the_format_unless_it_is_given_another(model, before, options, after):
    FILE.write_bytes(before)
    write_file(FILE, read_file(FILE).replace("old", "new\nline"), **options)
    assert FILE.read_bytes() == after


def test_a_file_that_was_not_read_gets_the_text_as_it_is(model):
    FILE.write_bytes(b"d\xe9j\xe0\r\n")
    for text in ("中\r\n", "文\n"):
        write_file(FILE, text)
        assert FILE.read_bytes() == text.encode()


def test_text_that_the_encoding_cannot_hold_is_refused(model):
    FILE.write_bytes(b"d\xe9j\xe0 vu, tr\xe8s t\xf4t")
    for write in (lambda: edit_file(FILE, "vu", "中"), lambda: write_file(FILE, read_file(FILE) + "中")):
        with pytest.raises(ToolError, match=r"cp1252.*encoding="):
            write()
    assert FILE.read_bytes() == b"d\xe9j\xe0 vu, tr\xe8s t\xf4t"


def test_links_are_kept(model):
    os.link(FILE, "hard")
    os.symlink(FILE, "soft")
    edit_file("hard", "old", "longer")
    write_file("soft", read_file("soft")[:4])
    assert [Path(name).read_text() for name in (FILE, "hard", "soft")] == ["long"] * 3


def test_a_rewrite_from_an_old_read_pauses_and_a_resume_reads_the_file_again(workspace):
    FILE.write_text("old\n")
    run = Resumable(allow=["write"])

    def body(meanwhile):
        text = read_file(FILE)
        meanwhile()
        write_file(FILE, f"{text}mine\n")

    with pytest.raises(InputNeeded, match=r"a\.txt"):
        run(lambda: body(lambda: FILE.write_text("old\ntheirs\n")))
    assert [(entry["kind"], entry["path"]) for entry in run.last.pending] == [("conflict", "a.txt")]
    run(lambda: body(lambda: None))
    assert FILE.read_text() == "old\ntheirs\nmine\n"


def test_a_program_may_undo_or_replace_its_own_changes(model):
    @tool(effect="write")
    def reformat():
        FILE.write_text("OLD\n")

    text = read_file(FILE)
    edit_file(FILE, "old", "tried")
    write_file(FILE, text)
    assert not model.run.warnings
    reformat()
    write_file(FILE, "new\n")
    assert FILE.read_text() == "new\n" and "a.txt changed after it was read" in model.run.warnings[0]


def test_of_two_branches_that_rewrite_a_file_one_fails_and_a_resume_completes_it(workspace):
    FILE.write_text("")
    run, both_have_read = Resumable(allow=["write"]), threading.Barrier(2)

    def append(word, wait):
        text = read_file(FILE)
        wait()
        write_file(FILE, f"{text}{word}\n")

    def body(wait):
        parallel([lambda: append("apples", wait), lambda: append("pears", wait)])

    with pytest.raises(Exception, match=r"a\.txt has changed"):
        run(lambda: body(lambda: both_have_read.wait(10)))
    run(lambda: body(lambda: None))
    assert sorted(FILE.read_text().split()) == ["apples", "pears"]


def test_a_replayed_read_still_guards_the_file_and_keeps_its_format(workspace):
    FILE.write_bytes(b"old\r\n")
    run = Resumable(allow=["write"])

    def body(meanwhile=lambda: None):
        text = read_file(FILE)
        llm("a"), llm("b")
        meanwhile()
        write_file(FILE, f"{text}mine\n")

    run.cut_short(body, max_calls=1)
    with pytest.raises(InputNeeded):
        run(lambda: body(lambda: FILE.write_bytes(b"old\r\ntheirs\r\n")), max_calls=9)
    run(body, max_calls=9)
    assert FILE.read_bytes() == b"old\r\ntheirs\r\nmine\r\n"


def test_an_agent_is_told_to_read_again_and_may_convert_a_file(workspace):
    FILE.write_bytes(b"d\xe9j\xe0 vu, tr\xe8s t\xf4t")

    def script():
        yield tool_call("read_file", path="a.txt")
        FILE.write_bytes(b"d\xe9j\xe0 lu, tr\xe8s t\xf4t")
        yield tool_call("write_file", path="a.txt", text="déjà vu!")
        yield tool_call("read_file", path="a.txt")
        yield tool_call("edit_file", path="a.txt", old="lu", new="su")
        yield tool_call("write_file", path="a.txt", text="déjà su 中", encoding="utf-8")
        yield "done"

    turns = script()
    with scripted(lambda _: next(turns), allow=["write"]) as model:
        agent("Edit")
    assert "Read it again" in model.prompts[2] and FILE.read_text() == "déjà su 中"

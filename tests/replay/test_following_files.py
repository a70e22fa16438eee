"""A resume replays a read only while the file is as it was read, or as the run left it."""

import os
import time
from pathlib import Path

import pytest
from support.resuming import Resumable

from openprogram import agent, for_each, llm, parallel, tool
from openprogram.agentic_programming.context.scope import current
from openprogram.testing import ScriptedModel, tool_call
from openprogram.tools import edit_file, list_files, read_file, run_command, search_files, write_file


@pytest.fixture
def run(workspace):
    return Resumable(allow=["write"])


def put(name, text):
    time.sleep(0.01)  # file times are as coarse as the kernel's tick
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def test_mended_file_is_read_again_and_named(run):
    put("a", "bad"), put("b", "fine")

    def body():
        return [llm(read_file(name)) for name in list_files()]

    run(body)
    status = os.stat("a")
    put("a", "new")
    os.utime("a", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run(body) == ["new 1", "fine 1"]
    [warning] = run.last.warnings
    assert warning.endswith("read them again: a")
    assert (run(body), run.last.warnings, len(run.prompts)) == (["new 1", "fine 1"], [], 3)


def test_frozen_keeps_every_old_read_for_that_attempt(run):
    put("a", "old")

    def body():
        return list_files(), read_file("a")

    run(body)
    put("a", "new"), put("b", "")
    assert run(body, frozen=True) == (["a"], "old")
    assert run(body) == (["a", "b"], "new")


def test_file_that_was_missing_is_found(run):
    def body():
        try:
            return read_file("a")
        except FileNotFoundError:
            return "missing"

    run(body)
    put("a", "here")
    assert run(body) == "here"


@pytest.mark.parametrize("write", [write_file, tool(put)])
def test_runs_own_changes_do_not_count(run, write):
    put("a", "TODO")

    def body():
        seen = list_files(), search_files("TODO"), read_file("a")
        write("a", seen[2].lower()), write("b", "TODO")
        return seen

    assert run(body) == run(body) == (["a"], ["a:1: TODO"], "TODO")
    assert run.last.warnings == []


def test_users_edit_is_not_overwritten_from_an_old_read(run):
    put("notes", "one")

    def body():
        text = read_file("notes")
        llm("a")
        write_file("notes", text.upper())

    run.cut_short(body, max_calls=0)
    put("notes", "one two")
    run(body, max_calls=1)
    assert Path("notes").read_text() == "ONE TWO"


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (lambda: put("d/b", "x"), ["d/a:1: x", "d/b:1: x"]),
        (lambda: os.remove("d/a"), []),
        (lambda: (time.sleep(0.01), os.rename("d", "old"), os.rename("e", "d")), ["d/a:1: xx"]),
    ],
)
def test_search_follows_added_removed_and_swapped_files(run, change, found):
    put("d/a", "x"), put("e/a", "xx")
    time.sleep(0.01)
    run(lambda: search_files("x", "d/*"))
    change()
    assert run(lambda: search_files("x", "d/*")) == found


def test_search_through_a_link_is_fresh_after_a_write(run):
    put("real", "TODO"), put("d/a", "")
    os.symlink("../real", "d/link")
    run(lambda: search_files("TODO", "d/*"))
    time.sleep(0.01)
    assert run(lambda: (write_file("d/link", "done"), search_files("TODO", "d/*"))[1]) == []


def test_tool_runs_again_when_a_file_that_it_read_changes(run):
    load = tool(effect="read")(lambda: read_file("a"))
    put("a", "old")
    run(load)
    put("a", "new")
    assert run(load) == "new"


def test_agent_goes_on_from_a_file_that_changed_but_not_from_a_stray_new_one(run):
    put("a", "old")
    looks = [tool_call("list_files"), tool_call("search_files", regex="."), tool_call("read_file", path="a")]
    run.model = ScriptedModel([looks, "old", "new"])
    run(lambda: agent("look"))
    put("stray", "text")
    assert (run(lambda: agent("look")), run.last.warnings) == ("old", [])
    put("a", "new")
    assert run(lambda: agent("look")) == "new"


@pytest.mark.parametrize("spread", [lambda items, f: parallel([lambda i=i: f(i) for i in items]), for_each])
@pytest.mark.parametrize("items", ["xabc", "bca", "bcx"])
def test_items_that_move_keep_their_answers(run, spread, items):
    run(lambda: spread(list("abc"), llm))
    assert run(lambda: spread(list(items), llm)) == [f"{item} 1" for item in items]
    assert len(run.prompts) == len({*"abc", *items})


def test_input_that_changes_back_is_written_again(run):
    for text in "ABA":
        put("in", text)
        assert run(lambda: (write_file("out", read_file("in")), read_file("out"))[1]) == text
        assert Path("out").read_text() == text


def test_write_tool_runs_again_after_another_took_its_place(run):
    choose = tool(lambda text: put("out", text))
    for text in "ABA":
        run(lambda text=text: choose(text))
    assert Path("out").read_text() == "A"


def test_warning_inside_a_tool_comes_back_with_its_record(run):
    doubtful = tool(effect="read")(lambda: current().host.warn("page 2 has no text"))
    run(doubtful), run(doubtful)
    assert (run.last.warnings, run.last.usage.replayed) == (["page 2 has no text"], 1)


def test_name_that_is_not_unicode_is_recorded(run):
    name = os.fsdecode(b"caf\xe9")
    put(name, "old")

    def body():
        return read_file(name), edit_file(name, "old", "old and new")

    assert run(body) == run(body) == ("old", None)
    assert (Path(name).read_text(), run.last.warnings) == ("old and new", [])


def test_command_that_could_not_start_is_tried_again_after_a_failure(run):
    def body():
        assert run_command("./tool").exit_code == 0, "it failed"

    with pytest.raises(AssertionError, match="it failed"):
        run(body, allow=["shell"])
    put("tool", "#!/bin/sh\n"), os.chmod("tool", 0o755)
    run(body)
    assert run.last.status == "completed"


def test_search_follows_a_link_that_is_pointed_elsewhere(run):
    put("one", "x"), put("two", ""), put("d/a", "")
    os.symlink("../one", "d/link")
    time.sleep(0.01)
    run(lambda: search_files("x", "d/*"))
    time.sleep(0.01)
    os.remove("d/link"), os.symlink("../two", "d/link")
    assert run(lambda: search_files("x", "d/*")) == []

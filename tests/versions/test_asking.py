"""Questions about a run, which leave it as it was."""

from pathlib import Path

import pytest
from support.planning import fenced

from openprogram import ask, get_run, history, list_runs, remove_run
from openprogram.core.protocol import ToolCall
from openprogram.errors import Refused
from openprogram.journal import open_journal


def test_reply_in_words_is_the_answer_and_makes_no_version(job):
    before = job.run().to_json()
    job.replies = [ToolCall("1", "read_file", '{"path": "in/b"}'), "It took the first number."]
    assert ask("r", "Why is Birch low?") == {"answer": "It took the first number."}
    assert all(text in job.told[0] for text in ("Why is Birch low?", "def row(path)", '"double": 40'))
    assert "Birch 20 25" in job.told[1]
    assert (get_run("r").to_json(), len(history("r")), len(list_runs())) == (before, 1, 1)


def test_answer_may_be_computed_by_a_program_that_only_reads(job):
    job.run(allow=["write"])
    job.replies = [
        fenced("open('in/a', 'w').write('lost')"),
        fenced("return sum(row['total'] for row in json.loads(read_file('-'))['result'])", top="import json"),
    ]
    assert ask("r", "What is the sum?") == {"answer": "60.0"}
    assert Path("in/a").read_text() == "Acme 10"


def test_follow_up_that_is_a_question_is_answered(job):
    before = job.run()
    run = job.amend("Why is Birch low?", "It took the first number.")
    assert (run.answer, run.result, run.version) == ("It took the first number.", before.result, 1)
    job.follow_up("def workflow():\n    return 1\n")
    assert "Why is Birch low?" not in job.told[1]


def test_no_look_keeps_the_data_from_the_planner(job):
    job.run(no_look=True)
    job.replies = [fenced("raise ValueError(read_file('in/b'))"), "I cannot tell."]
    ask("r", "Why is it low?")
    assert len(job.told) == 2 and "Birch" not in "".join(job.told)


def test_question_about_a_running_run_is_refused(job):
    job.run()
    with open_journal() as journal, journal.claim("r") as claim:
        claim.run.status = "running"
        claim.save()
        with pytest.raises(Refused, match=r"still running.*show r.*cancel r"):
            ask("r", "Why?")


def test_questions_go_with_their_run(job):
    job.run()
    job.replies = ["Because."]
    ask("r", "Why?")
    remove_run("r")
    with open_journal() as journal:
        assert journal.database.read("SELECT id FROM runs", []) == []

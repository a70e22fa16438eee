"""Follow-ups to a run."""

import pytest
from support.packages import make_package
from support.planning import fenced

import openprogram
from openprogram import amend
from openprogram.authoring import save_run
from openprogram.errors import ProviderUnavailable, Refused
from openprogram.journal import open_journal
from openprogram.packages import source_files


def shouting(result):
    return fenced(f"words = for_each(list(letters), llm)\n    return {result}", "letters='ba'")


def test_follow_ups_chain_pay_only_for_what_is_new_and_save_keeps_the_last(planning):
    planning.do("Shout ba", shouting("words"), max_revisions=0)
    assert planning.amend("Sort them", shouting("sorted(words)")).result == ["A", "B"]
    assert all(text in planning.told[1] for text in ("Shout ba", "Sort them", "return words", '["B", "A"]'))
    diff = [event.text for event in planning.events if event.type == "plan"][-1]
    assert "\n-    return words\n+    return sorted(words)" in diff

    assert "join" in planning.amend("Join them", shouting("''.join(sorted(words))"), plan_only=True).result
    assert planning.told[2].index("Sort them") < planning.told[2].index("Join them")
    assert save_run("r", "sorted_shout", {}).ok
    assert "join" not in source_files("sorted_shout")["workflow.py"]
    assert planning.resume().result == "AB"
    assert sorted(planning.worked) == ["a", "b"]
    assert save_run("r", "shout", {}).ok
    assert "''.join(sorted(words))" in source_files("shout")["workflow.py"]


def test_each_follow_up_has_its_own_revisions(planning):
    planning.do("Count", fenced("return 1 / 0"), fenced("return 1"), max_revisions=1)
    assert planning.amend("Double it", fenced("return 2 / 0"), fenced("return 2")).result == 2
    assert "Double it" in planning.told[3] and "2 / 0" in planning.told[3]


def test_follow_up_that_meets_an_outage_or_cannot_be_done_is_dropped(planning):
    planning.do("Count", fenced("return 41"))
    assert planning.amend("Add one", ProviderUnavailable("down")).status == "failed"
    assert planning.amend("Add one", fenced("return 42")).result == 42
    assert "Add one" in planning.told[2] and "## Its result\n41" in planning.told[2]
    assert planning.amend("Sing it", fenced("raise RuntimeError('No voice')")).error.message == "No voice"
    assert planning.resume().result == 42
    planning.amend("Add two", fenced("return 44"))
    assert "Sing it" not in planning.told[-1]


def test_run_of_a_file_is_amended_with_its_arguments(planning, cli):
    draft = cli.draft("def workflow(word):\n    return word")
    openprogram.run(draft, "hi", run_id="r")
    planning.replies = [fenced("return word * 2", "word")]
    assert amend("r", "Twice").result == "hihi"


def test_what_cannot_be_amended_is_refused_and_left_as_it_was(planning, cli):
    make_package("echo")
    openprogram.run("echo", "hi", run_id="package")
    openprogram.run(cli.draft("def workflow():\n    return 1"), run_id="file")
    with openprogram.Runtime(run_id="python"):
        pass
    cases = {"package": "revise echo", "python": "no draft", "none": "no run", "file": "running in another"}
    with open_journal() as journal:
        with journal.claim("file"):
            for run, message in cases.items():
                with pytest.raises(Refused, match=message):
                    amend(run, "More")
        with pytest.raises(Refused, match="empty"):
            amend("file", " \n")
        assert [journal.get(run).result for run in ("package", "file")] == ["hi", 1]
        assert len(journal.attempts("file")) == 1


def test_run_paused_on_a_sample_is_sampled_again(planning):
    assert planning.do("Shout", fenced("return for_each(list('abcdef'), llm)"), sample=2).status == "paused"
    run = planning.amend("Exclaim", fenced("return for_each(list('abcdef'), lambda it: llm(it) + '!')"))
    assert ([entry["kind"] for entry in run.pending], len(planning.worked)) == (["sample"], 2)
    assert planning.resume().result == [f"{letter}!" for letter in "ABCDEF"]


def test_follow_up_that_is_refused_in_prose_keeps_the_program(planning):
    planning.do("Count", fenced("return 41"))
    assert "no dates" in planning.amend("Group by month", "I cannot: the files have no dates.").answer
    assert planning.amend("Add one", fenced("return 42")).result == 42
    assert "return 41" in planning.told[2] and "Group by month" not in planning.told[2]


def test_plan_with_no_for_each_does_not_run_under_a_sample_and_can_be_amended(planning):
    run = planning.do("Shout", fenced("return [llm(letter) for letter in 'abc']"), sample=2)
    assert (run.status, planning.worked) == ("paused", [])
    assert planning.amend("Use for_each", fenced("return for_each(list('abc'), llm)")).status == "paused"
    assert sorted(planning.worked) == ["a", "c"]


def test_no_to_an_approval_is_not_planned_around_and_is_asked_again(planning):
    answers = ["no", "yes"]
    planning.asker = lambda question, options: answers.pop(0)
    send = "@tool(effect='once', approve=True)\ndef send():\n    return 'sent'\n"
    run = planning.do("Send it", fenced("return send()", top=send))
    assert (run.status, run.error.advice.is_declined, len(planning.told)) == ("failed", True, 1)
    assert (planning.resume().result, answers) == ("sent", [])

"""One call at a time: `--redo` and `--set`."""

from dataclasses import dataclass

import pytest
from support.provider import MockProvider
from support.resuming import Resumable

from openprogram import agent, ask_user, conditional, for_each, llm, parallel, route, tool
from openprogram.errors import Refused, Stop
from openprogram.host.edits.rewind import Rewind
from openprogram.host.runs.preview import preview
from openprogram.journal import open_journal
from openprogram.testing import ScriptedModel
from openprogram.tools import read_file, write_file


@pytest.fixture
def run(workspace):
    return Resumable()


@dataclass
class Invoice:
    number: str
    total: float


def test_redo_asks_again_for_one_call_and_for_what_uses_it(run):
    def body():
        answers = for_each(list("abc"), llm)
        return llm("+".join(answers)), llm("other")

    run(body)
    with open_journal() as journal:
        counts = preview(journal, journal.get("run"), {}, Rewind(redo=[1]))
    assert (counts.requests, counts.kept_requests) == (1, 4)
    assert run(body, redo=[1]) == ("a 1+b 2+c 1 1", "other 1")
    assert run.prompts[5:] == ["b", "a 1+b 2+c 1"]


def test_redo_of_one_of_several_identical_calls_leaves_the_others(run):
    def body():
        return parallel([lambda: llm("vote")] * 3, max_concurrency=1)

    run(body)
    assert run(body, redo=[0]) == ["vote 4", "vote 2", "vote 3"]
    assert run(body, set={1: "mine"}) == ["vote 4", "mine", "vote 3"]


def test_corrected_verdict_follows_its_item_through_reruns_and_other_models(run):
    run.model = ScriptedModel(lambda prompt: "NO")

    def spam(texts):
        return lambda: for_each(texts, lambda text: conditional("It is spam.", text, lambda: text))

    run(spam(["a", "b"]))
    assert run(spam(["a", "b"]), set={1: "yes"}) == ["", "b"]
    assert (run(spam(["b", "c", "a"]), rerun=True), len(run.prompts)) == (["b", "", ""], 3)
    assert run(spam(["b", "c", "a"]), redo=[0]) == ["", "", ""]


@pytest.mark.parametrize(
    ("body", "reply", "wrong", "right", "result"),
    [
        (lambda: route("Who?", ["Sales", "Support"], "x"), "Sales", "Legal", "support", "Support"),
        (lambda: conditional("Fine?", "x", lambda: 1, lambda: 0), "YES", "maybe", "NO", 0),
        (lambda: llm("n", output=int), "1", "many", "7", 7),
        (lambda: llm("n", output=Invoice), Invoice("A", 1), '{"x": 1}', '{"number": "B", "total": 2}', Invoice("B", 2)),
        (lambda: agent("n", output=list[str]), ["a"], "[1]", ["b"], ["b"]),
        (tool(effect="read")(lambda: 1), "", "one", "2", 2),
        (tool(effect="read")(lambda: Invoice("A", 1)), "", '{"x": 1}', '{"number": "B", "total": 2}', Invoice("B", 2)),
    ],
)  # fmt: skip
def test_correction_is_checked_against_the_calls_type(run, body, reply, wrong, right, result):
    run.model = ScriptedModel([reply])
    run(body)
    with pytest.raises(Refused, match="cannot be set"):
        run(body, set={0: wrong})
    assert run(body, set={0: right}) == run(body, rerun=True) == result


def test_text_that_looks_like_json_stays_text(run):
    run(lambda: llm("a"))
    assert run(lambda: llm("a"), set={0: "007"}) == "007"
    assert run(lambda: llm("a"), set={0: "[1]"}) == "[1]"


@pytest.mark.parametrize("wrong", [{"set": {9: "x"}}, {"set": {0: "x"}}, {"uncertain": "9=skip"}, {"redo": [0, 1]}])
def test_refused_flag_discards_nothing(run, wrong):
    pay = tool(effect="once")(lambda: "paid")
    run(lambda: (llm("a"), pay()))
    with pytest.raises(Refused):
        run(lambda: None, **{"redo": [0], **wrong})
    assert run(lambda: (llm("a"), pay())) == ("a 1", "paid")


@pytest.mark.parametrize("skip_first", [True, False])
def test_uncertain_call_gets_its_real_result(run, skip_first):
    @tool(effect="once")
    def pay():
        raise Stop

    run.cut_short(pay), run.cut_short(pay)
    assert run.last.status == "paused"
    if skip_first:
        assert run(pay, uncertain="skip") is None
    assert run(pay, set={0: "receipt 7"}) == run(pay, rerun=True) == "receipt 7"


def test_correction_reaches_a_confined_worker(cli):
    draft = cli.draft("def workflow():\n    return for_each(['a', 'b=c'], llm)")
    with MockProvider(lambda request: request.prompt.upper()) as mock:
        cli("run", draft, "--id", "r", env=mock.env)
        done = cli("resume", "r", "--set", "1=x=y", "--redo", "0", "--json", env=mock.env)
    assert (done.json["result"], sorted(mock.prompts)) == (["A", "x=y"], ["a", "a", "b=c"])
    assert [entry.get("corrected") for entry in cli("show", "r", "--checkpoints", "--json").json] == [None, True]


def test_redo_keeps_its_place_among_identical_calls_in_one_branch(run):
    def body():
        return [llm("idea") for _ in range(3)]

    run(body)
    run.cut_short(body, redo=[0], max_calls=3)
    assert run(body, max_calls=9) == run(body) == run(body, rerun=True) == ["idea 4", "idea 2", "idea 3"]


def test_identical_questions_keep_their_own_answers(run):
    def body():
        return [ask_user("Approve?"), ask_user("Approve?")]

    run.cut_short(body), run.cut_short(body, answers=["yes"])
    assert run(body, answers=["no"]) == run(body, rerun=True) == ["yes", "no"]
    run.cut_short(body, redo=[0]), run.cut_short(body)
    assert run(body, answers=["later"]) == run(body, rerun=True) == ["later", "no"]


@pytest.mark.parametrize(("change", "text"), [({"set": {1: "mine"}}, "mine"), ({"redo": [1]}, "draft 2")])
def test_rewrite_in_place_follows_a_changed_answer(run, workspace, change, text):
    def body():
        write_file("a", llm(read_file("a")))

    (workspace / "a").write_text("draft")
    run(body, allow=["write"]), run(body, **change), run(body)
    assert ((workspace / "a").read_text(), run.last.warnings) == (text, [])


@pytest.mark.parametrize("effect", ["read", "once"])
def test_tool_that_failed_gets_a_result_of_its_annotated_type(run, effect):
    @tool(effect=effect)
    def receipt() -> str:
        raise ConnectionError

    with pytest.raises(ConnectionError):
        run(receipt)
    assert [run(receipt, set={0: text}) for text in ("12345", "1.50", "R-1")] == ["12345", "1.50", "R-1"]

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.provider import MockProvider
from support.resuming import Resumable

from openprogram import agent, agentic_function, conditional, llm, now, parallel, tool
from openprogram.errors import Cancelled, InputNeeded, JudgmentError, NotPerformed, Refused, Stop
from openprogram.testing import ScriptedModel, tool_call
from openprogram.tools import edit_file, list_files, read_file, write_file
from openprogram.tools.workspace import Workspace


@pytest.fixture
def run(workspace):
    return Resumable(allow=["write"])


@pytest.fixture
def charge():
    @tool(effect="once")
    def charge(amount: int, currency: str = "EUR") -> str:
        charge.made.append(amount)
        if charge.trouble:
            raise charge.trouble.pop()
        return f"receipt {len(charge.made)}"

    charge.made, charge.trouble = [], []
    return charge


def test_repeated_prompt_gets_each_answer_once_and_in_order(run):
    assert run(lambda: [llm("a"), llm("a")]) == ["a 1", "a 2"]
    assert run(lambda: [llm("a")]) == ["a 1"]
    assert run(lambda: [llm("a"), llm("a"), llm("a")]) == ["a 1", "a 2", "a 3"]


def test_other_settings_make_another_request(run):
    run(lambda: llm("a"))
    assert run(lambda: [llm("a", system="Be brief"), llm("a")]) == ["a 2", "a 1"]


def test_edit_keeps_every_answer_with_its_own_request(cli):
    before = "def workflow():\n    return parallel([lambda: llm('a'), lambda: llm('b')]) + [llm('c')]"
    after = "def workflow():\n    return [llm('new')] + parallel([lambda: llm('c'), lambda: llm('a')]) + [llm('b!')]"
    with MockProvider(lambda request: request.prompt.upper()) as mock:
        cli("run", cli.draft(before), "--id", "r", env=mock.env)
        resumed = cli("resume", "r", "--code", cli.draft(after), "--json", env=mock.env).json
    assert resumed["result"] == ["NEW", "C", "A", "B!"]
    assert sorted(mock.prompts) == ["a", "b", "b!", "c", "new"]


def test_tool_runs_again_when_a_definition_that_it_names_changes(cli):
    code = """
        RATE = {rate}
        UNUSED = {unused}

        def convert(amount):
            return amount * RATE

        @tool(effect="read")
        def price(amount):{comment}
            print("live")
            return convert(amount)

        def workflow():
            return price(10)
    """
    cli("run", cli.draft(code.format(rate=2, unused=1, comment="")), "--id", "r")
    same = cli("resume", "r", "--code", cli.draft(code.format(rate=2, unused=5, comment="  # a remark")))
    changed = cli("resume", "r", "--code", cli.draft(code.format(rate=3, unused=5, comment="")))
    assert [(result.stdout, "live" in result.stderr) for result in (same, changed)] == [("20\n", False), ("30\n", True)]


def test_arguments_that_only_look_alike_are_other_requests(run):
    show = tool(effect="read")(lambda value: repr(value))
    values = [1, 1.0, True, "1", [1], (1,), {1}, {1: 1}, {"1": 1}]
    run(lambda: [show(value) for value in values])
    assert run(lambda: [show(value) for value in reversed(values)]) == [repr(value) for value in reversed(values)]


def test_branches_that_start_in_another_order_keep_their_own_answers(run):
    def race(first):
        gate = threading.Event()

        def branch(index):
            assert index == first or gate.wait(60)
            answer = llm("same")
            gate.set()
            return answer

        return parallel([lambda: branch(0), lambda: branch(1)])

    assert run(lambda: race(1)) == run(lambda: race(0)) == ["same 2", "same 1"]


def test_one_early_failed_branch_does_not_make_the_others_run_again(run):
    tries = []

    @tool(effect="read")
    def flaky(number):
        tries.append(number)
        if tries.count(number) == 1:
            raise ConnectionError

    def body():
        return parallel([lambda: flaky(1), lambda: llm("a"), lambda: llm("b"), lambda: flaky(2)])

    with pytest.raises(ConnectionError):
        run(body)
    assert run(body) == [None, "a 1", "b 1", None]


def test_read_after_a_new_write_is_fresh_but_only_for_that_path(run, workspace):
    for name in ("a.txt", "b.md"):
        (workspace / name).write_text("old")

    def look():
        return read_file("a.txt"), read_file("b.md"), list_files("*.md"), list_files("*.txt")

    run(look)
    for name in ("b.md", "c.md", "c.txt"):
        (workspace / name).write_text("outside")
    assert run(lambda: (write_file("a.txt", "new"), look())[1], frozen=True) == (
        "new",
        "old",
        ["b.md"],
        ["a.txt", "c.txt"],
    )


def test_clock_and_model_never_go_stale(run):
    first = run(lambda: (now(), llm("a")))
    assert run(lambda: (tool(lambda: None)(), now(), llm("a"))[1:]) == first
    assert first[0].tzinfo


def test_stale_edits_count_as_done_while_the_file_is_as_they_left_it(run, workspace):
    (workspace / "f").write_text("one")

    def edits():
        edit_file("f", "one", "one two")
        edit_file("f", "two", "two three")

    run(edits)
    run(lambda: (tool(lambda: None)(), edits()))
    assert (workspace / "f").read_text() == "one two three"
    assert run.last.warnings == []


@pytest.mark.parametrize("written", [True, False])
def test_file_write_that_was_cut_short_settles_itself(run, workspace, monkeypatch, written):
    (workspace / "f").write_text("x")
    replace = Workspace.replace

    def dying(*arguments, **options):
        if written:
            replace(*arguments, **options)
        raise Stop

    with monkeypatch.context() as patch:
        patch.setattr(Workspace, "replace", dying)
        run.cut_short(lambda: edit_file("f", "x", "xy"))
    for _ in range(2):
        run(lambda: edit_file("f", "x", "xy"))
    assert (workspace / "f").read_text() == "xy"


def test_retry_never_repeats_a_payment(run, charge):
    with pytest.raises(ZeroDivisionError):
        run(lambda: (charge(5), 1 / 0))
    moved = run(lambda: (write_file("f", ""), parallel([lambda: charge(amount=5, currency="EUR")]))[1], from_call=0)
    assert (moved, charge.made) == (["receipt 1"], [5])
    assert run(lambda: [charge(5), charge(5)]) == ["receipt 1", "receipt 2"]


def test_once_tool_is_known_by_its_key(run):
    send = tool(effect="once", key=lambda order, text: order)(lambda order, text: text)
    run(lambda: send(7, "Dear customer"))
    assert run(lambda: [send(7, "Hello"), send(8, "Hello")]) == ["Dear customer", "Hello"]


@pytest.mark.parametrize(("choice", "result", "made"), [("skip", None, [5]), ("retry", "receipt 2", [5, 5])])
def test_once_that_raised_pauses_the_resume_until_settled(run, charge, choice, result, made):
    charge.trouble.append(TimeoutError())
    with pytest.raises(TimeoutError):
        run(lambda: charge(5))
    with pytest.raises(InputNeeded):
        run(lambda: (llm("live"), charge(5)), retry_failed=True, from_call=0)
    [entry] = run.last.pending
    assert (run.last.status, entry["call"], run.prompts) == ("paused", "charge(amount=5)", [])
    with pytest.raises(Refused, match="not uncertain"):
        run(lambda: None, uncertain="999=skip")
    assert (run(lambda: charge(5), uncertain=f"{entry['id']}={choice}"), charge.made) == (result, made)


def test_once_that_was_not_performed_is_simply_tried_again(run, charge):
    charge.trouble.append(NotPerformed("declined"))
    with pytest.raises(NotPerformed):
        run(lambda: charge(5))
    assert run(lambda: charge(5)) == "receipt 2"


def test_tool_that_swallows_a_stop_has_no_outcome(run):
    @tool(effect="read")
    def careless():
        try:
            return llm("a")
        except BaseException:
            return "fallback"

    run.cut_short(careless, max_calls=0)
    assert run(careless, max_calls=1) == "a 1"


@pytest.mark.parametrize(("chained", "tries"), [(True, 2), (False, 1)])
def test_only_the_cause_of_a_fatal_error_is_discarded(run, chained, tries):
    calls = []

    @tool(effect="read")
    def failing():
        calls.append(1)
        raise KeyError("k")

    def body():
        try:
            failing()
        except KeyError as error:
            raise RuntimeError from (error if chained else None)

    for _ in range(2):
        with pytest.raises(RuntimeError):
            run(body)
    assert len(calls) == tries


def test_replies_behind_a_caught_judgment_error_replay_until_retry_failed(run):
    run.model = ScriptedModel(["Hmm", "Well", "YES"])

    def body():
        try:
            return conditional("Is it fine?", "text", lambda: "fine")
        except JudgmentError:
            return "unclear"

    assert [run(body), run(body), run(body, retry_failed=True)] == ["unclear", "unclear", "fine"]


def test_replayed_tool_takes_the_records_inside_it_and_counts_as_their_write(run):
    @tool(effect="read")
    def outer():
        write_file("f", "new")
        return llm("a")

    run(lambda: (write_file("f", "old"), read_file("f"), outer()))
    assert run(lambda: (outer(), llm("a"), read_file("f"))) == ("a 1", "a 2", "new")


def test_agentic_function_runs_again_as_a_model_tool_and_its_calls_replay(run):
    entered = []

    @agentic_function
    def helper() -> str:
        entered.append(1)
        return llm("inner")

    run.model = ScriptedModel([tool_call("helper"), "inner answer", "done"])
    assert [run(lambda: agent("work", [helper])) for _ in range(2)] == ["done", "done"]
    assert len(entered) == 2


def test_stored_history_grows_linearly_with_an_agents_turns(workspace, tmp_path, monkeypatch):
    def stored(turns):
        monkeypatch.setenv("OPENPROGRAM_HOME", str(tmp_path / str(turns)))
        run = Resumable()
        run.model = ScriptedModel([*[tool_call("page")] * turns, "done"])
        run(lambda: agent("read on", [page], max_iterations=turns + 1))
        return (tmp_path / str(turns) / "journal.db").stat().st_size

    @tool(effect="read")
    def page() -> str:
        return "x" * 2000

    assert stored(80) < 4.4 * stored(20)


def test_from_discards_later_calls_for_good(run):
    def body():
        return [llm("a"), llm("b"), llm("c")]

    run(body)
    run.cut_short(body, from_call=1, max_calls=3)
    assert run(body, max_calls=9) == ["a 1", "b 2", "c 2"]
    with pytest.raises(Refused, match="--from"):
        run(body, from_call=9)


def test_write_that_is_not_taken_is_warned_of_and_an_edit_stays(run, workspace):
    run(lambda: (write_file("a", "1"), write_file("b", "2")))
    (workspace / "a").write_text("mine")
    run(lambda: write_file("a", "1"))
    [left] = run.last.warnings
    assert "write_file(path='b'" in left
    assert (workspace / "a").read_text() == "mine"


def test_new_permissions_are_warned_of(run):
    run(lambda: agent("a"))
    assert run(lambda: agent("a"), allow=["http"]) == "a 2"
    assert "asked again" in run.last.warnings[0]


def test_stray_thread_joins_the_workers_run_but_may_not_write(cli):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def workflow():
            with ThreadPoolExecutor() as pool:
                return pool.submit(list_files).result(), str(pool.submit(write_file, "f", "").exception())
    """
    listed, error = cli("run", cli.draft(code), "--allow", "write", "--json").json["result"]
    assert (listed, "parallel" in error, len(cli("runs", "--json").json)) == ([], True, 1)


def test_cancel_from_another_thread_ends_a_request_in_flight(run):
    release = threading.Event()
    run.model = ScriptedModel(lambda _: (run.last.cancel(), release.wait(60), "late")[2])
    with ThreadPoolExecutor() as pool, pytest.raises(Cancelled):
        pool.submit(run, lambda: llm("slow")).result()
    release.set()
    assert run.last.status == "cancelled"

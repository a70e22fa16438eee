"""The embedded model's Planner: scripted plans are checked, written as drafts, and run."""

import ast
import re
import sys
import types

import pytest
import xlsxwriter
from support.small_model import Small

from openprogram import Runtime
from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.authoring import save_run
from openprogram.core.grants import Grants
from openprogram.embedded.planner import mentions, plan, sql
from openprogram.host.runs.drive import drive
from openprogram.host.runs.prepare import prepare_task
from openprogram.journal import open_journal
from openprogram.planner import look
from openprogram.planner.check import check_draft
from openprogram.planner.plan import CannotPlan, PackageInfo, Parameter, PlanRequest
from openprogram.tools import CommandResult

WRITE = ["write"]
PETS = {"pets/a.txt": "cat Tom 3", "pets/b.txt": "dog Rex 9", "pets/c.txt": "cat Ivy 8", "pets/.hidden": "cat Cy 1"}
TOWNS = {"towns.csv": "city;kind;size\nAlba;old;5\nBrig;new;7\nCork;old;12\nDax;old;\n"}
CALLS = {
    "calls.csv": "id,state,note\n1,open,my cat Tom 3 is ill\n2,shut,my cat Ivy 8 is lost\n3,open,my dog Rex 9 is here\n"
}
DAYS = {"t.csv": "day\n2025-03-09\n2025-04-20\n2025-05-30\n"}
COLUMNS = {
    "cat": "check: The pet is a cat.",
    "feline": "check: The pet is a cat.",
    "fits": "check: The pet is a cat.",
    "age": "number: the age",
    "name": "string: its name",
    "content": "string: its name",
    "sort": "label: the sort of pet (cat, dog)",
}


def pets(prompt):
    """Answers any question about one pet."""
    if "Formula?" in prompt:
        return "judge"
    kind, name, age = re.search(r"(cat|dog) (\w+) (\d)", prompt).groups()
    if "From this text" in prompt or "<document>" in prompt:
        return {"name": name, "content": name, "age": int(age)}
    return kind if "Options:" in prompt else ("YES" if kind == "cat" else "NO") if "Condition" in prompt else name


def doubts_in(made):
    """Those that the plan gives whatever it finds."""
    statements = ast.parse(made.code).body[-1].body
    calls = (node.value for node in statements if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
    return tuple(call.args[0].value for call in calls if ast.unparse(call.func) == "warn")


@pytest.fixture
def do(workspace, monkeypatch):
    """Plans a task of some `kind` from scripted replies, and runs the draft. `do.asked` has the requests for plans.

    Once the replies run out, the last is given again. `reading` is what the model reads in a whole table, if that is
    not the query's result, and `fits` says whether a result looks like what was asked for.
    """

    def plan_and_run(
        task,
        files,
        *plans,
        kind="filter",
        work=pets,
        allow=(),
        stand_ins=(),
        arguments=(),
        alike=None,
        reading=None,
        fits="YES",
        **request,
    ):
        for name, text in files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text)

        def reply(prompt):
            if prompt.endswith("Reply YES or NO."):
                return "YES" if reading is None else "NO"
            if prompt.endswith("Reply with only the answer."):
                return {"answer": reading or ""}
            if "\nResult: " in prompt:
                return fits
            if model.requests[-1].role != "planner":
                return work(prompt)
            if prompt.startswith("Files: "):
                return kind
            if column := re.search(r"\nColumn: (.+)", prompt):
                return f"{column[1]} is a {COLUMNS[column[1]]}"
            plan_and_run.asked.append(model.requests[-1])
            return left.pop(0) if left else plans[-1]

        left, model = list(plans), Small(reply, alike=alike)
        if isinstance(kind, dict):
            model.rate = lambda prompt, choices: (
                {"YES": 1.0} if "YES" in choices else dict.fromkeys(choices, 0.0) | kind
            )
        plan_and_run.model, plan_and_run.events, plan_and_run.asked = model, [], []
        with Runtime(model=model, workspace=workspace, allow=allow, on_event=plan_and_run.events.append) as run:
            plan_and_run.run = run
            made = plan_and_run.plan = plan(PlanRequest(task, current().run_info, **request))
            assert not left
            if "workflows." in made.code:
                return made.code
            assert check_draft(made.code, Grants()) == []
            module = types.ModuleType("__draft__")
            monkeypatch.setitem(sys.modules, "__draft__", module)
            vars(module).update(draft_namespace(), **dict(stand_ins))
            exec(compile(made.code, "draft.py", "exec"), vars(module))
            return module.workflow(**dict(arguments))

    return plan_and_run


@pytest.mark.parametrize(
    ("task", "files", "reply", "result"),
    [
        ("Size of the old ones", TOWNS, "SELECT SUM(size) FROM towns WHERE kind = 'old'", 17),
        ("The 2 biggest", TOWNS, "SELECT city FROM towns ORDER BY size DESC LIMIT 2", ["Cork", "Brig"]),
        (
            "Count by kind",
            TOWNS,
            "SELECT kind, COUNT(*) AS n FROM towns GROUP BY kind",
            [{"kind": "new", "n": 1}, {"kind": "old", "n": 3}],
        ),
        (
            "On both lists?",
            {"a.txt": "x\ny\nz\n", "b.txt": "w\nz\nv\n"},
            "SELECT line FROM a INTERSECT SELECT line FROM b",
            ["z"],
        ),
        (
            "Sum the 200s",
            {"x.log": "GET 200 5\nGET 404 7\nPUT 200 30\n"},
            "SELECT SUM(word3) FROM x WHERE word2 = 200",
            35,
        ),
        ("Add up q/", {"q/1.csv": "k,n\na,1\nb,2\n", "q/2.csv": "k,n\nc,4\n"}, "SELECT SUM(n) FROM q", 7),
        ("Add up order.txt", {"order.txt": "k\tn\na\t1\nb\t2\n"}, "SELECT SUM(n) FROM order_2", 3),
        ("Top loss", {"t.csv": "k,Net $ loss\na,1\nb,2\n"}, 'SELECT MAX("Net $ loss") FROM t', 2),
        ("The largest", {"n.txt": "9\n10.5\n-2\n"}, "SELECT MAX(line) FROM n", 10.5),
        ("Who comes first?", {"guests.txt": "Noor\nIda\nPia\n"}, "SELECT MIN(guest) FROM guests", "Ida"),
        ("Who comes last?", {"guests.txt": "Noor\nIda\nPia\n"}, "SELECT MAX(guests) FROM guests", "Pia"),
        ("How many in April?", DAYS, "SELECT COUNT(*) FROM t WHERE strftime('%m', day) = 4", 1),
        ("How many in April?", DAYS, "SELECT COUNT(*) FROM t WHERE day = '2025-04'", 1),
        ("Which pets are cats?", PETS, "SELECT file FROM pets WHERE cat", ["pets/a.txt", "pets/c.txt"]),
        ("哪些不是猫？", PETS, "SELECT file FROM pets WHERE NOT cat;", ["pets/b.txt"]),
        ("Cats over 5", PETS, "SELECT name FROM pets WHERE cat AND age > 5", ["Ivy"]),
        ("Name the pets", PETS, "SELECT text FROM pets", ["Tom", "Rex", "Ivy"]),
        ("The median size", TOWNS, "SELECT MEDIAN(size) FROM towns", 7),
        ("The smallest", TOWNS, "SELECT city FROM towns ORDER BY size LIMIT 1", ["Alba"]),
        (
            "After Brig",
            TOWNS,
            "SELECT city FROM towns WHERE rowid = (SELECT rowid FROM towns WHERE city = 'Brig') + 1",
            ["Cork"],
        ),
        (
            "Brig less Alba",
            TOWNS,
            "SELECT (SELECT size FROM towns WHERE city = 'Brig') - (SELECT MIN(size) FROM towns)",
            2,
        ),
        ("Count cats", PETS, "SELECT COUNT(*) FROM pets WHERE feline = TRUE", 2),
        (
            "Count each: cat or dog",
            PETS,
            "SELECT COUNT(*) AS n FROM pets GROUP BY sort",
            [{"sort": "cat", "n": 2}, {"sort": "dog", "n": 1}],
        ),
    ],
)
def test_plan_becomes_a_draft_that_gives_the_answer(do, task, files, reply, result):
    assert do(task, files, reply) == result
    assert (doubts_in(do.plan), do.plan.permissions) == ((), ())


@pytest.mark.parametrize(
    ("task", "kind", "replies", "result"),
    [
        ("Who is in b.txt?", "question", [], "Rex"),
        ("Say cat or not for b.txt", "if", ['if b: The pet is a cat.\n"cat" else "not"'], "not"),
        ("Is b.txt a Cat or a dog?", "choose", ["choose b: cat | dog"], "dog"),
        ("Who is in b.txt?", "choose", ["choose b: Tom | Ivy"] * 2, "Rex"),
        ("Who follows the pet of a.txt? See b.txt", "lookup", ["ask a: Who?\nask b: Who follows?"], "Rex"),
    ],
)
def test_plan_on_whole_texts_gives_the_answer(do, task, kind, replies, result):
    assert do(task, PETS, *replies, kind=kind) == result
    assert doubts_in(do.plan) == ()


def test_nearest_examples_settle_a_kind_that_the_model_is_unsure_of(do):
    options = {"kind": {"summarise": 0.6, "question": 0.4}, "work": lambda prompt: prompt.split("\n")[-1]}
    assert do("Who is in b.txt?", PETS, "write b: Sum it up.", **options) == "Sum it up."
    assert do("Who is in b.txt?", PETS, alike=lambda _, other: 0.7 * ("keys" in other), **options) == "Who is in b.txt?"


def test_kind_that_no_shape_is_likely_for_is_a_warning(do):
    do("Hm, towns", TOWNS, "SELECT city FROM towns", kind={"filter": 0.4, "write": 0.3, "replace": 0.3})
    assert "not sure what kind" in doubts_in(do.plan)[0]


def test_values_of_the_task_are_parameters(do):
    reply = "SELECT city, ROUND(size, 2) AS size FROM towns WHERE kind = 'old' ORDER BY size DESC LIMIT 2"
    assert do("Top 2 old ones", TOWNS, reply, arguments={"kind": "new", "count": 1}) == [{"city": "Brig", "size": 7}]
    assert 'def workflow(file="towns.csv", kind="old", count=2):' in do.plan.code
    assert do.plan.summary == f"Read towns.csv, and compute {reply}."


def test_number_that_a_file_lacks_is_missing(do):
    def work(prompt):
        return {"age": None} if "Rex" in prompt else pets(prompt)

    assert do("Total age", PETS, "SELECT SUM(age) FROM pets", work=work) == 11
    assert ["missing in pets/b.txt" in entry["message"] for entry in do.run.missing] == [True]


def test_no_row_that_the_model_finds_fitting_is_a_warning(do):
    assert do("Cats over 8", PETS, "SELECT file FROM pets WHERE cat AND age > 8") == []
    assert ["nothing that fits" in event.text for event in do.events if event.type == "warning"] == [True]


def test_exact_filter_runs_before_the_model_sees_a_row(do):
    assert do("Open calls on cats", CALLS, "SELECT id FROM calls WHERE state = 'open' AND cat") == [1]
    assert not any("Ivy" in prompt for prompt in do.model.prompts)
    assert do("Cats with a 3", PETS, "SELECT file FROM pets WHERE text LIKE '%3%' AND cat") == ["pets/a.txt"]
    assert not any("Ivy" in prompt for prompt in do.model.prompts)


@pytest.mark.parametrize(
    ("where", "filters"),
    [
        ("a = 1 AND new AND b BETWEEN 2 AND 3 AND (c OR new) ORDER BY a", "a = 1 AND b BETWEEN 2 AND 3"),
        ("a = 'x AND new'", "a = 'x AND new'"),
        ("a = 1 AND b OR new", ""),
        ("a = 1 AND b > (SELECT AVG(b) FROM t)", ""),
    ],
)
def test_only_conditions_that_every_result_must_meet_are_filters(where, filters):
    assert sql.filter_without(f"SELECT a FROM t WHERE {where}", ["new"]) == filters


def test_text_of_a_task_or_a_model_cannot_become_code(do):
    odd = 'x"); import os #{0}\\'
    files = {"t.csv": "k,n\nit's,1\nb,2\n", **PETS}
    assert do("Sum where k is it's", files, "SELECT SUM(n) FROM t WHERE k = 'it''s'") == 1
    assert do(f"Who is in b.txt? {odd}", files, kind="question") == "Rex"
    assert odd in do.model.prompts[-1]


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ("SELECT SUM(age) FROM towns", "no such column: age"),
        ("SELECT kind, SUM(size) FROM towns", "needs GROUP BY kind"),
        ("SELECT SUM(size FROM towns", "syntax error"),
    ],
)
def test_plan_that_cannot_run_is_sent_back_before_any_work(do, wrong, complaint):
    assert do("Total size", TOWNS, wrong, "SELECT SUM(size) FROM towns") == 24
    assert complaint in do.asked[1].messages[-1].text


@pytest.mark.parametrize(
    ("task", "files", "reply", "doubt"),
    [
        ("Sizes over 6", TOWNS, "SELECT size FROM towns", "the figure 6"),
        ("Size of the OLD kind", TOWNS, "SELECT SUM(size) FROM towns WHERE kind = 'OLD'", "No row has 'OLD'"),
        ("Sizes over 99", TOWNS, "SELECT city FROM towns WHERE size > 99", "finds nothing"),
        ("Worst place", {"t.csv": "who,place\nAl,9th\nBo,10th\n"}, "SELECT MAX(place) FROM t", "orders place as text"),
        ("Total size", TOWNS, "SELECT SUM(size) FROM towns @0.2", "not sure of the query"),
        ("Total size", TOWNS, "SELECT SUM(size) FROM towns WHERE kind = 'old'", "chooses rows by kind"),
        ("Total size of each kind", TOWNS, "SELECT SUM(size) FROM towns", "names the column kind"),
    ],
)
def test_doubt_that_a_second_plan_shares_becomes_a_warning(do, task, files, reply, doubt):
    do(task, files, reply, reply)
    assert doubt in doubts_in(do.plan)[0]
    assert not do.run.missing


def test_second_plan_without_the_doubt_wins_and_the_first_is_shown(do):
    assert do("Sizes over 6", TOWNS, "SELECT size FROM towns", "SELECT size FROM towns WHERE size > 6") == [7, 12]
    assert doubts_in(do.plan) == (
        "The plan may be wrong. Another plan was SELECT size FROM towns, which gave 5; 7; 12; and 1 more.",
    )


def test_the_two_plans_share_no_example(do):
    do("Total size", TOWNS, "SELECT SUM(size) FROM towns")
    first, second = ({message.text for message in asked.messages if message.role == "assistant"} for asked in do.asked)
    assert len(first) > 9 < len(second)
    assert first.isdisjoint(second)


@pytest.mark.parametrize(
    ("second", "doubt"),
    [
        ("SELECT SUM(size) AS total, COUNT(*) FROM towns", ""),
        ("SELECT MAX(size) FROM towns @0.5", "SELECT MAX(size) FROM towns, which gave 12"),
        ("SELECT SUM(age) FROM towns", "No second plan"),
    ],
)
def test_sum_is_sure_only_if_a_second_plan_gives_it_too(do, second, doubt):
    assert do("Total size", TOWNS, "SELECT SUM(size) FROM towns", second) == 24
    assert [doubt in warning for warning in doubts_in(do.plan)] == [True] * bool(doubt)


@pytest.mark.parametrize(
    ("second", "warns"),
    [
        ("SELECT SUM(years) FROM pets", False),
        ("SELECT MAX(age) FROM pets @0.5", True),
        ("SELECT name, SUM(age) FROM pets GROUP BY name @0.5", True),
    ],
)
def test_plans_that_need_a_reader_are_compared_by_what_they_do(do, second, warns):
    assert do("Total age", PETS, "SELECT SUM(age) FROM pets", second) == 20
    assert any("Another plan" in warning for warning in doubts_in(do.plan)) == warns


@pytest.mark.parametrize(
    ("second", "warns"), [("SELECT low, team FROM t ORDER BY low DESC", False), ("SELECT team, high FROM t", True)]
)
def test_results_agree_only_if_the_same_cells_stand_together(do, second, warns):
    do("A figure for each", {"t.csv": "team,low,high\nAlba,1,2\nBrig,2,1\n"}, "SELECT team, low FROM t", second)
    assert bool(doubts_in(do.plan)) == warns


def test_plan_whose_only_rival_has_a_fault_is_not_sure(do):
    files = {"a.csv": "size\n1\n2\n", "b.csv": "size\n4\n8\n"}
    both = "SELECT (SELECT SUM(size) FROM a) + (SELECT SUM(size) FROM b)"
    assert do("Total size in a.csv and b.csv", files, "SELECT SUM(size) FROM a", both) == 15
    assert (do.run.missing, "No second plan" in doubts_in(do.plan)[0]) == ([], True)


def test_without_a_look_no_result_reaches_the_model_or_the_draft(do):
    do("Which is largest?", TOWNS, LARGEST, "SELECT city FROM towns ORDER BY size LIMIT 1", look=False)
    assert "Another plan" in doubts_in(do.plan)[0]
    assert not re.search("Cork|Alba", " ".join([do.plan.code, *do.model.prompts]))


def test_reply_that_is_no_query_is_not_run_as_another_step(do):
    """The engine drops a grammar that is too complex."""
    with pytest.raises(CannotPlan, match="not a plan"):
        do("Total size", TOWNS, "Sure: add up the sizes")


def test_model_sees_the_result_and_may_doubt_it(do):
    do("Who is largest?", TOWNS, "SELECT SUM(size) FROM towns", fits="NO")
    assert "Result: SUM(size) = 24" in do.model.prompts[-1]
    assert "does not look like" in doubts_in(do.plan)[0]


LARGEST = "SELECT city FROM towns ORDER BY size DESC LIMIT 1"


@pytest.mark.parametrize("reading", [None, "It is Cork."])
def test_query_that_a_reading_of_the_table_bears_out_needs_no_second_plan(do, reading):
    assert do("Which is largest?", TOWNS, LARGEST, reading=reading) == ["Cork"]
    assert (doubts_in(do.plan), len(do.asked)) == ((), 1)
    assert "Cork|old|12" in do.model.requests[-1].messages[0].text


@pytest.mark.parametrize(
    ("reply", "reading", "result", "by_query"),
    [
        (LARGEST, "Brig", ["Cork"], "gave Cork"),
        (LARGEST, "Alba, Brig, Cork, Dax or Fez", ["Cork"], "gave Cork"),
        (f"{LARGEST} @0.1", "Brig", "Brig", "gave Cork"),
        ("SELECT MIN(size) - MAX(size) FROM towns", "7", -7, "gave -7"),
        ("SELECT COUNT(*) FROM towns @0.1", "3 towns", 4, "gave 4"),
        ("SELECT city FROM towns WHERE kind = 'big'", "Cork", "Cork", "gave nothing"),
        ("SELECT city FROM cities", "Cork", "Cork", "no query could run"),
    ],
)
def test_query_and_reading_that_differ_are_both_shown(do, reply, reading, result, by_query):
    assert do("Which is largest?", TOWNS, reply, reading=reading) == result
    [doubt] = doubts_in(do.plan)
    assert f"reading the table gave {reading!r}" in doubt
    assert by_query in doubt


def test_reading_is_given_where_the_result_is_the_wrong_kind_of_thing(do):
    assert do("Which is largest?", TOWNS, "SELECT MAX(size) FROM towns", reading="Cork", fits="NO") == "Cork"


def test_query_that_is_only_half_sure_needs_the_reading_to_give_its_result(do):
    assert do("Which is largest?", TOWNS, f"{LARGEST} @0.45", reading="Brig") == ["Cork"]
    assert not any(prompt.endswith("Reply YES or NO.") for prompt in do.model.prompts)
    assert "gave 'Brig'" in doubts_in(do.plan)[0]


def test_reading_that_agrees_with_a_wild_guess_leaves_a_doubt(do):
    do("Which is largest?", TOWNS, f"{LARGEST} @0.1", reading="Cork")
    assert "not sure of the query" in doubts_in(do.plan)[0]


def test_reading_and_query_that_both_find_nothing_are_not_said_to_differ(do):
    assert (
        do("How many are old and 7?", TOWNS, "SELECT COUNT(*) FROM towns WHERE size = 7 AND kind = 'old'", reading="0")
        == 0
    )
    assert doubts_in(do.plan) == ("The plan may be wrong. The query finds nothing.",)


def test_draft_that_reads_a_table_runs_confined_and_is_saved(workspace, cli):
    def reply(prompt):
        if prompt.endswith("Reply with only the answer."):
            return {"answer": "Cork"}
        return "filter" if prompt.startswith("Files: ") else "SELECT city FROM cities"

    (workspace / "towns.csv").write_text(TOWNS["towns.csv"])
    with Small(reply) as model, open_journal() as journal:
        journal.runs_here = False  # so that no real model is looked for
        run = drive(
            journal, prepare_task(journal, "Which is largest?", {}, "r"), lambda event: None, None, stand_in=model
        )
        assert (run.status, run.result) == ("completed", "Cork")
        assert save_run("r", "largest", {}).commit
    assert cli("test", "largest").returncode == 0


def test_cell_with_half_an_emoji_is_named_as_the_cause(do):
    files = {"t.json": '[{"name": "Ann \\ud83d", "size": 1}, {"name": "Bob", "size": 2}]'}
    with pytest.raises(CannotPlan, match="surrogates"):
        do("Total size", files, "SELECT SUM(size) FROM t")


def test_long_cell_is_found_by_its_start(do):
    files = {"t.csv": "site,n\nAtwater Library Of The Mechanics Institute Of Montreal,1\nDock,2\n"}
    do("Which is the library?", files, "SELECT site FROM t")
    assert "site LIKE 'Atwater Library Of The Mechanics Institu%'" in do.asked[0].messages[-1].text


def test_small_numbers_that_differ_do_not_agree(do):
    do("Total rate", {"t.csv": "k,rate\na,0.01\nb,0.03\n"}, "SELECT SUM(rate) FROM t", "SELECT MIN(rate) FROM t @0.5")
    assert "Another plan" in doubts_in(do.plan)[0]


def test_loose_file_with_no_text_leaves_the_run_incomplete(do):
    files = {name[5:]: text for name, text in PETS.items()} | {"d.mp3": "purr"}
    assert do("Which are cats?", files, "SELECT file FROM files WHERE cat") == ["a.txt", "c.txt"]
    assert [entry["message"] for entry in do.run.missing] == ["d.mp3 was not read, since it has no text"]


def test_model_is_told_which_column_has_the_words_of_the_task(do):
    files = {"t.csv": "club,coach\nLeeds United,José Abundis\nThe Reds,Ann Leeds\nHull,Bo\n"}
    do("Which club did jose coach, not Bo?", files, "SELECT club FROM t")
    assert "\nCells with the task's words: coach = 'José Abundis'; coach = 'Bo'\n" in do.asked[0].messages[-1].text


@pytest.mark.parametrize(
    ("task", "is_told"),
    [("How many in April?", True), ("¿Cuántos en abril?", True), ("After 5 April?", False), ("Who may go?", False)],
)
def test_month_that_the_task_names_is_found_among_dates(do, task, is_told):
    do(task, DAYS, "SELECT day FROM t")
    assert ("words: strftime('%m', day) = '0" in do.asked[0].messages[-1].text) == is_told


@pytest.mark.parametrize(
    ("task", "files", "reply", "kind", "cause"),
    [
        ("Join towns.csv and calls.csv", TOWNS | CALLS, "SELECT city FROM towns", "plan", "names calls.csv"),
        ("List towns.csv in out.txt", TOWNS, "SELECT city FROM towns", "plan", "names out.txt"),
        (
            "Which pets are cats?",
            PETS | {"pets/d.mp3": "purr"},
            "SELECT file FROM pets WHERE cat",
            "file",
            "pets/d.mp3",
        ),
        (
            "Which pets are cats?",
            PETS | {"pets/d.txt": "cat Al 1.\n\n" * 600},
            "SELECT file FROM pets WHERE cat",
            "page",
            "pets/d.txt",
        ),
    ],
)
def test_known_fault_and_unread_file_leave_the_run_incomplete(do, task, files, reply, kind, cause):
    do(task, files, reply)
    assert [(entry["kind"], cause in entry["message"]) for entry in do.run.missing] == [(kind, True)]


@pytest.mark.parametrize(("task", "sheet", "lacks"), [("Total size", "Alba", 1), ("Total size in Fez", "Fez", 0)])
def test_sheets_that_the_model_is_not_shown_leave_the_run_incomplete(do, workspace, task, sheet, lacks):
    with xlsxwriter.Workbook(workspace / "towns.xlsx") as book:
        for name in ("Alba", "Brig", "Cork", "Dax", "Fez"):
            page = book.add_worksheet(name)
            page.write_column("A1", ["street", "High", "Low"])
            page.write_column("B1", ["size", 1, 2])
    assert do(task, {}, f"SELECT SUM(size) FROM {sheet}") == 3
    assert ["did not see 'Fez'" in entry["message"] for entry in do.run.missing] == [True] * lacks


def test_recording_beside_files_with_no_suffix_leaves_the_run_incomplete(do):
    files = {"pets/a": "cat Tom 3", "pets/b": "dog Rex 9", "pets/d.mp3": "x"}
    assert do("Which pets are cats?", files, "SELECT file FROM pets WHERE cat") == ["pets/a"]
    assert ["pets/d.mp3" in entry["message"] for entry in do.run.missing] == [True]


def test_files_beyond_the_folders_that_the_planner_lists_are_read(do, monkeypatch):
    monkeypatch.setattr(look, "_FOLDERS_ENTERED", 4)
    files = {f"pets/{number}/a.txt": "cat Tom 3" for number in range(9)} | {"pets/.b.txt": "cat Cy 1"}
    assert do("How many files are in pets/?", files, "SELECT COUNT(*) FROM pets") == 9


@pytest.mark.parametrize("names", [["A+", "A-", "A"], ["C", "C#", "C++"], ["1.5", "5.1", "-1.5"]])
def test_names_that_differ_by_a_sign_are_groups_of_their_own(do, names):
    files = {f"notes/{at}.txt": f"Grade\n{name}" for at, name in enumerate(names)}
    options = {"work": lambda prompt: {"name": prompt.split("\n")[2]}}
    counts = do("Count by name", files, "SELECT name, COUNT(*) AS n FROM notes GROUP BY name", **options)
    assert [row["n"] for row in counts] == [1, 1, 1]


def test_same_words_in_another_order_are_not_one_group_in_silence(do):
    files = {"notes/a.txt": "Hull to York", "notes/b.txt": "York to Hull"}
    options = {"work": lambda prompt: {"name": prompt.split("\n")[1]}}
    do("Count by name", files, "SELECT name, COUNT(*) AS n FROM notes GROUP BY name", **options)
    assert do.run.warnings == ["'York to Hull' was counted as 'Hull to York'"]


def test_names_that_a_reader_copied_with_more_words_are_one_group(do):
    files = {f"notes/{at}.txt": name for at, name in enumerate(["Tom", "name Tom", "Tom again", "Ivy"])}
    options = {"work": lambda prompt: {"name": prompt.split("\n")[1]}}
    counts = do("Count by name", files, "SELECT name, COUNT(*) AS n FROM notes GROUP BY name", **options)
    assert counts == [{"name": "Ivy", "n": 1}, {"name": "Tom", "n": 3}]
    assert [event.text for event in do.events if event.type == "warning"] == ["'Tom again' was counted as 'Tom'"]


@pytest.mark.parametrize(("quote", "warns"), [("A dog costs 12.", False), ("A cat costs 9.", True)])
def test_answer_from_a_text_is_doubted_if_the_model_points_to_another_sentence(do, quote, warns):
    options = {
        "kind": "question",
        "work": lambda prompt: quote if "Copy the" in prompt else re.search(r"\d+", prompt)[0],
    }
    assert do("What does a dog cost?", {"fees.txt": "A dog costs 12. A cat costs 9."}, **options) == "12"
    assert [quote in event.text for event in do.events if event.type == "warning"] == [True] * warns


def test_search_for_ordinary_words_in_free_text_becomes_a_check(do):
    assert do("Calls about felines", CALLS, "SELECT id FROM calls WHERE note LIKE '%feline%'") == [1, 2]
    reply = "SELECT id FROM calls WHERE state = 'open' AND note LIKE '%feline%' OR note LIKE '%kitten%'"
    assert do("Open calls about felines", CALLS, reply) == [1]
    assert do("Calls about felines", CALLS, "SELECT note FROM calls WHERE feline")[0]["id"] == 1
    assert do('Calls with "dog"', CALLS, "SELECT id FROM calls WHERE note LIKE '%dog%'") == [3]
    assert not any(request.role == "judge" for request in do.model.requests)


@pytest.mark.parametrize(("test", "total"), [("= 'cat food'", 5), ("LIKE '%feline%'", 5), ("= 'bones'", 4)])
def test_category_that_a_table_of_names_lacks_is_judged(do, test, total):
    def work(prompt):
        return "judge" if "Formula?" in prompt else "YES" if 'Text: """cat' in prompt else "NO"

    files, task = (
        {"t.csv": "what,cost\ncat food,2\nbones,4\ncat toy,3\n"},
        f"Cost of {'bones' if total == 4 else 'felines'}",
    )
    assert do(task, files, f"SELECT SUM(cost) FROM t WHERE what {test}", work=work) == total


def test_nearest_example_follows_the_fixed_ones(do):
    do("Share?", TOWNS, "SELECT size FROM towns", alike=lambda _, other: 0.9 * ("percentage" in other))
    request = do.asked[0]
    assert "percentage" in request.messages[request.fixed_messages].text
    assert not any("towns" in message.text for message in request.messages[: request.fixed_messages])


def test_without_a_look_the_model_sees_no_value(do):
    do("Total size", TOWNS, "SELECT SUM(size) FROM towns", look=False)
    assert do.asked[0].messages[-1].text == "towns (4 rows): city, kind, size\nTask: Total size"


def test_second_run_writes_over_its_own_result_and_does_not_read_it(do, workspace):
    files = {name[5:]: text for name, text in PETS.items()}
    for _ in range(2):
        do("List cats in out.txt", files, "SELECT file FROM files WHERE cat\nsave out.txt", allow=WRITE)
        assert (workspace / "out.txt").read_text() == "a.txt\nc.txt\n"
    assert do.plan.permissions == ("write",)


def test_each_query_has_its_own_output(do, workspace):
    reply = "SELECT city FROM towns WHERE kind = 'new'\nsave new.txt\n"
    reply += "SELECT city, size FROM towns WHERE size = 12\nsave big.csv"
    do("Put the new kind in new.txt, and size 12 in big.csv", TOWNS, reply, allow=WRITE)
    assert [(workspace / name).read_text() for name in ("new.txt", "big.csv")] == ["Brig\n", "city,size\nCork,12\n"]


@pytest.mark.parametrize(
    ("action", "left"),
    [("move out/", "out/a.txt out/c.txt pets/b.txt"), ("delete", "pets/b.txt")],
)
def test_files_are_moved_and_deleted(do, workspace, action, left):
    task = "Take the cats out of pets/" + " to out/" * (action != "delete")
    do(task, PETS, f"SELECT file FROM pets WHERE cat\n{action}", kind=action.split()[0], allow=WRITE)
    assert sorted(str(path.relative_to(workspace)) for path in workspace.rglob("*.txt")) == left.split()
    assert f"\n{action.split()[0]}" in do.asked[0].messages[-2].text


@pytest.mark.parametrize(
    ("task", "kind", "action"),
    [
        ("Move the cats to out/", "move", "copy out/"),
        ("Put the cats in out/", "filter", "save out/"),
        ("Which cats can go?", {"delete": 0.6, "filter": 0.4}, "delete"),
    ],
)
def test_files_get_only_the_action_that_the_model_first_named(do, task, kind, action):
    with pytest.raises(CannotPlan, match="not a plan"):
        do(task, PETS, *[f"SELECT file FROM pets WHERE cat\n{action}"] * 4, kind=kind, allow=WRITE)


def test_folder_that_is_only_filled_is_not_missed_as_a_source(do):
    reply = "SELECT file FROM pets WHERE cat\nmove old/"
    do("Move the cats from pets/ to old/", PETS | {"old/x.txt": "dog Al 1"}, reply, kind="move", allow=WRITE)
    assert doubts_in(do.plan) == ()


def test_answer_may_quote_the_word_unknown(do):
    do("What failed?", {"make.txt": "unknown type"}, kind="question", work=lambda _: "An unknown type")
    assert not [event for event in do.events if event.type == "warning"]


def test_replacement_keeps_to_whole_words_and_to_the_files_meant(do, workspace):
    files = {"src/a.py": "user = users[0]\n", "src/b.py": "pass\n", "docs/c.md": "user\n"}
    reply = 'replace src:\n"user" => "member"\nsave same'
    assert do("Rename user to member in src/", files, reply, kind="replace", allow=WRITE) == {"changed": ["src/a.py"]}
    assert [(workspace / name).read_text() for name in files] == ["member = users[0]\n", "pass\n", "user\n"]


def test_renaming_that_quotes_one_line_of_one_file_reaches_all_the_named_files(do, workspace):
    files = {"a.py": "from b import calc\ncalc(1)\n", "b.py": "def calc(n): ...\n"}
    reply = 'replace a:\n"from b import calc" => "from b import net"\n"(1)" => "(1)"'
    do("Rename calc to net in a.py and b.py", files, reply, kind="replace", allow=WRITE)
    assert [(workspace / name).read_text() for name in files] == ["from b import net\nnet(1)\n", "def net(n): ...\n"]


def test_replacement_that_the_task_does_not_spell_out_is_a_warning_or_is_refused(do, workspace):
    files, options = {"a.ini": "debug: true\n"}, {"kind": "replace", "allow": WRITE}
    replies = ['replace a:\n"debug: true" => "debug: false"'] * 2
    with pytest.raises(CannotPlan, match="does not say to replace"):
        do("Tidy a.ini", files, *replies, **options)
    do("Turn debug off in a.ini", files, replies[0], **options)
    assert ((workspace / "a.ini").read_text(), "does not say" in doubts_in(do.plan)[0]) == ("debug: false\n", True)


def test_rewritten_files_lose_their_code_fences_and_broken_code_is_not_written(do, workspace):
    files, reply = {"src/a.py": "a = 1\n", "src/sub/b.py": "b = 1\n"}, "write src: Tidy it.\nsave new/"
    with pytest.raises(SyntaxError):
        do("Tidy src/ into new/", files, reply, kind="write", work=lambda _: "a = (", allow=WRITE)
    assert not (workspace / "new").exists()
    do("Tidy src/ into new/", files, reply, kind="write", work=lambda _: "Here:\n```python\nx = 2\n```", allow=WRITE)
    assert (workspace / "new/sub/b.py").read_text() == "x = 2\n"


def test_question_about_a_long_text_reads_only_passages(do):
    text = "The pool is open.\n\n" * 2000 + "Our dog Rex 9 costs extra.\n\n" + "The gym is shut.\n\n" * 2000
    assert do("What about animals?", {"guide.txt": text}, "answer: dog", kind="question") == "Rex"
    assert len(do.model.prompts[-1]) < 4000


@pytest.mark.parametrize("replies", [["UNKNOWN", "Rex"], ["UNKNOWN"] * 3])
def test_next_passages_are_read_if_the_best_hold_no_answer_and_the_run_is_incomplete_if_none_does(do, replies):
    files, left = dict.fromkeys(["a.txt", "b.txt"], "The dog barks.\n\n" * 2000), iter(replies)
    options = {"kind": "question", "work": lambda _: next(left)}
    assert do("Name the dog in a.txt or b.txt", files, "answer: dog", **options) == replies[-1]
    assert bool(do.run.missing) == (replies[-1] == "UNKNOWN")


def test_question_never_overwrites_the_file_that_it_is_about(do, workspace):
    assert (
        do("Who is in b.txt?", PETS, "write b: Name it.\nsave same", "write b: Name it.", kind="write", allow=WRITE)
        == "Rex"
    )
    assert (workspace / "pets/b.txt").read_text() == PETS["pets/b.txt"]


def test_length_is_measured_and_tried_again(do):
    replies = iter(["a b c d", 'count("words") <= 3', "a b", 'count("words") <= 3'])
    reply = "write b: Sum it up.\nlimit 3 words"
    assert do("Sum up b.txt in 3 words", PETS, reply, kind="summarise", work=lambda _: next(replies)) == "a b"


@pytest.mark.parametrize("repair", ["x = 2", "x = 3"])
def test_fix_is_kept_only_if_the_command_passes(do, workspace, repair):
    def run_command(command):
        return CommandResult(int("2" not in (workspace / "a.py").read_text()), "", "AssertionError")

    def fix():
        options = {"work": lambda _: f"```\n{repair}\n```", "allow": WRITE, "stand_ins": {"run_command": run_command}}
        return do("Fix a.py until `sh t` passes", {"a.py": "x = 1\n"}, "fix a: sh t", kind="fix", **options)

    if repair == "x = 2":
        assert "now passes" in fix()
    else:
        with pytest.raises(RuntimeError, match="still fails"):
            fix()
    assert (workspace / "a.py").read_text() == ("x = 2\n" if repair == "x = 2" else "x = 1\n")
    assert do.plan.permissions == ("shell", "write")


@pytest.mark.parametrize(
    ("task", "files", "plans", "message"),
    [
        ("Sum tonws.csv", TOWNS, ["SELECT SUM(size) FROM towns"] * 4, "tonws.csv, which is not in the workspace"),
        ("Drop it", TOWNS, ["SELECT city FROM towns\ndelete"] * 4, "not a plan.*--planner-model"),
        ("Sum t.csv", {"t.csv": "day,n\n03/04/2025,1\n05/06/2025,2\n"}, [], "day_first"),
        ("Greet. " * 600, {}, [], "4,199 characters"),
    ],
)
def test_task_that_cannot_be_done_fails_before_any_work(do, task, files, plans, message):
    with pytest.raises(CannotPlan, match=message):
        do(task, files, *plans)


@pytest.mark.parametrize(
    ("task", "new"),
    [
        ("Sum a.csv into out/sum.txt.", ["out/sum.txt"]),
        ("Do docs/ link to old.example.org, e.g. and/or https://x.org/a.html?", []),
        ("把a.csv存为表.txt", ["存为表.txt"]),
        ('Read my notes.txt into "new list.md"', ["new list.md"]),
    ],
)
def test_new_paths_are_found_in_the_task(workspace, task, new):
    found = mentions.new_paths(task, str(workspace), {"a.csv", "docs/", "my notes.txt"})
    assert [readings[0] for readings in found] == new


@pytest.mark.parametrize(
    ("task", "is_called"),
    [
        ("which pets report a crash", True),
        ("Which pets report a broken leg?", True),
        ("Which pets report no recent crash?", False),
    ],
)
def test_saved_package_takes_only_tasks_like_its_own(do, task, is_called):
    parameters = tuple(Parameter(name, "str", "''") for name in ("task", "folder", "criterion"))
    package = PackageInfo("damaged", "Which <folder> report a <criterion>?", "damaged(...)", parameters)
    result = do(task, PETS, "damaged" if is_called else "SELECT file FROM pets", packages=(package,))
    assert (f'return damaged("{task}")' in result) == is_called


@pytest.mark.parametrize("folder", ["pets", "barn"])
def test_package_gets_only_arguments_that_the_task_states(do, folder):
    parameters = (Parameter("task", "str", "''"), Parameter("folder", "str", None))
    package = PackageInfo("census", "Count animals.", "census(...)", parameters)
    plans = ["census", {"folder": folder}, *["SELECT file FROM pets"] * (folder == "barn")]
    assert ("folder=folder" in do("List the animals in pets", PETS, *plans, packages=(package,))) == (folder == "pets")

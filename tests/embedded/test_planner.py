"""The embedded model's Planner: scripted plans are checked, written as drafts, and run."""

import re
import sys
import types

import pytest
from support.small_model import Small

from openprogram import Runtime
from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.agentic_programming.scope import current
from openprogram.core.grants import Grants
from openprogram.embedded.planner import mentions, plan, sql, steps
from openprogram.embedded.planner.examples import library
from openprogram.embedded.planner.sources import Source
from openprogram.planner.check import check_draft
from openprogram.planner.plan import CannotPlan, PackageInfo, Parameter, PlanRequest
from openprogram.tools import CommandResult

WRITE = ["write"]
PETS = {"pets/a.txt": "cat Tom 3", "pets/b.txt": "dog Rex 9", "pets/c.txt": "cat Ivy 8", "pets/.hidden": "cat Cy 1"}
TOWNS = {"towns.csv": "city;kind;size\nAlba;old;5\nBrig;new;7\nCork;old;12\nDax;old;\n"}
CALLS = {
    "calls.csv": "id,state,note\n1,open,my cat Tom 3 is ill\n2,shut,my cat Ivy 8 is lost\n3,open,my dog Rex 9 is here\n"
}
CATS = "check cat: The pet is a cat.\n"


def pets(prompt):
    """Answers any question about one pet."""
    if "Formula?" in prompt:
        return "judge"
    kind, name, age = re.search(r"(cat|dog) (\w+) (\d)", prompt).groups()
    if "From this text" in prompt:
        return {"name": name, "age": int(age), "the_order": kind}
    return kind if "Options:" in prompt else ("YES" if kind == "cat" else "NO") if "Condition" in prompt else name


@pytest.fixture
def do(workspace, monkeypatch):
    """Plans a task from scripted replies, and runs the draft. `do.plan` and `do.model` are kept for a closer look."""

    def plan_and_run(task, files, *plans, work=pets, allow=(), stand_ins=(), arguments=(), alike=None, **request):
        for name, text in files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text)
        left = list(plans)
        model = Small(lambda prompt: left.pop(0) if model.requests[-1].role == "planner" else work(prompt), alike=alike)
        plan_and_run.model, plan_and_run.events = model, []
        with Runtime(model=model, workspace=workspace, allow=allow, on_event=plan_and_run.events.append):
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
        ("Which pets are cats?", PETS, CATS + "SELECT file FROM pets WHERE cat", ["pets/a.txt", "pets/c.txt"]),
        ("哪些不是猫？", PETS, "string cat: The pet is a cat.\nSELECT file FROM pets WHERE NOT cat", ["pets/b.txt"]),
        (
            "Cats over 5",
            PETS,
            CATS + "number age: the age\nstring name: its name\nSELECT name FROM pets WHERE cat AND age > 5",
            ["Ivy"],
        ),
        ("Count cats", PETS, CATS + "SELECT COUNT(*) FROM pets WHERE feline", 2),
        ("Top loss in 24_a.csv", {"24_a.csv": "k,Net $ loss\na,1\nb,2\n"}, "SELECT MAX(Net $ loss) FROM 24_a.csv", 2),
        ("Count each", PETS, "label kind: cat | dog\nSELECT COUNT(*) FROM pets GROUP BY kind", [2, 1]),
        ("Their orders", PETS, "string order: the order\nSELECT order FROM pets ORDER BY file", ["cat", "dog", "cat"]),
        ("Who is in b.txt?", PETS, "answer b: who", "Rex"),
        ("Say cat or not for b.txt", PETS, 'if b: The pet is a cat.\n"cat" else "not"', "not"),
    ],
)
def test_plan_becomes_a_draft_that_gives_the_answer(do, task, files, reply, result):
    assert do(task, files, reply) == result
    assert (do.plan.warnings, do.plan.permissions) == ((), ())


def test_values_of_the_task_are_parameters(do):
    reply = "SELECT city, ROUND(size, 2) AS size FROM towns WHERE kind = 'old' ORDER BY size DESC LIMIT 2"
    assert do("Top 2 old ones", TOWNS, reply, arguments={"kind": "new", "count": 1}) == [{"city": "Brig", "size": 7}]
    assert 'def workflow(file="towns.csv", kind="old", count=2):' in do.plan.code
    assert do.plan.summary == f"Read towns.csv, and compute {reply}."


def test_number_that_a_file_lacks_is_a_warning(do):
    def work(prompt):
        return {"age": None if "Rex" in prompt else 2}

    assert do("Total age", PETS, "number age: the age\nSELECT SUM(age) FROM pets", work=work) == 4
    assert ["missing in pets/b.txt" in event.text for event in do.events if event.type == "warning"] == [True]


def test_exact_filter_runs_before_the_model_sees_a_row(do):
    assert do("Open calls on cats", CALLS, CATS + "SELECT id FROM calls WHERE state = 'open' AND cat") == [1]
    assert not any("Ivy" in prompt for prompt in do.model.prompts[1:])
    assert do("Cats with a 3", PETS, CATS + "SELECT file FROM pets WHERE text LIKE '%3%' AND cat") == ["pets/a.txt"]
    assert not any("Ivy" in prompt for prompt in do.model.prompts[1:])


@pytest.mark.parametrize(
    ("where", "filters"),
    [
        ("a = 1 AND b BETWEEN 2 AND 3 AND (c OR d) ORDER BY a", ["a = 1", "b BETWEEN 2 AND 3", "(c OR d)"]),
        ("a = 'x AND y'", ["a = 'x AND y'"]),
        ("a = 1 AND b OR c", []),
        ("a = 1 AND b > (SELECT AVG(b) FROM t)", []),
    ],
)
def test_only_conditions_that_every_result_must_meet_are_filters(where, filters):
    assert sql.filters(f"SELECT a FROM t WHERE {where}") == filters


def test_text_of_a_task_or_a_model_cannot_become_code(do):
    odd = 'x"); import os #{0}\\'
    files = {"t.csv": "k,n\nit's,1\nb,2\n", **PETS}
    assert do("Sum where k is it's", files, "SELECT SUM(n) FROM t WHERE k = 'it''s'") == 1
    assert do(f"Who is in b.txt? {odd}", files, f"answer b: {odd}") == "Rex"
    assert odd in do.model.prompts[-1]


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ("SELECT SUM(area) FROM towns", "no such column: area"),
        ("SELECT kind, SUM(size) FROM towns", "needs GROUP BY kind"),
        ("check big: It is big.\nSELECT SUM(size) FROM towns", "does not use the column big"),
    ],
)
def test_plan_that_cannot_run_is_sent_back_before_any_work(do, wrong, complaint):
    assert do("Total size", TOWNS, wrong, "SELECT SUM(size) FROM towns") == 24
    assert complaint in do.model.prompts[1]


@pytest.mark.parametrize(
    ("task", "files", "reply", "doubt"),
    [
        ("Sizes over 6", TOWNS, "SELECT size FROM towns", "the figure 6"),
        ("Size of Cork", TOWNS, "SELECT SUM(size) FROM towns", "names Cork"),
        ("Size of the OLD kind", TOWNS, "SELECT SUM(size) FROM towns WHERE kind = 'OLD'", "No row has 'OLD'"),
        ("Sizes over 99", TOWNS, "SELECT city FROM towns WHERE size > 99", "finds nothing"),
        ("Join towns.csv and calls.csv", TOWNS | CALLS, "SELECT city FROM towns", "names calls.csv"),
        ("Total size of each kind", TOWNS, "SELECT SUM(size) FROM towns", "names the column kind"),
    ],
)
def test_doubt_that_a_second_plan_shares_becomes_a_warning(do, task, files, reply, doubt):
    do(task, files, reply, reply)
    assert doubt in do.plan.warnings[0]
    assert "--planner-model" in do.plan.warnings[0]


def test_second_plan_without_the_doubt_wins_quietly(do):
    assert do("Sizes over 6", TOWNS, "SELECT size FROM towns", "SELECT size FROM towns WHERE size > 6") == [7, 12]
    assert do.plan.warnings == ()
    assert do.model.requests[0].messages != do.model.requests[1].messages


@pytest.mark.parametrize(
    ("second", "warns"), [("SELECT TOTAL(size) FROM towns", False), ("SELECT MAX(size) FROM towns", True)]
)
def test_unsure_plan_is_compared_with_a_second_by_its_result(do, second, warns):
    assert do("Total size", TOWNS, "SELECT SUM(size) FROM towns @0.3", f"{second} @0.2") == 24
    assert any("A second plan disagrees" in warning for warning in do.plan.warnings) == warns


def test_search_for_a_word_in_free_text_gives_way_to_a_check(do):
    plans = "SELECT id FROM calls WHERE note LIKE '%cat%'", CATS + "SELECT id FROM calls WHERE note LIKE '%kitten%'"
    assert do("Calls about felines", CALLS, *plans) == [1, 2]
    assert "/check " in do.model.requests[1].grammar
    assert do('Calls with "dog"', CALLS, "SELECT id FROM calls WHERE note LIKE '%dog%'") == [3]


def test_check_that_the_query_uses_must_be_declared(do):
    assert (
        do("Count cats", PETS, "SELECT COUNT(*) FROM pets WHERE cat", CATS + "SELECT COUNT(*) FROM pets WHERE cat") == 2
    )
    assert "/check (?i:cat): " in do.model.requests[1].grammar


def test_question_about_one_text_is_answered_and_not_queried(do):
    files = {"b.txt": "A dog Rex 9.\n\nIt barks.\n"}
    assert do('Who "barks"?', files, "SELECT line FROM b_lines", "answer b: who") == "Rex"
    assert "answer|" in do.model.requests[1].grammar


def test_short_lists_are_read_by_the_model_if_no_query_works_and_the_run_warns(do):
    plans = ["SELECT pet FROM a"] * 2 + ["answer a: dog"]
    assert do("Who is the dog?", {"a.txt": "dog Rex 9\nb\nc\n"}, *plans) == "Rex"
    assert "no query" in do.plan.warnings[0]


def test_date_that_the_task_does_not_give_is_ruled_out(do):
    files = {"t.csv": "day\n2025-03-09\n2025-04-20\n2025-05-30\n"}
    plans = [f"SELECT COUNT(*) FROM t WHERE {test}" for test in ("day > '2025-04-01'", "strftime('%m', day) = '04'")]
    assert do("How many in April?", files, *plans) == 1
    assert do("How many after 1 April?", files, plans[0]) == 2


def test_nearest_example_follows_the_fixed_ones(do):
    do("Share?", TOWNS, "SELECT size FROM towns", alike=lambda _, other: 0.9 * ("percentage" in other))
    request = do.model.requests[0]
    assert "percentage" in request.messages[request.fixed_messages].text
    assert not any("towns" in message.text for message in request.messages[: request.fixed_messages])


def test_without_a_look_the_model_sees_no_value(do):
    do("Total size", TOWNS, "SELECT SUM(size) FROM towns", look=False)
    assert do.model.prompts[0] == "towns (4 rows): city, kind, size\nTask: Total size"


def test_every_example_fits_the_grammar():
    for example in library()[1]:
        names = re.findall(r"^\w+", example.sources, re.MULTILINE)
        sources = [Source(name, (f"{name}/a",), 0, name=name) for name in names]
        form = steps.grammar(sources, mentions.paths(example.task), Grants.parse(["write"]), must_save=False)
        assert re.fullmatch(form, example.plan), example.task


def test_second_run_writes_over_its_own_result_and_does_not_read_it(do, workspace):
    files = {name[5:]: text for name, text in PETS.items()}
    for _ in range(2):
        do("List cats in out.txt", files, CATS + "SELECT file FROM files WHERE cat\nsave out.txt", allow=WRITE)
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
    do(task, PETS, f"{CATS}SELECT file FROM pets WHERE cat\n{action}", allow=WRITE)
    assert sorted(str(path.relative_to(workspace)) for path in workspace.rglob("*.txt")) == left.split()


def test_replacement_keeps_to_whole_words_and_to_the_files_meant(do, workspace):
    files = {"src/a.py": "user = users[0]\n", "src/b.py": "pass\n", "docs/c.md": "user\n"}
    reply = 'replace src:\n"user" => "member"\nsave same'
    assert do("Rename user to member in src/", files, reply, allow=WRITE) == {"changed": ["src/a.py"]}
    assert [(workspace / name).read_text() for name in files] == ["member = users[0]\n", "pass\n", "user\n"]


def test_rewritten_files_lose_their_code_fences_and_broken_code_is_not_written(do, workspace):
    files, reply = {"src/a.py": "a = 1\n", "src/sub/b.py": "b = 1\n"}, "write src: Tidy it.\nsave new/"
    with pytest.raises(SyntaxError):
        do("Tidy src/ into new/", files, reply, work=lambda _: "a = (", allow=WRITE)
    assert not (workspace / "new").exists()
    do("Tidy src/ into new/", files, reply, work=lambda _: "Here:\n```python\nx = 2\n```", allow=WRITE)
    assert (workspace / "new/sub/b.py").read_text() == "x = 2\n"


def test_question_about_a_long_text_reads_only_passages(do):
    text = "The pool is open.\n\n" * 2000 + "Our dog Rex 9 costs extra.\n\n" + "The gym is shut.\n\n" * 2000
    assert do("What about animals?", {"guide.txt": text}, "answer guide: dog") == "Rex"
    assert len(do.model.prompts[-1]) < 4000


@pytest.mark.parametrize("replies", [["UNKNOWN", "Rex"], ["UNKNOWN"] * 3])
def test_next_passages_are_read_if_the_best_hold_no_answer_and_the_run_warns_if_none_does(do, replies):
    files, left = dict.fromkeys(["a.txt", "b.txt"], "The dog barks.\n\n" * 2000), iter(replies)
    assert do("Name the dog in a.txt or b.txt", files, "answer a, b: dog", work=lambda _: next(left)) == replies[-1]
    assert any(event.type == "warning" for event in do.events) == (replies[-1] == "UNKNOWN")


def test_question_never_overwrites_the_file_that_it_is_about(do, workspace):
    assert do("Who is in b.txt?", PETS, "write b: Name it.\nsave same", "answer b: who", allow=WRITE) == "Rex"
    assert (workspace / "pets/b.txt").read_text() == PETS["pets/b.txt"]


def test_length_is_measured_and_tried_again(do):
    replies = iter(["a b c d", 'count("words") <= 3', "a b", 'count("words") <= 3'])
    reply = "write b: Sum it up.\nlimit 3 words"
    assert do("Sum up b.txt in 3 words", PETS, reply, work=lambda _: next(replies)) == "a b"


@pytest.mark.parametrize("repair", ["x = 2", "x = 3"])
def test_fix_is_kept_only_if_the_command_passes(do, workspace, repair):
    def run_command(command):
        return CommandResult(int("2" not in (workspace / "a.py").read_text()), "", "AssertionError")

    def fix():
        options = {"work": lambda _: f"```\n{repair}\n```", "allow": WRITE, "stand_ins": {"run_command": run_command}}
        return do("Fix a.py until `make` passes", {"a.py": "x = 1\n"}, "fix a: make", **options)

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
    ("task", "criterion", "is_called"),
    [
        ("Which pets report a crash?", "crash", True),
        ("Which pets report a crash?", "damage", False),
        ("Which pets report no recent crash?", "crash", False),
    ],
)
def test_saved_package_takes_only_tasks_like_its_own(do, task, criterion, is_called):
    parameters = tuple(Parameter(name, "str", "''") for name in ("task", "folder", "criterion"))
    package = PackageInfo("damaged", "Which <folder> report a <criterion>?", "damaged(...)", parameters)
    plans = ["damaged", {"folder": "pets", "criterion": criterion}, *["SELECT file FROM pets"] * (not is_called)]
    result = do(task, PETS, *plans, packages=(package,))
    assert ('damaged("Which pets report a crash?", folder=folder, criterion=criterion)' in result) == is_called

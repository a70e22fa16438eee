"""The embedded model's Planner: scripted plans are checked, written as drafts, and run."""

import ast
import re
import sys
import types

import pytest
from support.small_model import Small

from openprogram import Runtime
from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.core.grants import Grants
from openprogram.embedded.planner import mentions, plan, sql, steps
from openprogram.embedded.planner.examples import data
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
DAYS = {"t.csv": "day\n2025-03-09\n2025-04-20\n2025-05-30\n"}
COLUMNS = {
    "cat": "check: The pet is a cat.",
    "feline": "check: The pet is a cat.",
    "fits": "check: The pet is a cat.",
    "age": "number: the age",
    "name": "string: its name",
    "sort": "label: the sort of pet (cat, dog)",
}


def pets(prompt):
    """Answers any question about one pet."""
    if "Formula?" in prompt:
        return "judge"
    kind, name, age = re.search(r"(cat|dog) (\w+) (\d)", prompt).groups()
    if "From this text" in prompt or "<document>" in prompt:
        return {"name": name, "age": int(age)}
    return kind if "Options:" in prompt else ("YES" if kind == "cat" else "NO") if "Condition" in prompt else name


def doubts_in(made):
    """Those that the plan gives whatever it finds."""
    statements = ast.parse(made.code).body[-1].body
    calls = (node.value for node in statements if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
    return tuple(call.args[0].value for call in calls if ast.unparse(call.func) == "warn")


@pytest.fixture
def do(workspace, monkeypatch):
    """Plans a task of some `kind` from scripted replies, and runs the draft. `do.asked` has the requests for plans."""

    def plan_and_run(
        task, files, *plans, kind="filter", work=pets, allow=(), stand_ins=(), arguments=(), alike=None, **request
    ):
        for name, text in files.items():
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace / name).write_text(text)

        def reply(prompt):
            if model.requests[-1].role != "planner":
                return work(prompt)
            if prompt.startswith("Files: "):
                return kind
            if column := re.search(r"\nColumn: (.+)", prompt):
                return f"{column[1]} is a {COLUMNS[column[1]]}"
            plan_and_run.asked.append(model.requests[-1])
            return left.pop(0)

        left, model = list(plans), Small(reply, alike=alike)
        if isinstance(kind, dict):
            model.rate = lambda prompt, choices: dict.fromkeys(choices, 0.0) | kind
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
        ("Top loss", {"t.csv": "k,Net $ loss\na,1\nb,2\n"}, "SELECT MAX(Net $ loss) FROM t", 2),
        ("The largest", {"n.txt": "9\n10.5\n-2\n"}, "SELECT MAX(line) FROM n", 10.5),
        ("Who comes first?", {"guests.txt": "Noor\nIda\nPia\n"}, "SELECT MIN(guest) FROM guests", "Ida"),
        ("Who comes last?", {"guests.txt": "Noor\nIda\nPia\n"}, "SELECT MAX(guests) FROM guests", "Pia"),
        ("How many in April?", DAYS, "SELECT COUNT(*) FROM t WHERE strftime('%m', day) = 4", 1),
        ("How many in April?", DAYS, "SELECT COUNT(*) FROM t WHERE day = '2025-04'", 1),
        ("Which pets are cats?", PETS, "SELECT file FROM pets WHERE cat", ["pets/a.txt", "pets/c.txt"]),
        ("哪些不是猫？", PETS, "SELECT file FROM pets\nWHERE NOT cat;", ["pets/b.txt"]),
        ("Cats over 5", PETS, "SELECT name FROM pets WHERE cat AND age > 5", ["Ivy"]),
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
        ("Size of Cork", TOWNS, "SELECT SUM(size) FROM towns", "names Cork"),
        ("Size of the OLD kind", TOWNS, "SELECT SUM(size) FROM towns WHERE kind = 'OLD'", "No row has 'OLD'"),
        ("Sizes over 99", TOWNS, "SELECT city FROM towns WHERE size > 99", "finds nothing"),
        ("Join towns.csv and calls.csv", TOWNS | CALLS, "SELECT city FROM towns", "names calls.csv"),
        ("How many legs?", PETS, "SELECT COUNT(*) FROM pets", "only counts the files"),
        ("Total size of each kind", TOWNS, "SELECT SUM(size) FROM towns", "names the column kind"),
    ],
)
def test_doubt_that_a_second_plan_shares_becomes_a_warning(do, task, files, reply, doubt):
    do(task, files, reply, reply)
    assert doubt in doubts_in(do.plan)[0]
    assert "--planner-model" in doubts_in(do.plan)[0]


def test_join_of_unrelated_files_is_planned_again_without_one(do):
    plans = "SELECT x.file FROM pets JOIN x ON 1", "SELECT file FROM pets"
    assert do("Name all", PETS | {"x.txt": "cat Al 1"}, *plans) == [f"pets/{name}.txt" for name in "abc"]
    assert "~/(?s:.*) JOIN " in do.asked[1].grammar


def test_second_plan_without_the_doubt_wins_quietly(do):
    assert do("Sizes over 6", TOWNS, "SELECT size FROM towns", "SELECT size FROM towns WHERE size > 6") == [7, 12]
    assert doubts_in(do.plan) == ()
    assert do.asked[0].messages != do.asked[1].messages


@pytest.mark.parametrize(
    ("second", "warns"), [("SELECT TOTAL(size) FROM towns", False), ("SELECT MAX(size) FROM towns", True)]
)
def test_unsure_plan_is_compared_with_a_second_by_its_result(do, second, warns):
    assert do("Total size", TOWNS, "SELECT SUM(size) FROM towns @0.3", f"{second} @0.2") == 24
    assert any("A second plan disagrees" in warning for warning in doubts_in(do.plan)) == warns


def test_search_for_ordinary_words_in_free_text_becomes_a_check(do):
    assert do("Calls about felines", CALLS, "SELECT id FROM calls WHERE note LIKE '%feline%'") == [1, 2]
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


def test_count_gives_way_to_a_sum_of_the_column_that_the_task_names(do):
    files = {"t.csv": "van,parcels\n1,2\n2,2\n3,5\n"}
    assert do("How many parcels?", files, "SELECT COUNT(*) FROM t", "SELECT SUM(parcels) FROM t") == 9
    assert "~/(?s:.*)(?:COUNT" in do.asked[1].grammar


def test_date_that_the_task_does_not_give_is_ruled_out(do):
    files = DAYS
    plans = [f"SELECT COUNT(*) FROM t WHERE {test}" for test in ("day > '2025-04-01'", "strftime('%m', day) = '04'")]
    assert do("How many in April?", files, *plans) == 1
    assert do("How many after 1 April?", files, plans[0]) == 2


def test_nearest_example_follows_the_fixed_ones(do):
    do("Share?", TOWNS, "SELECT size FROM towns", alike=lambda _, other: 0.9 * ("percentage" in other))
    request = do.asked[0]
    assert "percentage" in request.messages[request.fixed_messages].text
    assert not any("towns" in message.text for message in request.messages[: request.fixed_messages])


def test_without_a_look_the_model_sees_no_value(do):
    do("Total size", TOWNS, "SELECT SUM(size) FROM towns", look=False)
    assert do.asked[0].messages[-1].text == "towns (4 rows): city, kind, size\nTask: Total size"


@pytest.mark.parametrize("scene", data("examples")["workspace"], ids=lambda each: each["group"])
def test_every_example_fits_the_grammar(scene):
    shape = "query" if scene["group"] in ("table", "folder", "list") else scene["group"]
    sources = [Source(name, (f"{name}/a",), 0, name=name) for name in re.findall(r"(?m)^\w+", scene["sources"])]
    for task, reply in scene.get("fixed", []) + scene.get("more", []):
        form = steps.grammar(
            "delete" if "\ndelete" in reply else shape,
            task,
            sources,
            mentions.paths(task),
            Grants.parse(["write"]),
            must_save=False,
        )
        assert re.fullmatch(form, reply), task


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


@pytest.mark.parametrize(
    ("task", "counting", "right", "result"),
    [
        ("How many came from F?", "SELECT COUNT(*) FROM t WHERE state = 'F'", " WHERE state = 'F'", 4),
        ("How many reports are there?", "SELECT COUNT(*) FROM t", "", 39),
    ],
)
def test_rows_are_not_counted_where_a_column_has_the_count(do, task, counting, right, result):
    files = {"t.csv": "state,# of Reports\nA,9\nB,8\nC,7\nD,6\nE,5\nF,4\n"}
    assert do(task, files, counting, f'SELECT SUM("# of Reports") FROM t{right}') == result
    assert "~/(?s:.*)(?:COUNT" in do.asked[1].grammar

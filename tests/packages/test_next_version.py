"""What `save` keeps of a run, saving it again, and what callers and the Planner are told of a package."""

import datetime

import pytest
from support.packages import commit, git, make_package, write
from support.planning import fenced
from support.provider import KEY, MockProvider

import openprogram
from openprogram.authoring import create_package, publish_package, revise_package, save_run
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.packages import get_package, list_packages, source_files
from openprogram.packages.signature import entry_schema
from openprogram.saved import CHANGE

FIELD = "from typing import Annotated\nfrom pydantic import BaseModel, Field"


def repeating(body):
    return fenced(body, "word='ab'")


def test_saving_again_commits_the_next_version_and_keeps_what_people_added(planning, home):
    folder = home / "workflows/say"
    planning.do("Say ab", repeating("write_file('log', word)\n    return word"), allow=["write"])
    first = save_run("r", "say", {}).commit
    again = save_run("r", "say", {})
    assert again.commit == first and "no change" in again.warnings[0]
    manifest = (folder / "pyproject.toml").read_text().replace('["write"]', '["write", "http"]  # for later')
    test = "import unittest\nfrom .. import say\nclass T(unittest.TestCase):\n    def test_it(self): assert say()"
    commit(folder, {"pyproject.toml": manifest, "README.md": "Mine", "tests/test_mine.py": test})
    for times in (2, 3):
        planning.amend(f"Say it {times} times", repeating(f"return word * {times}"))
        assert save_run("r", "say", {}).ok
    package = get_package("say")
    assert (package.version, package.permissions) == ("0.1.2", ("http",))
    assert (source_files("say")["README.md"], source_files("say")["tests/test_mine.py"]) == ("Mine", test)
    assert git(folder, "status", "--porcelain") == ""
    assert openprogram.run("say", allow=["http"]).result == "ababab"
    assert openprogram.run("say@v0.1.0", allow=["write"]).result == "ab"

    planning.amend("Say nothing", repeating("return ''"))
    assert "failed" in save_run("r", "say", {}).problems[0]
    assert get_package("say").commit == package.commit


def test_saving_again_replaces_no_ones_code_unasked(planning, home):
    planning.do("Say ab", repeating("return word"))
    save_run("r", "say", {})
    planning.amend("Twice", repeating("return word * 2"))
    write(home / "workflows/say", {"workflow.py": source_files("say")["workflow.py"] + "# mine\n"})
    with pytest.raises(Refused, match="uncommitted edits"):
        save_run("r", "say", {})
    assert publish_package("say", Settings()).ok
    with pytest.raises(Refused, match="--overwrite"):
        save_run("r", "say", {})
    assert save_run("r", "say", {}, overwrite=True).ok
    assert openprogram.run("say").result == "abab"


def test_another_run_cannot_take_the_name_even_under_the_same_id(planning):
    planning.do("Say ab", repeating("return word"))
    save_run("r", "say", {})
    openprogram.remove_run("r")
    planning.do("Shout ab", repeating("return word.upper()"))
    with pytest.raises(Refused, match="already exists"):
        save_run("r", "say", {})


def test_runs_arguments_become_the_defaults(cli):
    draft = f"""{FIELD}
import datetime
def workflow(
    words, tags: list[str], since: datetime.date,  # é
    count=3, size: int = Field(5, le=10), code: str = "x", *, loud=False,
):
    return [words, tags, since.year, count + 1, size, code, loud]
"""
    given = ['tags=["é"]', "since=2020-01-02", "count=7", "size=9", "code=007", "loud=true"]
    ran = cli("run", cli.draft(draft), "hello", *(f"--arg={each}" for each in given), "--id", "r", "--json").json
    assert save_run("r", "echo", {}).warnings == []
    assert openprogram.run("echo").result == ran["result"] == ["hello", ["é"], 2020, 8, 9, "007", True]
    other = openprogram.run("echo", "bye", arguments={"since": datetime.date(2021, 1, 1)})
    assert other.result[:3] == ["bye", ["é"], 2021]
    assert "size=11 is outside its limits" in openprogram.run("echo", arguments={"size": 11}).error.message
    (listed,) = cli("list", "--json").json
    defaults = [parameter["default"] for parameter in listed["parameters"]]
    assert defaults == ["'hello'", "['é']", "'2020-01-02'", "7", "9", "'007'", "True"]
    assert "count=7, size=9" in cli("list").stdout
    assert entry_schema(get_package("echo"))["properties"]["size"] == {"type": "integer", "default": 9, "maximum": 10}


def test_first_task_follows_the_arguments_of_a_rerun(planning):
    planning.do("Count the files in mail/ now", fenced("return folder", "folder='mail'"))
    openprogram.rerun("r", arguments={"folder": "archive"})
    save_run("r", "where", {})
    assert openprogram.run("where").result == "archive"
    assert openprogram.run("where", "Count the files in mail/ now").result == "mail"


def test_secret_argument_becomes_no_default(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    draft = cli.draft("def workflow(count, key):\n    return len(key)")
    openprogram.run(draft, arguments={"count": 1, "key": KEY}, run_id="r")
    assert any("--arg key=VALUE" in warning for warning in save_run("r", "keyed", {}).warnings)
    assert "canary" not in "".join(source_files("keyed").values())


@pytest.mark.parametrize(
    ("top", "body", "asked"),
    [
        ("import sqlite3", "sqlite3.connect(path).execute('create table if not exists t(x)')", ("write",)),
        ("# allow: write, sockets", "return path", ("sockets", "write")),
        ("", "return path", ()),
    ],
)
def test_package_keeps_what_the_plan_declared_or_a_library_used(planning, top, body, asked):
    planning.do("Make a.db", fenced(body, "path='a.db'", top), allow=["write", "shell", "sockets"])
    assert save_run("r", "maker", {}).ok
    assert get_package("maker").permissions == asked


@pytest.mark.parametrize("top", ["", "# allow: read=../data"], ids=["used", "declared"])
def test_a_path_outside_the_workspace_is_kept_if_it_was_declared_or_used(planning, workspace, top):
    data = workspace.parent / "data"
    write(workspace.parent, {"data/a.txt": "a", "unused/b.txt": "b"})
    body = "return 1" if top else "return list_files(f'{folder}/*')"
    planning.do("List", fenced(body, "folder='../data'", top), allow=[f"write={data}", "read=../unused"])
    assert "outside the workspace. If" in save_run("r", "lister", {}).warnings[-1]
    assert get_package("lister").permissions == ("read=../data" if top else f"read={data}",)
    with pytest.raises(Refused, match="--allow read="):
        openprogram.run("lister")
    assert openprogram.run("lister", allow=[f"read={data}"]).status == "completed"


def test_another_task_is_refused_with_no_run_unless_a_calling_package_has_begun(planning, cli):
    planning.do("Say ab", repeating("return word"))
    save_run("r", "say", {})
    make_package("outer", "return say(task)", top="from workflows.say import say")
    with MockProvider(lambda request: "NO" if "Condition" in request.prompt else '{"word": "ab"}') as mock:
        ended = [cli("run", name, "Do not say ab", "--json", env=mock.env) for name in ("say", "outer")]
    assert [(each.returncode, each.json["status"]) for each in ended] == [(2, "refused"), (1, "failed")]
    assert all("openprogram do" in each.json["error"]["message"] for each in ended)
    assert len(cli("runs", "--json").json) == 2


@pytest.mark.parametrize("keeps_the_entry", [True, False])
def test_revision_that_changes_what_a_package_does_joins_its_first_task(planning, keeps_the_entry):
    planning.do("Say ab", repeating("'Say a word.'\n    return word"))
    save_run("r", "say", {})

    def revise(request, old, new):
        source = source_files("say")["workflow.py"].replace(old, new)
        planning.replies.append(f"```python\n{source if keeps_the_entry else source.partition('@agentic')[0]}```")
        assert revise_package("say", request, {}).ok
        return get_package("say").first_task

    assert revise("Tidy it", "return word", "return str(word)") == "Say ab"
    changed = revise("Backwards", "word.'\n    return str(word)", "word backwards.'\n    return word[::-1]")
    assert changed == f"Say ab{CHANGE}Backwards"
    planning.work = lambda _: "NO"
    with pytest.raises(Refused, match="openprogram do"):
        openprogram.run("say", "Say ab")
    assert openprogram.run("say").result == "ba"


def test_limits_hold_when_one_package_calls_another(workspace):
    parameters = "task, size: int = Field(5, ge=1, le=10), *, name: Annotated[str, Field(max_length=2)] = 'a'"
    make_package("sized", "return size", top=FIELD, parameters=parameters)
    top = "from workflows.sized import sized"
    make_package("outer", "return sized(task, **given)", top=top, parameters="task, given: dict")
    runs = [openprogram.run("outer", "t", arguments={"given": given}) for given in ({}, {"size": 0}, {"name": "abc"})]
    assert runs[0].result == 5
    assert "size=0 is outside" in runs[1].error.message and "name='abc' is outside" in runs[2].error.message
    with pytest.raises(Refused, match="size=11 is outside"):
        openprogram.run("sized", "t", arguments={"size": "11"})
    assert get_package("sized").parameters[1].default == "5"


def test_planner_is_shown_permissions_dependencies_and_result_types(planning):
    source = f"""{FIELD}
class Paper(BaseModel):
    title: str
def papers(task, most: int = Field(5, le=10)) -> list[Paper]:
    from workflows.inner import inner
"""
    make_package("inner", toml="dependencies = ['pypdf>=5']\n[tool.openprogram]\npermissions = ['http=example.org']")
    make_package("papers", files={"workflow.py": source})
    planning.do("Total ab", repeating("return [{'total': 1.5, 'by': {'acme'.upper(): 1}}]"))
    save_run("r", "totals", {})
    openprogram.remove_run("r")
    planning.do("Anything", fenced("return 1"))
    told = planning.told[-1]
    assert told.count("It needs: http=example.org, dep=pypdf") == 2 and "Its dependencies: pypdf>=5" in told
    assert "It returns: list[Paper]; class Paper(BaseModel): title: str" in told and "most = Field(5, le=10)" in told
    assert "It returns: list[{total: float, by: dict[str, int]}]" in told and "ACME" not in told
    assert "totals(task: str='', word: str='ab')" in told and "made for this task only: Total ab" in told


NEEDS_LIBRARY = fenced("return word", "word='ab'", "# allow: dep=tiny\nimport tiny")


@pytest.mark.parametrize("how", ["resume", "repeat", "answer"])
def test_create_pauses_for_a_dependency_and_plans_once(how, planning, release, cli):
    release("1.0")
    planning.replies = [NEEDS_LIBRARY]
    asked = []
    asker = (lambda question, _: asked.append(question) or "yes") if how == "answer" else None
    report = create_package("Say ab", "say", {}, asker=asker)
    if how == "answer":
        assert "--allow dep=tiny" in asked[0]
    else:
        assert report.paused and list_packages() == []
        assert openprogram.get_run(report.run).pending[0]["allow"] == ["dep=tiny"]
    if how == "repeat":
        assert create_package("Say ab", "say", {"allow": ["dep=tiny"]}).run == report.run
    if how == "resume":
        with MockProvider([]) as mock:
            still = cli("resume", report.run, "--json", env=mock.env)
            done = cli("resume", report.run, "--allow", "dep=tiny", "--json", env=mock.env).json
        assert (still.returncode, still.json["status"], mock.prompts) == (3, "paused", [])
        assert f"openprogram resume {report.run} --allow dep=tiny" in still.stderr
        assert (done["ok"], done["status"], done["usage"]["model_requests"]) == (True, "completed", 1)
    assert (get_package("say").dependencies, len(planning.told)) == (("tiny",), 1)


def test_revise_pauses_too_and_records_imports(planning, release):
    release("1.0")
    inner = git(make_package("inner"), "rev-parse", "HEAD")
    planning.replies = [repeating("return word")]
    create_package("Say ab", "say", {})
    planning.replies = [NEEDS_LIBRARY.replace("import tiny", "import tiny\nfrom workflows.inner import inner")]
    report = revise_package("say", "Use tiny", {})
    assert report.paused
    assert openprogram.resume(report.run, allow=["dep=tiny"]).status == "completed"
    assert (get_package("say").version, len(planning.told)) == ("0.1.1", 2)
    assert inner in source_files("say")["pyproject.toml"]

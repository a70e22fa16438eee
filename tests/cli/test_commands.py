import os
import pty
import subprocess
import sys

import pytest
from support.provider import MockProvider

import openprogram
from openprogram.core.settings import Settings
from openprogram.errors import Refused

PLAN = "```python\ndef workflow():\n    return llm('Say hello')\n```"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["do", " "], "empty"),
        (["do", "task", "--model", "gpt"], "not a model"),
        (["do", "task", "--model", "openai:gpt"], "OPENAI_API_KEY"),
        (["do", "task", "--frobnicate"], "--frobnicate"),
        (["do", "task", "--max-calls", "-1"], "--max-calls"),
        (["do", "task", "--allow", "everything"], "not a permission"),
        (["resume", "nope"], "no run 'nope'"),
        (["run", "missing.py"], "missing.py"),
        (["run", "./"], "openprogram add ./"),
        (["run", "number.py"], "must be a function"),
        (["run", "syntax.py"], "line 2"),
        (["run", "empty.py"], "def workflow()"),
        (["run", "typed.py", "--arg", "count=many"], "count"),
        (["run", "typed.py", "--id", "../up"], "id"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_stores_no_run(cli, workspace, arguments, cause):
    (workspace / "syntax.py").write_text("def workflow():\n    return (")
    (workspace / "number.py").write_text("workflow = 3")
    (workspace / "empty.py").write_text("x = 1")
    (workspace / "typed.py").write_text("def workflow(count: int = 1): pass")
    refused = cli(*arguments, "--json")
    assert (refused.returncode, refused.json["status"]) == (2, "refused")
    assert cause in refused.json["error"]["message"]
    assert "Traceback" not in refused.stderr
    assert cli("runs", "--json").json == []


def test_error_shows_the_drafts_own_line_and_how_to_go_on(cli):
    failed = cli("run", cli.draft("def workflow():\n    return route('Which?', [])"), "--id", "r1")
    assert failed.returncode == 1
    assert "line 2" in failed.stderr
    assert "return route('Which?', [])" in failed.stderr
    assert "agentic_programming" not in failed.stderr
    assert "openprogram resume r1" in failed.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("open('report.txt', 'w')", "resume r --allow write"),
        ("import yaml", "resume r --allow dep=NAME"),
        ("read_file('missing.txt')", "resume r --code"),
    ],
)
def test_last_line_names_the_flag_that_would_help(cli, line, advice):
    failed = cli("run", cli.draft(f"def workflow():\n    {line}"), "--id", "r")
    assert advice in failed.stderr.splitlines()[-1]
    assert failed.stderr.count('File "') == 1


def test_draft_works_as_saved_on_windows_and_prints_in_the_c_locale(cli, workspace):
    code = 'def workflow(quote: str | None):\r\n    return read_file("笔记 1.txt") + """完\r\n""" + quote\r\n'
    (workspace / "我的 draft.py").write_bytes(code.encode("utf-8-sig"))
    (workspace / "笔记 1.txt").write_bytes("café\r\n".encode("utf-8-sig"))
    done = cli("run", "我的 draft.py", "--arg", 'quote="yes"', env={"PYTHONIOENCODING": "ascii"})
    assert done.stdout == 'café\n完\n"yes"\n'


def test_what_a_workflow_prints_goes_to_stderr_as_text(cli):
    code = "import os\ndef workflow():\n    print('\\x1b[2Jhi')\n    os.write(1, b'[1]\\n')\n    return {'a': (1, 2)}"
    done = cli("run", cli.draft(code), "--json")
    assert done.json["result"] == {"a": [1, 2]}
    assert "\\x1b[2Jhi\n[1]" in done.stderr


@pytest.mark.parametrize(("exit", "kind"), [("os._exit(7)", "WorkerDied"), ("sys.exit(7)", "SystemExit")])
def test_worker_that_exits_fails_the_run(cli, exit, kind):
    failed = cli("run", cli.draft(f"import os, sys\ndef workflow():\n    {exit}"), "--json")
    assert (failed.returncode, failed.json["error"]["type"]) == (1, kind)
    assert "7" in failed.json["error"]["message"]


def test_garbage_on_the_pipe_ends_the_worker(cli):
    code = """
        import os
        def workflow():
            os.write(4, b'[1, "close"]\\n')
            return now()
    """
    assert "protocol" in cli("run", cli.draft(code), "--json").json["error"]["message"]


def test_plan_without_code_fails_after_its_revisions(cli):
    with MockProvider(lambda _: "I would rather not.") as mock:
        failed = cli("do", "task", "--max-revisions", 1, "--json", env=mock.env)
    assert (failed.returncode, len(mock.requests)) == (1, 2)
    assert "no code" in failed.json["error"]["message"]


def test_plan_only_runs_nothing_until_resumed(cli):
    with MockProvider([PLAN, "hello"]) as mock:
        planned = cli("do", "Greet", "--plan-only", "--id", "p", env=mock.env)
        assert (planned.returncode, len(mock.requests)) == (0, 1)
        assert planned.stdout.startswith("def workflow():")
        assert cli("resume", "p", env=mock.env).stdout == "hello\n"


def test_plan_that_was_only_shown_is_run_under_its_id_and_so_is_its_revision(cli):
    with MockProvider([PLAN.replace("')", "').nothing"), "hello", PLAN]) as mock:
        assert "openprogram resume p" in cli("do", "Greet", "--plan-only", "--id", "p", env=mock.env).stderr
        assert cli("do", "Greet", "--id", "p", env=mock.env).stdout == "hello\n"


def test_misspelt_variable_is_named_and_another_programs_is_left_alone(monkeypatch):
    monkeypatch.setenv("OPENPROGRAM_TEST_DATABASE_URL", "theirs")
    assert Settings.load({}).max_calls == 1000
    monkeypatch.setenv("OPENPROGRAM_MAX_CALL", "5")
    with pytest.raises(Refused, match=r"OPENPROGRAM_MAX_CALL is not a setting\. Did you mean OPENPROGRAM_MAX_CALLS"):
        Settings.load({})


def test_run_says_where_a_workflows_own_keywords_go():
    with pytest.raises(Refused, match=r"arguments=\{.year.: "):
        openprogram.run("paper_search", "bees", year=2025)


def test_known_id_returns_its_result_or_is_refused(cli):
    with MockProvider([PLAN, "hello"]) as mock:
        results = [cli("do", task, "--id", "same", env=mock.env) for task in ("Greet", "Greet", "Other")]
    assert [(result.returncode, result.stdout) for result in results] == [(0, "hello\n"), (0, "hello\n"), (2, "")]


def test_flags_outrank_variables_which_outrank_the_file(cli, home):
    home.mkdir()
    (home / "config.toml").write_bytes(b'\xef\xbb\xbfmodel = "openai:file"\r\n')
    draft = cli.draft("def workflow():\n    return llm('Which model?')")
    with MockProvider(lambda request: request["model"]) as mock:
        env = {**mock.env, "OPENPROGRAM_MODEL": ""}
        variable = {**env, "OPENPROGRAM_MODEL": "openai:variable"}
        assert cli("run", draft, env=env).stdout == "file\n"
        assert cli("run", draft, env=variable).stdout == "variable\n"
        assert cli("run", draft, "--model", "openai:flag", env=variable).stdout == "flag\n"


def test_doctor_names_a_misspelt_setting(cli, home):
    assert cli("doctor", "--json").json["ok"]
    (home / "config.toml").write_text("max_call = 3")
    report = cli("doctor")
    assert report.returncode == 1
    assert "'max_call'" in report.stdout
    assert "'max_calls'" in report.stdout
    (home / "config.toml").write_text("[mcp.notes]\ncomand = 'notes'")
    assert "Did you mean 'command'" in cli("doctor").stdout


def test_terminal_shows_the_plan_and_a_tree_with_verdicts(workspace):
    plan = "```python\ndef workflow():\n    return parallel([lambda: route('Which [red]way?', ['left', 'right'])])\n```"
    ours, theirs = pty.openpty()
    with MockProvider([plan, "right"]) as mock:
        command = [sys.executable, "-m", "openprogram", "do", "Choose"]
        env = {**os.environ, **mock.env, "TERM": "xterm", "COLUMNS": "200"}
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        screen = b""
        with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:  # Linux ends a terminal with EIO
            while chunk := terminal.read(4096):
                screen += chunk
    assert process.wait() == 0
    for expected in ("\x1b[", "workflow", "✓", "[red]way", "→ right"):
        assert expected in screen.decode()


def test_a_replayed_judgment_says_so_and_a_cancelled_pause_says_cancelled(cli):
    draft = cli.draft("def workflow():\n    route('Which?', ['left', 'right'])\n    ask_user('Sure?')")
    with MockProvider(["right"]) as mock:
        assert "replayed]" not in cli("run", draft, "--id", "r", env=mock.env).stderr
        assert "-> right [ok, replayed]" in cli("resume", "r", env=mock.env).stderr
    cli("cancel", "r")
    assert cli("show", "r", "--json").json["error"]["type"] == "Cancelled"


def test_help_says_what_each_command_does(cli):
    assert "Plan a draft for a task" in cli("--help").stdout

"""What a capable Planner is told, through the real command line and a mock of the provider."""

from support.provider import MockProvider

from openprogram.planner.look import look_at


def fenced(body, before=""):
    return f"{before}\n```python\ndef workflow():\n    {body}\n```"


def test_planner_sees_names_and_permissions_but_no_secrets(cli, workspace):
    for name, text in {".env": "KEY=1", ".gitignore": "*.tmp", "junk.tmp": "", "报告 1.txt": "private"}.items():
        (workspace / name).write_text(text)
    with MockProvider([fenced("return 1", "<think>```python\ndef workflow(): oops\n</think>")]) as mock:
        assert cli("do", "Count {things}", "--allow", "shell", "--json", env=mock.env).json["result"] == 1
    (told,) = [request.transcript for request in mock.requests]
    assert all(text in told for text in ("报告 1.txt", "Count {things}", "Permitted: run_command", "--allow write"))
    assert not any(text in told for text in (".env", "junk.tmp", "private"))


def test_failed_check_goes_back_with_its_line_and_fix(cli):
    with MockProvider(["No code today.", fenced("return json.dumps(1)"), fenced("return 2")]) as mock:
        assert cli("do", "Count", "--json", env=mock.env).json["result"] == 2
    assert "no code" in mock.requests[1].transcript
    assert "line 2: NameError: json is not defined. Add `import json`" in mock.requests[2].transcript


def test_checkpoint_named_for_redo_is_asked_again(cli):
    plan = fenced("return llm('first') + str(int(llm('second')))")
    with MockProvider([plan, "a", "seven", "REDO: 1", "7"]) as mock:
        assert cli("do", "Count", "--json", env=mock.env).json["result"] == "a7"
    assert "1. llm('second') -> 'seven'" in mock.requests[3].transcript


def test_revision_is_bounded_however_much_the_draft_read(cli, workspace):
    (workspace / "big.txt").write_text("word " * 10_000)
    plan = fenced("raise ValueError([read_file('big.txt') for _ in range(100)][0])")
    with MockProvider([plan, fenced("return 1")]) as mock:
        assert cli("do", "Count", env=mock.env).returncode == 0
    assert len(mock.requests[1].transcript) < 45_000


def test_look_is_bounded_and_keeps_what_the_task_names(workspace):
    for number in range(400):
        (workspace / f"d{number:03}").mkdir()
        for name in range(50 if number == 399 else 1):
            (workspace / f"d{number:03}" / f"{name}.txt").touch()
    task = "Read 49.txt in d399/"
    told = look_at(str(workspace), task).describe(task)
    assert "d399/: 49.txt, " in told and "(50 files; 50 .txt)" in told and "340 more folders" in told
    assert len(told) < 2000

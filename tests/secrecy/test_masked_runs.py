"""No secret reaches a model, an export or a package, and none is destroyed on the way back."""

import json
import subprocess

import pytest
from support.planning import Planning, fenced
from support.provider import MockProvider, call
from support.secrets import PASSWORD, TOKEN, made_up, write

from openprogram import agent, conditional, llm, scripted, tools
from openprogram.core.settings import Settings
from openprogram.host.state.model_pool import ModelPool
from openprogram.secrecy.masks import mask_of
from openprogram.testing import replayed, tool_call

CONFIG = f"port: 3000\ntoken: {TOKEN}\ndb: mysql -p{PASSWORD}\n"


@pytest.fixture(autouse=True)
def project(workspace):
    write(workspace, {"app.yaml": CONFIG, ".env": f"PORT=3000\nDB_PASSWORD={PASSWORD}\n"})


def has_no_secret(sent):
    return not any(secret in str(sent) for secret in (TOKEN, PASSWORD))


def test_every_part_of_a_request_is_masked():
    def deploy(token: str = TOKEN) -> str:
        return CONFIG

    with scripted([tool_call("deploy"), "Done", "YES"]) as model:
        agent(CONFIG, [deploy], system=CONFIG)
        conditional("It looks tidy", CONFIG)
    assert len(model.requests) == 3
    assert has_no_secret(model.requests)
    assert "port: 3000" in model.prompts[0]


def test_rewritten_file_keeps_its_secrets_and_a_copy_gets_none(workspace):
    with scripted(lambda prompt: prompt.replace("3000", "4000"), allow=["write"]):
        text = llm(tools.read_file("app.yaml"))
        tools.write_file("app.yaml", text)
        tools.write_file("copy.yaml", text)
    assert (workspace / "app.yaml").read_text() == CONFIG.replace("3000", "4000")
    assert has_no_secret((workspace / "copy.yaml").read_text())


def test_agent_moves_a_secret_in_two_edits(workspace):
    line = f"token: {mask_of(TOKEN)}\n"
    edits = [
        tool_call("edit_file", path="app.yaml", old=line, new=""),
        tool_call("edit_file", path="app.yaml", old="port", new=f"{line}port"),
    ]
    with scripted([*edits, "Done"], allow=["write"]):
        agent("Put the token first")
    assert (workspace / "app.yaml").read_text() == f"token: {TOKEN}\nport: 3000\ndb: mysql -p{PASSWORD}\n"


@pytest.mark.parametrize("name", ["hooks.csv", "hooks.xlsx", "hooks.json"])
def test_table_keeps_its_secrets(name):
    with scripted([], allow=["write"]):
        tools.write_table(name, [{"hook": "a", "token": TOKEN}])
    with scripted(lambda prompt: prompt.replace('"a"', '"b"'), allow=["write"]):
        tools.write_table(name, json.loads(llm(json.dumps(tools.read_table(name)))))
        assert tools.read_table(name) == [{"hook": "b", "token": TOKEN}]


@pytest.mark.parametrize("name", ["logins.json", "rows.csv", "rows.xlsx"])
@pytest.mark.parametrize("secret", ["Grü" + 'n"Tee&42', "Tee" + "\\t,42"])
def test_secret_that_the_prompt_escapes_in_another_way_is_put_back(workspace, name, secret):
    write(workspace, {".env": f"DB_PASSWORD='{secret}'\n"})
    rows = [{"id": "a", "word": secret}]
    with scripted([], allow=["write"]):
        tools.write_table(name, rows)
    with scripted(lambda prompt: prompt, allow=["write"]) as model:
        tools.write_table(name, json.loads(llm(json.dumps(tools.read_table(name)))))
        assert tools.read_table(name) == rows
        if not name.endswith(".xlsx"):
            tools.write_file(name, llm(tools.read_file(name)))
            assert tools.read_table(name) == rows
    assert "Tee" not in str(model.prompts)


def test_secret_that_left_the_file_before_a_pause_is_put_back(cli, workspace):
    code = """
def workflow():
    text = llm(read_file("app.yaml"))
    write_file("app.yaml", "")
    ask_user("Go on?")
    write_file("app.yaml", text)
"""
    with MockProvider([CONFIG.replace(TOKEN, mask_of(TOKEN))]) as mock:
        cli.env = mock.env
        cli("run", cli.draft(code), "--id", "r", "--allow", "write")
        cli("resume", "r", "--answer", "yes")
    assert (workspace / "app.yaml").read_text() == CONFIG


def test_agents_command_does_not_write_a_mask_over_a_secret(workspace):
    command = tool_call("run_command", command=f"echo token: {mask_of(TOKEN)} > app.yaml")
    with scripted([command, "Done"], allow=["write", "shell"]) as model:
        agent("Keep only the token")
    assert "edit_file" in model.requests[1].messages[-1].text
    assert (workspace / "app.yaml").read_text() == CONFIG


def test_command_output_is_masked_and_a_resume_asks_nothing_again(cli, workspace):
    made = made_up(9) + "-plain"
    write(workspace, {"make.sh": f"echo password={made} > .pypirc; cut -d= -f2 .pypirc; echo $SHOP_KEY"})
    edit = call("edit_file", path="app.yaml", old=f"token: {mask_of(TOKEN)}", new=f"key: {mask_of(TOKEN)}")
    replies = [call("run_command", command="sh make.sh"), call("read_file", path="app.yaml"), edit, "Done"]
    with MockProvider(replies) as mock:
        cli.env = mock.env | {"SHOP_KEY": "open sesame 12"}
        draft = cli.draft("def workflow():\n    agent('Tidy up')\n    return ask_user('Good?')")
        cli("run", draft, "--id", "r", "--allow", "write", "--allow", "shell", "--env", "SHOP_KEY")
        assert cli("resume", "r", "--answer", "yes", "--json").json["result"] == "yes"
    assert len(mock.requests) == 4
    assert has_no_secret(mock.requests)
    assert mask_of(made) in mock.prompts[1]
    assert mask_of("open sesame 12") in mock.prompts[1]
    assert (workspace / "app.yaml").read_text() == CONFIG.replace("token:", "key:")


def test_follow_up_keeps_the_secret_in_a_program():
    planning = Planning()
    planning.do("Measure it", fenced(f"return len({TOKEN!r})"))
    run = planning.amend("Give its end", fenced(f"return {mask_of(TOKEN)!r}[-4:]"))
    assert has_no_secret(planning.told)
    assert run.result == TOKEN[-4:]


WORKFLOW = """
def workflow():
    import os
    text = read_file("app.yaml")
    rows = read_table("big.csv")
    answers = [llm(text), llm(os.environ["SHOP_KEY"]), agent("Read it"), rows[0]["token"]]
    return [*answers, conditional("It looks tidy", text, lambda: "tidy")]
"""


def test_export_is_masked_and_can_be_replayed(cli, workspace, monkeypatch):
    write(workspace, {"big.csv": "id,token\n" + "".join(f"{n},{TOKEN}\n" for n in range(5000))})
    with MockProvider(["One", "Two", call("read_file", path="app.yaml"), "Three", "YES"]) as mock:
        cli.env = mock.env
        assert not cli(
            "run", cli.draft(WORKFLOW), "--id", "r", "--env", "SHOP_KEY", env={"SHOP_KEY": "se$ame 12"}
        ).returncode
        assert not cli("export", "r", "run.json").returncode  # the variable is no longer set
    exported = (workspace / "run.json").read_text()
    assert has_no_secret(exported)
    assert "se$ame" not in exported
    names = {"llm": llm, "agent": agent, "conditional": conditional, **vars(tools)}
    exec(WORKFLOW, names)
    monkeypatch.setenv("SHOP_KEY", "any value")
    with replayed("run.json") as replay:
        assert names["workflow"]() == replay.result == ["One", "Two", "Three", mask_of(TOKEN), "tidy"]


def test_saved_package_holds_no_secret(cli, home):
    code = f"def workflow(token={TOKEN!r}):\n    return llm(read_file('app.yaml').split('db:')[1])"
    with MockProvider(lambda request: "A note") as mock:
        cli.env = mock.env
        assert not cli("run", cli.draft(code), "--id", "r").returncode
        saved = cli("save", "r", "notes", "--no-planner", "--with-data", "--json")
    assert not saved.returncode, saved.stdout
    assert "in place of a secret" in saved.stdout
    history = subprocess.check_output(["git", "log", "-p"], cwd=home / "workflows" / "notes", text=True)
    assert mask_of(PASSWORD) in history
    assert has_no_secret(history)


@pytest.mark.parametrize(
    ("url", "is_local"),
    [
        ("http://127.0.0.1:9/v1", True),
        ("https://localhost:9", True),
        ("http://127.8.0.2:9", True),
        ("http://[::1]:9/v1", True),
        ("https://localhost.example.org", False),
        ("https://127.0.0.1@example.org", False),
    ],
)
def test_model_on_loopback_is_local(monkeypatch, url, is_local):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert ModelPool(Settings(model="openai:any")).on_this_machine("planner") == [is_local]


def test_planner_on_loopback_may_look_for_a_local_model(cli, workspace):
    write(workspace, {"notes.md": "Call the printer"})
    with MockProvider([fenced("return 1")]) as mock:
        cli("do", "Read my notes", "--model", "ollama:mock", "--planner-model", "openai:mock", env=mock.env)
    assert "Call the printer" in mock.requests[0].transcript


def test_the_profile_does_not_cut_a_secret_in_two(workspace):
    rows = "".join(f"{width},{'a ' * width}{PASSWORD}\n" for width in range(10, 60, 4))
    (workspace / "notes.csv").write_text(f"id,note\n{rows}")
    (workspace / "notes.txt").write_text("a " * 145 + PASSWORD)
    with Planning() as model:
        model.do("Count notes.csv and notes.txt", fenced("return 1"))
    assert "MASKED_SECRET" in model.told[0] and PASSWORD[:4] not in model.told[0]

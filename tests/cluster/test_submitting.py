import asyncio
import signal
import subprocess

import httpx2
import pytest
from support.commands import wait_until
from support.provider import KEY
from temporalio.client import Client

import openprogram
from openprogram.cluster.hosting import MAX_PRINTED
from openprogram.errors import Refused
from openprogram.journal import open_journal

pytestmark = pytest.mark.xdist_group("cluster")

ASK = "def workflow(prompt):\n    return llm(prompt)"


def test_a_run_uses_the_workers_model_and_key_and_shows_its_progress(staffed, cli):
    code = "def workflow(name):\n    print('printed', name)\n    return [llm(f'hello {name}'), llm('bye')]"
    command = ["run", cli.draft(code), "世界", "--cluster", "--id", "greet", "--json"]
    done = cli(*command)
    assert (done.returncode, done.json["result"]) == (0, ["HELLO 世界", "BYE"])
    shown = [done.stderr.index(text) for text in ("Run greet", "printed 世界", "llm hello 世界", "llm bye")]
    assert shown == sorted(shown)
    assert cli(*command).json["result"] == done.json["result"]
    assert staffed.model.prompts.count("bye") == 1
    assert f":{staffed.only_worker.pid}" in cli("show", "greet", "--cluster").stdout
    assert "greet" in [run["run"] for run in cli("runs", "--json").json]
    assert cli("rm", "greet", "--cluster").returncode == 0
    assert staffed.run("greet") is None


def test_a_run_is_corrected_rerun_and_pruned(staffed, cli, workspace):
    code = "def workflow():\n    return for_each(list_files(), lambda name: llm(read_file(name)))"
    (workspace / "b").write_text("kept"), (workspace / "c").write_text("wrong")
    cli("run", cli.draft(code), "--cluster", "--id", "daily")
    cli("resume", "daily", "--set", "4=mine")
    (workspace / "a").write_text("added")
    again = cli("rerun", "daily", "--json").json
    assert (again["result"], again["reused"]["model_requests"]) == (["ADDED", "KEPT", "mine"], 1)
    assert cli("prune", "daily", "--keep", "1", "--json").json["attempts"] == 2
    assert cli("rerun", "daily", "--json").json["usage"]["model_requests"] == 0


def test_a_task_is_planned_and_revised_on_the_worker(staffed, cli):
    drafts = ["def workflow():\n    return 1 / 0", "def workflow():\n    return 6 * 7"]
    staffed.replies += [f"```python\n{draft}\n```" for draft in drafts]
    done = cli("do", "Work out the answer", "--cluster", "--json")
    assert done.json["result"] == 42
    assert "6 * 7" in done.stderr
    assert "goes back to the Planner" in done.stderr


def test_a_package_reaches_a_worker_that_does_not_have_it(staffed, home, workspace):
    package = home / "workflows" / "shout"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from .workflow import shout")
    (package / "workflow.py").write_text(
        "from openprogram import agentic_function, llm\n@agentic_function\ndef shout(task: str):\n    return llm(task)"
    )
    (package / "pyproject.toml").write_text(
        '[project]\nname = "shout"\nversion = "0.1.0"\ndescription = "Shout."\n'
        '[project.entry-points."openprogram.workflows"]\nshout = "workflows.shout:shout"'
    )
    for command in ("init -q", "add .", "-c user.name=t -c user.email=t@example.org commit -qm first"):
        subprocess.run(["git", *command.split()], cwd=package, check=True)
    events = []

    async def in_a_running_loop():
        return openprogram.run("shout", "quiet", cluster=True, on_event=events.append)

    assert asyncio.run(in_a_running_loop()).result == "QUIET"
    calls = [(event.type, event.call.kind) for event in events if event.call]
    kinds = ["function", "llm", "model"]
    assert calls == [("start", kind) for kind in kinds] + [("end", kind) for kind in reversed(kinds)]


def test_a_paused_run_holds_no_slot_and_its_answer_goes_back_to_the_cluster(staffed, cli):
    code = "def workflow():\n    return llm('before') + llm(ask_user('Which?'))"
    paused = cli("run", cli.draft(code), "--cluster", "--id", "asks", "--json")
    assert (paused.returncode, paused.json["pending"][0]["question"]) == (3, "Which?")
    assert openprogram.run(cli.draft(ASK), "meanwhile", cluster=True).result == "MEANWHILE"
    assert cli("resume", "asks", "--answer", "that", "--json").json["result"] == "BEFORETHAT"
    assert staffed.model.prompts.count("before") == 1


def test_a_full_worker_leaves_a_run_queued_where_it_can_be_cancelled(staffed, cli):
    draft = cli.draft(ASK)
    first = cli("run", draft, "hold the slot", "--cluster", "--detach").stdout.strip()
    staffed.wait_for("hold the slot")
    queued = openprogram.run(draft, "second", cluster=True, detach=True)
    assert (staffed.run(queued.id).status, staffed.run(queued.id).worker) == ("running", "")
    refused = cli("resume", queued.id, "--cluster")
    assert (refused.returncode, "is running" in refused.stderr) == (2, True)
    assert cli("cancel", queued.id, "--json").json["status"] == "cancelled"
    resumed = cli.start("resume", queued.id, "--json")
    wait_until(lambda: staffed.run(queued.id).status == "running")
    assert "second" not in staffed.model.prompts
    staffed.release("hold the slot")
    assert cli.finish(resumed).json["result"] == "SECOND"
    assert cli("show", first, "--follow").stdout == "HOLD THE SLOT\n"
    assert staffed.model.prompts.count("second") == 1


def test_ctrl_c_cancels_the_run(staffed, cli):
    follower = cli.start("run", cli.draft(ASK), "hold for ctrl-c", "--cluster", "--id", "stopped")
    staffed.wait_for("hold for ctrl-c")
    wait_until(lambda: follower.stderr.readline().startswith("Run stopped"))
    follower.send_signal(signal.SIGINT)
    assert cli.finish(follower).returncode == 130
    staffed.only_worker.wait_for("Run stopped cancelled")


def test_a_run_outlives_its_submitter(staffed, cli):
    follower = cli.start("run", cli.draft(ASK), "hold for a kill", "--cluster", "--id", "orphan")
    staffed.wait_for("hold for a kill")
    follower.kill()
    follower.communicate()
    staffed.release("hold for a kill")
    assert staffed.ended("orphan").result == "HOLD FOR A KILL"


def test_a_failed_run_is_not_retried_and_temporal_learns_only_its_id(staffed, cli):
    code = "def workflow(word):\n    raise ValueError(llm(f'about {word}'))"
    failed = openprogram.run(cli.draft(code), "xylophone", cluster=True, run_id="fails")
    assert (failed.status, failed.error.message) == ("failed", "ABOUT XYLOPHONE")
    with open_journal() as journal:
        assert len(journal.attempts("fails")) == 1
        workflow_id = f"openprogram-{journal.identity}/fails"

    async def history():
        handle = (await Client.connect(staffed.env["OPENPROGRAM_TEMPORAL_ADDRESS"])).get_workflow_handle(workflow_id)
        await handle.result()
        return b"".join(event.SerializeToString() for event in (await handle.fetch_history()).events).lower()

    stored = asyncio.run(history())
    assert b'"fails"' in stored
    assert not [
        secret for secret in ("xylophone", "valueerror", KEY.lower(), "postgresql") if secret.encode() in stored
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"arguments": {"count": "many"}}, "count"), ({"workspace": "absent"}, "On the cluster worker .* not a folder")],
)
def test_what_only_a_worker_can_refuse_is_still_a_refusal_and_stores_no_run(staffed, cli, options, cause):
    with pytest.raises(Refused, match=cause):
        openprogram.run(cli.draft("def workflow(count: int = 1): pass"), cluster=True, run_id="unfit", **options)
    assert staffed.run("unfit") is None


def test_a_refused_resume_keeps_its_run(staffed, cli):
    failed = openprogram.run(cli.draft("def workflow():\n    1 / 0"), cluster=True)
    refused = cli("resume", failed.id, "--workspace", "absent", "--json")
    assert (refused.returncode, refused.json["error"]["type"]) == (1, "Refused")
    assert staffed.run(failed.id).status == "failed"


def test_doctor_checks_both_services(staffed, cli):
    assert "PostgreSQL and Temporal answer" in cli("doctor").stdout


def test_endless_printing_is_cut(staffed, cli):
    events = []
    code = f"def workflow():\n    print('x' * {2 * MAX_PRINTED})"
    openprogram.run(cli.draft(code), cluster=True, on_event=events.append)
    printed = "".join(event.text for event in events if event.type == "print")
    assert (printed.count("x"), printed.count("left out")) == (MAX_PRINTED, 1)


def test_undo_names_the_worker_and_works_with_its_home(staffed, cli, workspace):
    done = openprogram.run(cli.draft("def workflow():\n    write_file('a', 'b')"), cluster=True, allow=["write"])
    refused = cli("undo", done.id)
    assert (refused.returncode, f":{staffed.only_worker.pid}" in refused.stderr) == (2, True)
    assert (workspace / "a").exists()
    assert cli("undo", done.id, env={"OPENPROGRAM_HOME": str(staffed.only_worker.home)}).returncode == 0
    assert not (workspace / "a").exists()


def test_the_page_shows_the_shared_journal_and_sends_an_answer_to_the_cluster(staffed, cli):
    code = "def workflow():\n    return llm(ask_user('Which colour?'))"
    paused = openprogram.run(cli.draft(code), cluster=True, run_id="on-the-page")
    address = httpx2.URL(cli.start("ui", "--port", "0").stdout.readline().strip())
    with httpx2.Client(base_url=address.copy_with(query=None), params=address.params, trust_env=False) as page:
        assert "on-the-page" in page.get("/").text
        assert "Which colour?" in page.get("/runs/on-the-page").text
        answer = {f"pending.{paused.pending[0]['id']}": "teal"}
        assert page.post("/runs/on-the-page/resume", data=answer).status_code == 303
    assert staffed.ended("on-the-page").result == "TEAL"


def test_versions_corrections_and_questions_work_in_a_cluster(staffed, cli):
    draft = cli.draft("def workflow():\n    return for_each(['x', 'y'], lambda it: {'loud': llm(it)})")
    assert cli("run", draft, "--id", "v", "--cluster").returncode == 0
    corrected = openprogram.correct("v", "y", {"loud": "mine"})
    assert corrected.result == [{"loud": "X"}, {"loud": "mine"}]
    staffed.replies += ["Because you said so.", "```python\ndef workflow():\n    return 0\n```"]
    assert cli("ask", "v", "Why?", "--json").json["answer"] == "Because you said so."
    assert openprogram.correct("v", undo=1).result[1] == {"loud": "Y"}
    assert openprogram.amend("v", "Give 0").result == 0
    assert cli("revert", "v", 2, "--json").json["result"] == corrected.result
    assert openprogram.prune("v", keep=1) == 4
    assert [each["version"] for each in cli("history", "v", "--json").json] == [5]
    assert openprogram.rerun("v").result == corrected.result
    reusing = openprogram.run(draft, reuse="v", cluster=True)
    assert (reusing.error, reusing.result) == (None, corrected.result)
    assert staffed.model.prompts.count("x") == 1

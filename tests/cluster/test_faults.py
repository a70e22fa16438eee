import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.commands import wait_until

import openprogram
from openprogram.cluster import Cluster
from openprogram.cluster.hosting import MAX_TAKES, Hosting
from openprogram.errors import Refused
from openprogram.host.runs import manage
from openprogram.host.runs.prepare import prepare_target, prepare_task
from openprogram.journal import Attempt, open_journal
from openprogram.journal.shared import SILENCE_SECONDS

pytestmark = pytest.mark.xdist_group("cluster")

THREE = "def workflow():\n    return [llm('first'), llm('hold'), llm('last')]"
RESULT = ["FIRST", "HOLD", "LAST"]


def held(site, cli, code=THREE, **options):
    run = openprogram.run(cli.draft(code), cluster=True, detach=True, **options)
    site.wait_for("hold")
    return run.id


def records(run_id):
    with open_journal() as journal:
        return journal.get(run_id), journal.attempts(run_id), list(journal.calls(run_id, bodies=True))


def test_a_killed_workers_run_moves_and_repeats_no_finished_call(site, cli):
    first = site.worker()
    follower = cli.start("run", cli.draft(THREE), "--cluster", "--json")
    site.wait_for("hold")
    second = site.worker()
    first.kill()
    done = cli.finish(follower)
    assert done.json["result"] == RESULT
    assert site.model.prompts == ["first", "hold", "hold", "last"]
    assert f":{second.pid}" in done.stderr


@pytest.mark.parametrize(
    "first_half",
    ["llm('hold')", "parallel([lambda: llm('hold'), write_when_told])"],
    ids=["its reply came meanwhile", "its workflow went on meanwhile"],
)
def test_a_frozen_worker_that_wakes_records_nothing_and_starts_no_write(site, cli, workspace, first_half):
    code = f"""
        import os, time
        def write_when_told():
            while not os.path.exists('go'):
                time.sleep(0.05)
            with open('log', 'a') as log:
                log.write('plain\\n')
        def workflow():
            {first_half}
            run_command('echo command >> log')
    """
    frozen = site.worker()
    run_id = held(site, cli, code, allow=["write", "shell"])
    frozen.send_signal(signal.SIGSTOP)
    site.release("hold")
    (workspace / "go").touch()
    site.worker()
    assert site.ended(run_id).status == "completed"
    before = records(run_id)
    frozen.send_signal(signal.SIGCONT)
    frozen.wait_for("taken over")
    assert records(run_id) == before
    assert (workspace / "log").read_text().split() == ["plain"] * ("parallel" in first_half) + ["command"]
    frozen.terminate()
    assert frozen.wait(60) == 0


def test_sigterm_finishes_the_runs_in_hand_and_takes_no_more(site, cli):
    worker = site.worker()
    run_id = held(site, cli)
    worker.terminate()
    worker.wait_for("Draining")
    late = openprogram.run(cli.draft(THREE), cluster=True, detach=True)
    site.release("hold")
    assert worker.wait(60) == 0
    assert site.run(run_id).result == RESULT
    assert (site.run(late.id).status, site.run(late.id).worker) == ("running", "")


def test_a_run_between_workers_reads_as_running_and_can_be_cancelled(site, cli, monkeypatch):
    worker = site.worker()
    run_id = held(site, cli)
    worker.terminate()
    worker.wait_for("Draining")
    worker.terminate()
    assert worker.wait(60) == 1
    monkeypatch.setattr(manage, "_WAIT_SECONDS", 0.2)
    with open_journal() as journal:
        assert journal.get(run_id).status == "running"
        assert manage.cancel(journal, run_id).status == "cancelled"


def test_a_run_survives_a_crash_of_postgresql_and_repeats_nothing(site, cli, postgres):
    server, _ = postgres
    site.worker()
    follower = cli.start("run", cli.draft(THREE), "--cluster", "--json")
    site.wait_for("hold")
    server.stop(signal.SIGQUIT)
    try:
        site.release("hold")
        down = cli("runs")
    finally:
        server.start()
    assert (down.returncode, "PostgreSQL" in down.stderr) == (2, True)
    assert cli.finish(follower).json["result"] == RESULT
    assert site.model.prompts == ["first", "hold", "last"]


def test_runs_survive_a_crash_of_temporal_and_stay_on_their_worker(site, cli, temporal):
    server, _ = temporal
    worker = site.worker()
    run_id = held(site, cli)
    server.stop(signal.SIGKILL)
    try:
        down = cli("run", cli.draft(THREE), "--cluster", "--id", "unsent")
        time.sleep(SILENCE_SECONDS)  # so that Temporal takes the worker for lost
    finally:
        server.start()
    assert (down.returncode, "Temporal" in down.stderr, site.run("unsent")) == (2, True, None)
    assert cli("run", cli.draft("def workflow():\n    return 1"), "--cluster", timeout=60).stdout == "1\n"
    site.release("hold")
    assert site.ended(run_id).result == RESULT
    assert site.model.prompts == ["first", "hold", "last"]
    assert worker.log.read_text().count(f"Run {run_id} is taken") == 1


def test_an_outage_beyond_the_patience_leaves_the_run_to_be_taken_again(site, cli, postgres, monkeypatch):
    server, _ = postgres
    monkeypatch.setattr("openprogram.journal.postgres.RECONNECT_SECONDS", 0.2)
    for name, value in site.model.env.items():
        monkeypatch.setenv(name, value)
    run = openprogram.run(cli.draft(THREE), cluster=True, detach=True)
    lines = []
    with open_journal() as journal, ThreadPoolExecutor() as threads, closing(Hosting(journal, lines.append)) as hosting:
        hosted = threads.submit(hosting.host_to_the_end, run.id)
        site.wait_for("hold")
        server.stop()
        try:
            site.release("hold")
            wait_until(lambda: "stopped here" in lines[-1])
        finally:
            server.start()
        hosted.result(60)
        wait_until(lambda: hosting.host_to_the_end(run.id))  # as Temporal offers it again
    assert site.run(run.id).result == RESULT
    assert site.model.prompts.count("first") == 1


def test_a_run_that_keeps_losing_its_workers_fails(site, cli):
    run = openprogram.run(cli.draft(THREE), cluster=True, detach=True)
    with open_journal() as journal, closing(Hosting(journal, print)) as hosting:
        for _ in range(MAX_TAKES):
            with journal.take(run.id, "doomed"):
                pass
        assert hosting.host_to_the_end(run.id)
    assert (site.run(run.id).status, site.run(run.id).error.type) == ("failed", "WorkerDied")


def test_a_draft_that_was_only_to_be_planned_does_not_run_after_a_move(site, workspace):
    code = "def workflow():\n    return 'it ran'"
    with Cluster() as cluster, closing(Hosting(cluster.journal, print)) as hosting:
        run = cluster.submit(lambda journal: prepare_task(journal, "A task", {}, plan_only=True))
        with cluster.journal.take(run.id, "lost") as claim:
            claim.save(attempt=Attempt(1, code, planned=True, started=time.time()))
        assert hosting.host_to_the_end(run.id)
    assert site.run(run.id).result == code


def test_temporal_failing_after_it_answered_leaves_no_run_stored(site, cli, monkeypatch):
    with Cluster() as cluster:
        config = cluster._client.config() | {"namespace": "removed"}
        monkeypatch.setattr(cluster, "_client", type(cluster._client)(**config))
        with pytest.raises(Refused, match="Temporal at"):
            cluster.submit(lambda journal: prepare_target(journal, str(cli.draft(THREE)), (), {}, {}, "unsent"))
    assert site.run("unsent") is None

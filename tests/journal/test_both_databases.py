import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support.commands import wait_until

from openprogram import Runtime, llm
from openprogram.core.settings import Settings
from openprogram.errors import JournalError, Refused
from openprogram.host.runs import manage
from openprogram.journal import Attempt, ErrorInfo, StoredCall, Target, Usage, open_journal, schema
from openprogram.testing import ScriptedModel

pytestmark = pytest.mark.xdist_group("journal")

AWKWARD = '\'); -- 100% %s ? \\ "世界"'


def create(journal, run_id="r", name="draft.py", bundle=None):
    return journal.create(run_id, Target("file", name), Settings(), Attempt(1, "code"), bundle)


def call(number, **fields):
    return replace(StoredCall(number, 1, None, "", "tool", "t", started_at=1766712345.123456), **fields)


def test_a_run_comes_back_as_it_was_stored(journal):
    text = f"{AWKWARD}\0\ud800"
    with create(journal, "运行-1", text, bytes(range(256))) as claim:
        run = claim.run
        run.status, run.result, run.error = "failed", {text: [1.5, None]}, ErrorInfo("E", text, "trace")
        run.warnings, run.pending, run.usage = (
            [text],
            [{"id": 1, "kind": "question", "question": text}],
            Usage(1, 2, 3, 2**40, None),
        )
        claim.save(attempt=Attempt(2, text))
    assert journal.get("运行-1") == run
    assert journal.attempts("运行-1") == [Attempt(1, "code"), Attempt(2, text)]
    assert journal.bundle("运行-1") == bytes(range(256))


def test_a_record_is_stored_open_and_then_closed(journal):
    opened = call(1, name=AWKWARD, key="k", effect="write", input='"in"', path=AWKWARD)
    closed = replace(opened, state="done", ended=2, ended_at=1766712346.5, outcome=f'"{"x" * 2**20}"', cost=1e-9)
    with create(journal) as claim:
        claim.save_calls([opened], sync=True)
        assert journal.call("r", 1) == opened
        claim.save_calls([closed, call(3, source=1)])
        assert claim.outcome(1) == closed.outcome
    assert list(journal.calls("r", bodies=True)) == [closed, call(3, source=1, input='"in"', outcome=closed.outcome)]


def test_calls_and_runs_are_read_whole_across_pages(journal):
    with create(journal) as claim:
        claim.save_calls([call(number, attempt=1 + number % 2) for number in range(1, 2102)])
    assert [stored.id for stored in journal.calls("r")] == list(range(1, 2102))
    assert [stored.id for stored in journal.calls("r", 2, after=2097)] == [2099, 2101]
    for number in range(201):
        with create(journal, f"r{number}"):
            pass
    assert [run.id for run in journal.runs()] == [*(f"r{number}" for number in reversed(range(201))), "r"]


def test_runs_are_narrowed_by_status_and_text(journal):
    with create(journal, "live", "100% sure"), create(journal, "done", "1000 sure") as claim:
        claim.run.status = "completed"
        claim.save()
        assert [run.id for run in journal.runs(containing="100% S")] == ["live"]
        assert [run.id for run in journal.runs(status="completed")] == ["done"]
        assert journal.status_counts() == {"running": 1, "completed": 1}


def test_a_save_that_fails_stores_nothing(journal):
    with create(journal) as claim:
        claim.run.status = "completed"
        with pytest.raises(JournalError):
            claim.save(calls=[call(1), call(2, name=None)])
        assert (journal.get("r").status, list(journal.calls("r"))) == ("running", [])


def test_one_claim_at_a_time(journal):
    with open_journal() as other:
        with create(journal):
            for rival in (journal, other):
                assert rival.get("r").status == "running"
                with pytest.raises(Refused, match="another process"):
                    rival.claim("r")
        with other.claim("r") as claim:
            assert claim.run.status == "interrupted"
    with pytest.raises(Refused, match="just been started"):
        create(journal)


def test_a_killed_process_leaves_its_run_interrupted_with_its_records(journal, workspace):
    code = "import os, openprogram as o\nwith o.Runtime(run_id='r'):\n    o.now()\n    os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    wait_until(lambda: journal.get("r").status == "interrupted")
    assert [(stored.name, stored.state) for stored in journal.calls("r")] == [("now", "done")]
    assert manage.cancel(journal, "r").status == "cancelled"


def test_a_resume_replays(database, workspace):
    model = ScriptedModel(["only once"])
    for _ in range(2):
        with Runtime(model=model, run_id="r"):
            assert llm(AWKWARD) == "only once"


def test_a_request_to_cancel_reaches_the_claim_and_ends_with_it(journal):
    with create(journal) as claim:
        assert not claim.cancel_requested()
        journal.request_cancel("r")
        assert claim.cancel_requested()
    with journal.claim("r") as claim:
        assert not claim.cancel_requested()


def test_removing_a_run_removes_all_of_it_and_nothing_else(journal):
    for run_id in ("r", "kept"):
        with create(journal, run_id, bundle=b"b") as claim:
            claim.save_calls([call(1)])
    folder = journal.run_folder("r")
    folder.mkdir(parents=True)
    manage.remove(journal, "r")
    assert (journal.find("r"), folder.exists()) == (None, False)
    for table in ("runs", "attempts", "calls", "bundles"):
        assert journal.database.read(f"SELECT COUNT(*) FROM {table}") == [(1,)]


def test_processes_that_start_together_make_one_journal(database):
    def start(number):
        with open_journal() as journal, create(journal, f"r{number}"):
            pass

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(start, range(8)))
    with open_journal() as journal:
        assert len(list(journal.runs())) == 8


def test_an_older_journal_is_migrated_and_a_newer_one_is_refused_untouched(database, monkeypatch):
    with open_journal() as journal, create(journal):
        pass
    newer = [*schema.MIGRATIONS, ["ALTER TABLE runs ADD COLUMN later TEXT", "UPDATE runs SET later = id"]]
    for _ in range(2):
        with monkeypatch.context() as upgraded:
            upgraded.setattr(schema, "MIGRATIONS", newer)
            with open_journal() as journal:
                assert journal.database.read("SELECT id, later FROM runs") == [("r", "r")]
        with pytest.raises(JournalError, match=f"format {len(newer)}, from a newer version"):
            open_journal()


def test_a_migration_that_fails_leaves_the_old_format(database, monkeypatch):
    with open_journal() as journal, create(journal):
        pass
    with monkeypatch.context() as upgraded, pytest.raises(JournalError):
        upgraded.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ["DELETE FROM runs", "not SQL"]])
        open_journal()
    with open_journal() as journal:
        assert journal.find("r")

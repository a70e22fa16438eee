import psycopg
import pytest

from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.host.runs import manage
from openprogram.journal import Attempt, StoredCall, Target, open_journal
from openprogram.journal.database import Fenced

pytestmark = pytest.mark.xdist_group("journal")

CALL = StoredCall(1, 1, None, "", "tool", "t")


def create(journal):
    return journal.create("r", Target("file", "draft.py"), Settings(), Attempt(1), b"bundle")


def queue(journal):
    with create(journal) as claim:
        journal.hand_over(claim)


def fall_silent(journal):
    journal.database.write([("UPDATE runs SET seen = seen - 60", [[]])])


def assert_fenced(journal, claim):
    assert claim.cancel_requested()
    for write in (claim.save, lambda: claim.save_calls([CALL]), lambda: journal.tell(claim, 1, "print", "late")):
        with pytest.raises(Fenced):
            write()
    assert journal.database.read("SELECT run FROM calls UNION SELECT run FROM events") == []


def test_only_a_run_that_was_handed_over_can_be_taken(shared):
    with create(shared):
        assert shared.take("r", "a") is None
    assert (shared.take("r", "a"), shared.get("r").status) == (None, "interrupted")


def test_a_run_is_taken_only_from_a_silent_worker_which_is_then_fenced(shared):
    queue(shared)
    with pytest.raises(Refused, match="running in the cluster"):
        shared.claim("r")
    first = shared.take("r", "a")
    fall_silent(shared)
    shared.renew([first])
    assert shared.take("r", "b") is None
    fall_silent(shared)
    with shared.take("r", "b") as second:
        assert_fenced(shared, first)
        first.__exit__()
        assert (shared.get("r").worker, shared.is_hosted("r"), shared.takes(second)) == ("b", True, 2)


def test_a_worker_is_fenced_from_a_run_that_was_withdrawn_removed_or_made_again(shared):
    queue(shared)
    claim = shared.take("r", "a")
    for step in (shared.withdraw, lambda run_id: manage.remove(shared, run_id), lambda _: queue(shared)):
        step("r")
        assert_fenced(shared, claim)


def test_a_lock_is_taken_again_after_its_connection_breaks(shared, url):
    with create(shared) as claim, psycopg.connect(url, autocommit=True) as admin:
        others = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'openprogram'"
        admin.execute(f"SELECT pg_terminate_backend(pid, 30000) {others}")
        claim.save_calls([CALL])
        with open_journal() as other:
            assert other.get("r").status == "running"
        admin.execute(f"SELECT pg_terminate_backend(pid, 30000) {others}")
        with open_journal() as other, other.claim("r"), pytest.raises(Fenced):
            claim.save()


def test_every_write_is_harmless_to_repeat_as_after_a_lost_reply(shared, monkeypatch):
    write = shared.database.write
    monkeypatch.setattr(shared.database, "write", lambda *args, **kwargs: [write(*args, **kwargs) for _ in range(2)])
    queue(shared)
    with shared.take("r", "a") as claim:
        claim.save_calls([CALL], usage=True)
        shared.tell(claim, 1, "print", "once")
        claim.run.status = "completed"
        claim.save(attempt=Attempt(2), bundle=b"other")
        assert shared.takes(claim) == 1
    assert [len(found) for found in (shared.events("r"), list(shared.calls("r")), shared.attempts("r"))] == [1, 1, 2]
    manage.remove(shared, "r")
    assert shared.find("r") is None


def test_a_worker_sweeps_the_folders_of_runs_that_were_removed_elsewhere(shared):
    queue(shared)
    old = shared.run_folder("r")
    shared.withdraw("r")
    manage.remove(shared, "r")
    queue(shared)
    for folder in (old, shared.run_folder("r")):
        folder.mkdir(parents=True)
    shared.sweep()
    assert list(old.parent.iterdir()) == [shared.run_folder("r")]

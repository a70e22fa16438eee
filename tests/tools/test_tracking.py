"""`diff` and `undo` of changes that are named, or found by comparing the files. `tests/files` has the reported ones."""

import contextlib
import os
import random
import shutil
import sqlite3
import subprocess
import time
from pathlib import Path

import pytest

from openprogram import changes
from openprogram.changes import copies, restoring, tree
from openprogram.changes.tracker import Tracker
from openprogram.changes.writes import Owner
from openprogram.errors import JournalError, Refused


class World:
    def __init__(self, base):
        self.root, self.folder = base / "the 项目", base / "home" / "runs" / "one"
        self.root.mkdir()

    def sh(self, script):
        subprocess.run(["sh", "-ec", script], cwd=self.root, check=True, capture_output=True)

    def tracker(self):
        return contextlib.closing(Tracker(self.folder, str(self.root)))

    def run(self, script, path=None):
        with self.tracker() as tracker:
            self.step(tracker, script, path)

    def step(self, tracker, script, path=None):
        self.before(tracker, path)
        self.sh(script)
        tracker.finish(Owner(1))
        tracker.store.commit()

    def before(self, tracker, path):
        if path is None:
            tracker.scan_around(Owner(1), [""])
        for part in tree.lineage(path) if path else ():
            tracker.before(part, Owner(1), Owner(1))
        tracker.store.commit()

    def kill_during(self, script, path=None):
        """The attempt is left as a killed host leaves it, once its keeper has ended the command."""
        tracker = Tracker(self.folder, str(self.root))
        self.before(tracker, path)
        self.sh(script)
        (self.folder / "alive").touch()
        tracker._resources.close()
        time.sleep(0.02)

    def diff(self):
        return changes.diff(self.folder, str(self.root))

    def summary(self):
        return [f"{change.change} {change.path}" for change in self.diff()]

    def undo(self, *force):
        return changes.undo(self.folder, str(self.root), force)

    def state(self):
        return {
            str(path.relative_to(self.root)): (
                path.lstat().st_mode,
                os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
            )
            for path in self.root.rglob("*")
        }

    def text(self, name):
        return (self.root / name).read_text().strip()

    def stored(self):
        return b"".join(path.read_bytes() for path in self.folder.rglob("*") if path.is_file())


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


def test_undo_restores_every_kind_of_change_and_can_run_twice(world):
    world.sh(r"""mkdir -p tree/deep empty tofile; echo ignored > .gitignore; printf '\0\1' > bin; ln -s bin link
        for f in edit ignored mode tofolder tolink touched tree/deep/x tofile/y "$(printf 'odd\n\377')"
        do echo 1 > "$f"; done""")
    before = world.state()
    world.run(r"""echo 2 >> edit; rm -r ignored tree empty tofile tofolder odd*; chmod 700 mode; printf '\0\2\3' > bin
        ln -sf edit link; ln -sf edit tolink; echo 3 > tofile; mkdir -p tofolder new/ro
        touch touched tofolder/z new/ro/f
        mkfifo pipe; chmod 555 new/ro; echo 4 > gone; rm gone""")
    found = {change.path: change for change in world.diff()}
    assert found["edit"].diff == "--- a/edit\n+++ b/edit\n@@ -1,1 +1,2 @@\n 1\n+2\n"
    assert found["bin"].note.endswith("; binary, 2 -> 3 bytes")
    assert found["mode"].note.endswith("-> 700")
    assert (found["ignored"].change, found["new"].kind, found["link"].kind) == ("deleted", "folder", "link")
    assert not {"touched", "gone"} & found.keys()
    undone = world.undo()
    assert (undone.restored, undone.unsure, undone.conflicts) == (sorted(found), sorted(found), [])
    assert Path(undone.copies, "edit").read_text() == "1\n2\n"
    assert world.state() == before
    assert world.undo() == changes.Undone()
    assert (world.state(), world.diff()) == (before, [])


def test_random_changes_over_several_attempts_are_all_undone(world):
    chance = random.Random(5)
    names = ["a", "b", "a/a", "a/b", "b/a", "a/a/a"]
    moves = ["echo {n} > {x}", "mkdir -p {x}", "rm -rf {x}", "mv {x} {y}", "ln -s nowhere/{n} {x}", "chmod 7{n}0 {x}"]

    def script():
        picks = chance.choices(moves, k=8)
        lines = (move.format(n=chance.randrange(8), x=chance.choice(names), y=chance.choice(names)) for move in picks)
        return "\n".join(f"({line}) || true" for line in lines)

    for _ in range(6):
        world.sh(script())
        before = world.state()
        for _ in range(2):
            with world.tracker() as tracker:
                for _ in range(3):
                    world.step(tracker, script())
        assert world.undo().conflicts == []
        assert world.state() == before


def test_git_applies_the_diffs(world, tmp_path):
    world.sh(r"seq 100 > long; seq 30000 > longer; printf 'a\r\nb' > 'a b 文'; echo x > old; yes | head -30 > same")
    chance = random.Random(3)

    def shuffle():
        for number in range(100):
            lines = chance.choices(range(1 + number // 2), k=chance.randrange(1, 40))
            (world.root / f"random{number}").write_text("".join(f"{line}\n" for line in lines))

    shuffle()
    shutil.copytree(world.root, tmp_path / "copy")
    with world.tracker() as tracker:
        world.before(tracker, None)
        shuffle()
    world.run(r"""seq 100 | sed 's/^[58]0$/x/' > long; seq 2 30001 > longer; printf 'a\r\nc' > 'a b 文'
        rm old; echo y > new; echo y >> same; echo z > "$(printf 'tab\there')" """)
    patch = "".join(change.diff for change in world.diff())
    assert patch.count("\n") < 10_000
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path / "copy", check=True)
    after, world.root = world.state(), tmp_path / "copy"
    assert world.state() == after


def test_a_later_change_by_the_user_is_named_and_kept_unless_forced(world):
    world.sh("echo 0 | tee a b c d")
    world.run("echo run | tee a b d new; rm c; mkdir out; touch out/x")
    world.sh("echo user | tee a c new out/mine; rm d")
    for _ in range(2):
        undone = world.undo()
        assert [conflict.path for conflict in undone.conflicts] == ["a", "c", "d", "new"]
        assert [left.path for left in undone.left] == ["out"]
        assert [world.text(name) for name in ["a", "b", "c", "new", "out/mine"]] == [
            "user",
            "0",
            "user",
            "user",
            "user",
        ]
    assert world.undo("a").restored == ["a"]
    assert (world.text("a"), world.text("c")) == ("0", "user")


@pytest.mark.parametrize("path", [None, "a"])
def test_the_users_changes_between_calls_and_attempts_are_not_the_runs(world, path):
    world.sh("echo 0 | tee a mine")
    world.run("echo run > a", path)
    world.sh("echo user >> a; echo user > mine")
    with world.tracker() as tracker:
        world.step(tracker, "echo again >> a", path)
        world.sh("touch between")
        world.step(tracker, "echo more >> a", path)
        world.sh("touch after")
    assert world.summary() == ["changed a", "changed a"]
    assert "+user" not in "".join(change.diff for change in world.diff())
    assert [conflict.path for conflict in world.undo().conflicts] == ["a"]
    assert (world.text("a"), world.text("mine")) == ("run\nuser", "user")


@pytest.mark.parametrize("resumed", [False, True])
def test_a_kill_loses_nothing_and_what_the_user_does_next_is_the_users(world, resumed):
    world.sh("mkdir d; echo 0 | tee a both d/gone mine unwanted")
    world.kill_during("echo run | tee a both new; rm d/gone")
    world.sh("echo user | tee both mine notes; rm unwanted")
    if resumed:
        world.run("echo more >> a")
    undone = world.undo()
    assert undone.restored == ["a", "d/gone", "new"]
    assert [left.path for left in undone.left] == ["both", "mine", "notes", "unwanted"]
    expected = {"a": "0", "both": "user", "d/gone": "0", "mine": "user", "notes": "user"}
    assert {name: world.text(name) for name in world.state() if name != "d"} == expected


def test_a_killed_file_write_is_undone_with_its_folders(world):
    world.kill_during("mkdir -p x/y; echo run > x/y/z", "x/y/z")
    assert world.undo().restored == ["x", "x/y", "x/y/z"]
    assert world.state() == {}


def test_a_run_keeps_only_what_changed(world):
    world.sh("echo UNTOUCHED > big")
    assert (world.diff(), world.undo()) == ([], changes.Undone())
    world.run("echo 1 > a")
    assert b"UNTOUCHED" not in world.stored()


def test_secrets_and_what_lies_behind_links_are_never_copied(world, tmp_path):
    world.sh("mkdir ../outside; echo CANARY | tee .env ../outside/key; ln -s ../outside out; ln -s ../outside/key key")
    with world.tracker() as tracker:
        for path in ["out/key", "key", ".env", None]:
            world.step(tracker, "echo CANARY | tee -a .env ../outside/key .env.new", path)
            assert b"CANARY" not in world.stored()
    assert {change.path for change in world.diff()} == {".env", ".env.new"}
    assert "no copy" in world.undo(".env").conflicts[0].reason


def test_undo_does_not_write_through_a_link_put_in_a_folders_place(world, tmp_path):
    world.sh("mkdir d ../outside; echo 0 > d/a")
    world.run("rm d/a")
    world.sh("rmdir d; ln -s ../outside d")
    assert [conflict.path for conflict in world.undo().conflicts] == ["d/a"]
    assert os.listdir(tmp_path / "outside") == []


def test_a_file_too_large_to_copy_is_reported(world, monkeypatch):
    monkeypatch.setattr(copies, "MAX_FILE", 10)
    world.sh("seq 100 | tee big same")
    world.run("rm big; seq 100 > made")
    assert "cannot restore" in world.diff()[0].note
    undone = world.undo()
    assert (undone.restored, [conflict.path for conflict in undone.conflicts]) == ([], ["big", "made"])
    assert world.undo("made").restored == ["made"]


def test_a_repository_that_the_run_made_goes_unless_it_has_been_used(world):
    world.run("git init -q")
    world.undo()
    assert world.state() == {}
    world.run("git init -q")
    time.sleep(0.05)
    world.sh("git -c user.name=u -c user.email=u@example.org commit --allow-empty -m mine")
    used = world.state()
    world.run("true")
    assert [conflict.path for conflict in world.undo().conflicts] == [".git"]
    assert world.state() == used


def test_a_live_attempt_can_be_diffed_but_not_undone(world):
    with world.tracker() as tracker:
        world.step(tracker, "echo 1 > a")
        assert world.summary() == ["created a"]
        with pytest.raises(Refused, match="still"):
            world.undo()


def test_a_damaged_copy_is_not_restored_and_a_newer_format_is_refused(world):
    world.sh("echo 0 > a")
    world.run("echo run > a")
    for content in (world.folder / "contents").iterdir():
        content.write_text("rot")
    assert "damaged" in world.undo().conflicts[0].reason
    assert world.text("a") == "run"
    with contextlib.closing(sqlite3.connect(world.folder / "changes.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(JournalError, match="newer"):
        world.diff()


@pytest.mark.parametrize(
    "script",
    [
        "mv api backend",
        "mv api/.env settings; mv big api/small",
        "mv api/.env t; mv big api/.env; mv t big",
        "chmod 600 api/.env big",
        "ln big other; rm big; mv api/.env big",
    ],
)
def test_a_moved_file_that_has_no_copy_is_moved_back(world, monkeypatch, script):
    monkeypatch.setattr(copies, "MAX_FILE", 100)
    world.sh("mkdir api; echo SECRET > api/.env; echo 1 > api/small; seq 1000 > big")
    before = world.state()
    world.run(script)
    assert world.undo().conflicts == []
    assert (world.state(), world.diff()) == (before, [])


@pytest.mark.parametrize(
    ("script", "kept"),
    [
        ("gzip big", "big.gz"),
        ("mv big moved; echo more >> moved", "moved"),
        ("cp big backup; echo > big", "backup"),
        ("cat .env >> notes; rm .env", "notes"),
        ("mv .git aside", "aside/HEAD"),
    ],
)
def test_what_may_hold_the_only_copy_of_a_file_is_kept(world, monkeypatch, script, kept):
    monkeypatch.setattr(copies, "MAX_FILE", 5000)
    world.sh("mkdir .git; echo SECRET | tee .env .git/HEAD; seq 2000 > big; echo 0 | tee notes removed")
    world.run(f"{script}; rm removed")
    content = (world.root / kept).read_bytes()
    for _ in range(2):
        assert "only copy" in {conflict.path: conflict.reason for conflict in world.undo().conflicts}[kept]
        assert ((world.root / kept).read_bytes(), world.text("removed")) == (content, "0")


def test_a_lost_large_file_does_not_keep_a_short_text_from_being_undone(world, monkeypatch):
    monkeypatch.setattr(copies, "MAX_FILE", 100)
    world.sh("seq 1000 > big")
    world.run("rm big; echo done > report")
    assert world.undo().restored == ["report"]


def test_a_file_that_was_moved_in_from_elsewhere_is_kept(world):
    world.sh("echo 1 > ../scan; echo 2 > inside; touch -d yesterday ../scan inside")
    started = time.time() - 1
    world.run("mv ../scan .; mv inside moved; echo 3 > new")
    undone = changes.undo(world.folder, str(world.root), keep_older_than=started)
    assert ([conflict.path for conflict in undone.conflicts], sorted(world.state())) == (["scan"], ["inside", "scan"])


def test_an_undo_that_is_interrupted_at_any_point_is_finished_by_the_next(world, monkeypatch):
    world.sh("""mkdir -p d/.git tofile; chmod 550 tofile; ln -s a link; echo A > .env; echo B > .env.b
        echo 0 | tee a tofolder d/.git/HEAD d/.git/index""")
    before, attempt, left = world.state(), restoring.Restorer._attempt, [0]

    def interrupted(*arguments):
        left[0] -= 1
        if left[0] == -1:
            raise KeyboardInterrupt
        return attempt(*arguments)

    monkeypatch.setattr(restoring.Restorer, "_attempt", interrupted)
    for count in range(1, 27, 5):
        world.run("""ln -sf b link; rm -r d tofile tofolder; touch tofile; mkdir tofolder
            mv .env t; mv .env.b .env; mv t .env.b""")
        left[0] = count
        with pytest.raises(KeyboardInterrupt):
            world.undo()
        assert world.undo().conflicts == []
        assert (world.state(), world.diff()) == (before, [])


def test_each_workspace_of_a_run_is_undone_and_a_moved_one_is_followed(world, tmp_path):
    first = world.root
    world.run("touch one")
    world.root = tmp_path / "second"
    world.root.mkdir()
    world.run("touch two")
    world.root = world.root.rename(tmp_path / "moved")
    assert world.summary() == [f"created {first}/one", "created two"]
    (first / "one").write_text("mine")
    assert world.undo().conflicts[0].path == f"{first}/one"
    assert world.undo(f"{first}/one").restored == [f"{first}/one"]
    assert (os.listdir(first), world.state()) == ([], {})


def test_ignored_files_come_last_and_are_folded(world):
    world.sh("echo 'build/' > .gitignore; mkdir src")
    world.run("""mkdir -p build/deep src/__pycache__ .cache
        touch build/deep/a src/__pycache__/b .cache/CACHEDIR.TAG src/c.py z""")
    found = world.diff()
    assert [(change.path, change.ignored) for change in found[:3]] == [
        ("src/c.py", False),
        ("z", False),
        (".cache", True),
    ]
    groups = {name: len(members) for name, members in changes.fold(found).items()}
    assert groups == {".cache/": 2, "build/": 3, "src/__pycache__/": 2}


def test_names_and_text_that_are_not_utf8_are_shown_and_undone(world):
    name = os.fsdecode(b"caf\xe9/men\xfc.txt")
    world.sh(r"""mkdir "$(printf 'caf\351')" """)
    (world.root / name).write_text("Le café coûte très cher à côté du marché\n", encoding="cp1252")
    before = world.state()
    world.run("echo more | tee -a caf*/*", name)
    [change] = world.diff()
    assert (change.path, change.note) == (name, "text in cp1252")
    assert change.diff.endswith(" Le café coûte très cher à côté du marché\n+more\n")
    assert (world.undo(name).restored, world.state()) == ([name], before)


def test_a_write_through_a_hard_link_is_undone_under_every_name(world):
    world.sh("echo 0 > a; ln a twin; echo 1 > b; echo 2 > other")
    world.run("echo run > a", "a")
    world.run("ln -f other b")
    world.undo()
    assert [world.text(name) for name in ("a", "twin", "b", "other")] == ["0", "0", "1", "2"]

"""Packages between colleagues: imports on record, `add --with-imports` and `update`."""

import os
import pty
import socket
import subprocess
import sys
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.packages import commit, entry, git, make_package, write
from support.planning import fenced

import openprogram
from openprogram.authoring import publish_package, save_run
from openprogram.core import git as core_git
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.packages import get_package, list_packages, source_files
from openprogram.packages.adding import MissingImport, add_package, import_warnings, missing_imports
from openprogram.packages.remotes import without_credentials
from openprogram.packages.updating import update_packages

TEST = {"tests/test_workflow.py": "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\n"}


class Team:
    """Two homes, and bare repositories between them. `use` chooses whose home the next step is in."""

    def __init__(self, root, monkeypatch):
        self.root, self._monkeypatch = root, monkeypatch

    def use(self, person):
        self._monkeypatch.setenv("OPENPROGRAM_HOME", str(self.root / person))

    def folder(self, person, name):
        return self.root / person / "workflows" / name

    def remote(self, name):
        return str(self.root / f"{name}.git")

    def push(self, name):
        folder = self.folder("ann", name)
        if not os.path.exists(self.remote(name)):
            git(self.root, "init", "--quiet", "--bare", "--initial-branch=unborn", self.remote(name))
            git(folder, "remote", "add", "origin", self.remote(name))
        git(folder, "push", "--quiet", "--force", "--tags", "origin", "HEAD")

    def share(self, name, body="return task", imports="", **options):
        self.use("ann")
        top = f"from workflows.{imports} import {imports}" if imports else ""
        make_package(name, body, top=top, files=TEST, committed=False, **options)
        assert publish_package(name, Settings()).ok
        self.push(name)
        self.use("bob")

    def change(self, name, files):
        new = commit(self.folder("ann", name), files)
        self.push(name)
        return new

    def state(self, name):
        folder = self.folder("bob", name)
        return git(folder, "for-each-ref"), git(folder, "status", "--porcelain"), (folder / "workflow.py").read_text()


@pytest.fixture
def team(tmp_path, monkeypatch, workspace):
    team = Team(tmp_path, monkeypatch)
    team.use("ann")
    return team


def recorded(name):
    return tomllib.loads(source_files(name)["pyproject.toml"])["tool"].get("openprogram", {}).get("imports")


def test_two_colleagues_save_compose_push_add_follow_up_update_and_run_the_old_version(team, planning, cli, workspace):
    write(workspace, {"mail/1.txt": "refund", "mail/2.txt": "REFUND", "mail/3.txt": "hello"})
    counting = "return sum(word in read_file(path){} for path in list_files(folder))"
    parameters = "folder='mail', word='refund'"
    planning.do("Count the messages in mail/ that mention refund", fenced(counting.format(""), parameters))
    assert cli("save", "r", "counter").returncode == 0
    team.push("counter")
    draft = "from workflows.counter import counter\ndef workflow(where='mail'):\n    return f'{counter(folder=where)}!'"
    assert cli("run", cli.draft(draft), "--id", "composed").stdout == "1!\n"
    assert cli("save", "composed", "report").returncode == 0
    first = get_package("counter").commit
    assert recorded("report") == {"counter": {"commit": first, "remote": team.remote("counter")}}
    team.push("report")

    team.use("bob")
    added = cli("add", team.remote("report"), "--with-imports", "--json").json
    assert (added["name"], added["added"], added["warnings"]) == ("report", ["counter"], [])
    assert cli("run", "report", "--id", "daily").stdout == "1!\n"

    team.use("ann")
    logging = "write_file('log.txt', word)\n    " + counting.format(".lower()")
    assert planning.amend("Ignore case, and log it", fenced(logging, parameters), allow=["write"]).result == 2
    assert cli("save", "r", "counter").returncode == 0
    team.push("counter")

    team.use("bob")
    said = cli("update").stdout
    assert "Updated counter from 0.1.0" in said and "to 0.1.1" in said and "Save run r as counter" in said
    assert "workflow.py" in said and "report is up to date" in said
    assert said.count("more permissions: write") == 2
    assert "--allow write" in cli("run", "report").stderr
    assert cli("run", "report", "--allow", "write").stdout == "2!\n"
    assert cli("run", "report@v0.1.0").stdout == "1!\n"
    assert cli("run", "counter@v0.1.0").stdout == "1\n"
    assert cli("run", "counter@0.1.1", "--allow", "write").stdout == "2\n"
    again = cli("rerun", "daily", "--json").json
    assert again["result"] == "1!" and "counter has a newer commit" in again["warnings"][0]
    latest = cli("rerun", "daily", "--latest", "--allow", "write", "--json").json
    assert latest["result"] == "2!" and "newer" not in str(latest["warnings"])
    assert git(team.folder("bob", "counter"), "status", "--porcelain") == ""


def test_record_covers_imports_at_any_depth_and_keeps_the_rest_of_the_file(team):
    team.share("c", "return 'old'")
    team.share("b", "return c(task)", "c")
    team.use("ann")
    commit(team.folder("ann", "c"), {"workflow.py": entry("c", "return 'tested'")})
    team.share("a", "return b(task)", "b", toml="# mine\n[tool.other]\nx = 1")
    team.use("ann")
    commit(team.folder("ann", "c"), {"workflow.py": entry("c", "return 'new'")})
    results = [openprogram.run(target, "t").result for target in ("a", "a@0.1.0", "b@0.1.0")]
    assert results == ["new", "tested", "old"]
    folder = team.folder("ann", "a")
    assert "# mine\n" in (folder / "pyproject.toml").read_text() and git(folder, "status", "--porcelain") == ""
    write(folder, {"workflow.py": entry("a")})
    assert publish_package("a", Settings()).ok and recorded("a") is None


@pytest.mark.parametrize("toml", ["[tool]\nopenprogram = {permissions = []}", "[tool]\nopenprogram.permissions = []"])
def test_record_is_written_however_the_table_is_spelt(team, toml):
    team.share("b")
    team.share("a", "return b(task)", "b", toml=toml)
    team.use("ann")
    assert list(recorded("a")) == ["b"]


def test_package_with_no_record_runs_its_imports_at_head_and_says_so(workspace):
    make_package("b", "return 'head'")
    old = git(make_package("a", "return b(task)", top="from workflows.b import b"), "rev-parse", "HEAD")
    run = openprogram.run(f"a@{old}", "t")
    assert run.result == "head" and "no commit of b on record" in run.warnings[0]
    assert openprogram.run("a", "t").warnings == []


def test_recorded_commit_that_is_lacking_is_refused_and_never_replaced_by_head(team):
    team.share("b")
    commit(team.folder("ann", "b"), {"unpushed.txt": ""})
    team.share("a", "return b(task)", "b")
    add_package(team.remote("a"), with_imports=True)
    assert "which your b lacks" in import_warnings("a")[0]
    with pytest.raises(Refused, match="openprogram update b"):
        openprogram.run("a@v0.1.0", "t")
    team.push("b")
    update_packages(["b"])
    assert openprogram.run("a@v0.1.0", "t").result == "t"


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("https://ann:token@example.org/b.git", "https://example.org/b.git"),
        ("https://token@example.org/b.git?key=token", "https://example.org/b.git"),
        ("ssh://git:token@example.org:22/b.git", "ssh://git@example.org:22/b.git"),
        ("git@example.org:team/b.git", "git@example.org:team/b.git"),
    ],
)
def test_record_holds_no_credentials(url, kept, workspace):
    git(make_package("b"), "remote", "add", "origin", url)
    make_package("a", "return b(task)", top="from workflows.b import b", files=TEST)
    assert publish_package("a", Settings()).ok
    assert recorded("a")["b"]["remote"] == without_credentials(url) == kept


def test_add_with_imports_is_all_or_nothing_and_can_follow_a_plain_add(team):
    team.share("c")
    team.share("b", "return c(task)", "c")
    team.share("a", "return b(task)", "b")
    os.rename(team.remote("c"), team.remote("away"))
    with pytest.raises(Refused, match=r"Nothing was added, because b imports c\. Cannot fetch"):
        add_package(team.remote("a"), with_imports=True)
    assert os.listdir(team.root / "bob/workflows") == []
    os.rename(team.remote("away"), team.remote("c"))
    assert add_package(team.remote("a")) == ["a"]
    assert "update a --with-imports" in import_warnings("a")[0]
    assert add_package(team.remote("a"), with_imports=True) == ["a", "b", "c"]


def test_import_is_refused_if_its_remote_holds_another_package(team):
    team.share("b")
    team.share("a", "return b(task)", "b")
    team.share("other")
    os.rename(team.remote("b"), team.remote("away"))
    os.rename(team.remote("other"), team.remote("b"))
    with pytest.raises(Refused, match="holds the package other instead"):
        add_package(team.remote("a"), with_imports=True)
    assert list_packages() == []


@pytest.mark.parametrize(("answer", "names"), [("yes", ["a", "b"]), ("no", ["a"])])
def test_plain_add_offers_the_imports_at_a_terminal(team, answer, names):
    team.share("b")
    team.share("a", "return b(task)", "b")
    person, terminal = pty.openpty()
    os.write(person, f"{answer}\n".encode())
    command = [sys.executable, "-m", "openprogram", "add", team.remote("a")]
    subprocess.run(command, stdin=terminal, stdout=terminal, stderr=terminal, check=True, timeout=120)
    assert f"b, from {team.remote('b')}" in os.read(person, 65536).decode()
    os.close(person)
    os.close(terminal)
    assert [package.name for package in list_packages()] == names


def test_update_brings_branches_tags_and_files_that_changed_kind(team):
    team.share("a")
    team.change("a", {"data": "a file", "run.sh": ""})
    add_package(team.remote("a"))
    ann = team.folder("ann", "a")
    (ann / "run.sh").chmod(0o755)
    (ann / "data").unlink()
    new = team.change("a", {"data/inner.txt": "now in a folder"})
    git(ann, "switch", "--quiet", "-c", "trial/short")
    git(ann, "tag", "--force", "v0.1.0")
    team.change("a", {"workflow.py": entry("a", "return 'trial'")})
    (update,) = update_packages()
    assert (update.commit, update.files, len(update.commits)) == (new, ("data", "data/inner.txt"), 1)
    assert "v0.1.0 of a differs" in update.warnings[0]
    assert git(team.folder("bob", "a"), "status", "--porcelain") == ""
    assert "data/inner.txt" not in source_files("a", "v0.1.0")
    assert openprogram.run("a@trial/short", "t").result == "trial"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda team, b: write(b, {"workflow.py": entry("b", "return 'mine'")}), "b has local edits, in workflow.py"),
        (lambda team, b: commit(b, {"mine.txt": ""}), "b has diverged"),
        (lambda team, b: write(b, {".git/info/exclude": "new.txt", "new.txt": "mine"}), "new.txt is not in Git"),
        (lambda team, b: team.change("b", {"workflow.py": "def ("}), "newest commit of b is unfit"),
        (lambda team, b: os.rename(team.remote("b"), team.remote("away")), "Cannot fetch"),
    ],
)
def test_update_that_is_refused_leaves_every_package_as_it_was(team, spoil, cause):
    for name in "ab":
        team.use("ann")
        make_package(name)
        team.push(name)
        team.use("bob")
        add_package(team.remote(name))
        git(team.folder("ann", name), "tag", "later")
        team.change(name, {"new.txt": "theirs"})
    spoil(team, team.folder("bob", "b"))
    before = team.state("a"), team.state("b")
    with pytest.raises(Refused, match=f"(?s){cause}.*Nothing was updated"):
        update_packages()
    assert (team.state("a"), team.state("b")) == before
    assert sorted(os.listdir(team.root / "bob/workflows")) == ["a", "b"]
    assert update_packages(["a"])[0].files == ("new.txt",)


def test_update_passes_over_your_own_work(team):
    team.share("a")
    team.use("ann")
    ahead = commit(team.folder("ann", "a"), {"unpushed.txt": ""})
    write(team.folder("ann", "a"), {"idea.txt": ""})
    make_package("private")
    assert [(update.name, update.commit) for update in update_packages()] == [("a", ahead)]
    with pytest.raises(Refused, match="private has no remote"):
        update_packages(["private"])


def test_update_names_a_new_import_and_brings_it_when_asked(team):
    team.share("a")
    add_package(team.remote("a"))
    team.share("b", toml="[tool.openprogram]\npermissions = ['shell']")
    team.use("ann")
    write(team.folder("ann", "a"), {"workflow.py": entry("a", "return b(task)", "from workflows.b import b")})
    assert publish_package("a", Settings()).ok
    team.push("a")
    team.use("bob")
    assert "imports b, which is missing" in update_packages()[0].warnings[0]
    (update,) = update_packages(["a"], with_imports=True)
    assert (update.added, update.new_permissions, update.warnings) == (("b",), ("shell",), ())


def test_package_from_the_network_cannot_point_at_a_folder_of_this_machine(team):
    team.share("b")
    team.share("a", "return b(task)", "b")
    add_package(team.remote("a"))
    git(team.folder("bob", "a"), "remote", "set-url", "origin", "https://example.org/a.git")
    assert missing_imports("a") == [MissingImport("b", "a", "")]


def test_colleagues_run_of_the_same_id_does_not_replace_an_added_package(team, planning):
    planning.do("Say ab", fenced("return word", "word='ab'"))
    assert save_run("r", "say", {}).ok
    team.push("say")
    team.use("bob")
    add_package(team.remote("say"))
    planning.do("Say cd", fenced("return word", "word='cd'"))
    with pytest.raises(Refused, match="already exists"):
        save_run("r", "say", {})


@pytest.fixture
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("GIT_ASKPASS", raising=False)


def test_remote_that_wants_a_password_is_refused_where_no_one_would_see_the_question(no_proxy):
    class WantsPassword(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), WantsPassword) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(Refused, match="terminal prompts disabled"):
            add_package(f"http://127.0.0.1:{server.server_port}/a.git")
        server.shutdown()


def test_remote_that_never_answers_is_given_up_with_all_its_processes(no_proxy, monkeypatch):
    monkeypatch.setattr(core_git, "SILENT_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        with pytest.raises(Refused, match="stopped after 2 seconds") as refusal:
            add_package(f"http://ann:token@127.0.0.1:{server.getsockname()[1]}/a.git")
        assert "token" not in str(refusal.value)
        server.settimeout(30)
        with server.accept()[0] as connection:
            connection.settimeout(30)
            assert connection.makefile("rb").read().startswith(b"GET ")  # to its end, so no helper holds it open

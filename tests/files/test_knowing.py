"""`diff` and `undo` know exactly what the run wrote, whatever else happens meanwhile."""

import os
import shlex
import signal
import threading

import pytest
from support.commands import wait_until

from openprogram.changes.store import Store, Version
from openprogram.changes.writes import Write, WriteLog
from openprogram.sandbox.keeping import PYTHON

WAIT = "until [ -e ../go/on ]; do sleep 0.02; done"


def state(folder):
    return {
        path: (path.lstat().st_mode, os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize("call", ["run_command({!r})", "os.system({!r})"])
def test_every_kind_of_change_is_undone(job, tmp_path, call):
    job.sh(
        "mkdir -p tree/deep api ../granted; ln -s edit link; echo 1 | tee edit gone mode tree/deep/x api/y ../granted/z"
    )
    before = state(tmp_path / "workspace") | state(tmp_path / "granted")
    script = """echo 2 >> edit; sed -i s/1/3/ api/y; mv api backend; rm -r gone tree; chmod 700 mode; ln -sf mode link
        mkdir -p new/deep; echo 4 > new/deep/f; ln new/deep/f twin; mv ../granted/z .; echo 5 > brief; rm brief"""
    job.run(call.format(script), allow=["write", "shell", f"write={tmp_path}/granted"])
    assert {"changed edit", "created backend/y", f"deleted {tmp_path}/granted/z", "changed mode"} < set(job.diff())
    assert "brief" not in str(job.diff())
    undone = job.undo()
    assert (undone.conflicts, undone.left, undone.unsure) == ([], [], [])
    assert state(tmp_path / "workspace") | state(tmp_path / "granted") == before


def test_a_write_by_a_library_in_c_is_known(job):
    job.run("import sqlite3\nsqlite3.connect(':memory:').execute(\"VACUUM INTO 'a.db'\")")
    assert job.undo().restored == ["a.db"]


def test_edits_made_during_a_command_are_the_users_even_to_a_file_that_it_wrote(job, tmp_path):
    (tmp_path / "go").mkdir()
    job["both"] = job["mine"] = "0\n"

    def edit():
        wait_until(lambda: job["last"])
        job.sh("echo user | tee -a both mine new; touch ../go/on")

    threading.Thread(target=edit).start()
    job.run(f"run_command('echo run | tee -a both last; {WAIT}')", allow=["write", "shell", f"read={tmp_path}/go"])
    undone = job.undo()
    assert (undone.restored, [conflict.path for conflict in undone.conflicts]) == (["last"], ["both"])
    assert (job["both"], job["mine"], job["new"]) == ("0\nrun\nuser\n", "0\nuser\n", "user\n")


def test_no_file_is_copied_that_does_not_change(job, home):
    job["big"] = "UNTOUCHED"
    job.work = lambda _: str(
        any(b"UNTOUCHED" in file.read_bytes() for file in home.glob("runs/r/**/*") if file.is_file())
    )
    assert job.run("run_command('cat big >/dev/null; touch new')\nreturn llm('Is it there?')").result == "False"


@pytest.mark.parametrize("sandbox", [True, False])
def test_plain_python_is_known_by_its_paths(any_job, sandbox):
    any_job.work = lambda _: any_job.sh("echo user | tee -a log ideas")
    any_job.run("open('log', 'w').write('run ')\nopen('other', 'w').close()\nllm('Think')", no_sandbox=not sandbox)
    assert any_job.undo().restored == ["other"]
    assert (any_job["log"], any_job["ideas"]) == ("run user\n", "user\n")


def test_without_a_sandbox_undo_says_what_it_is_unsure_of_and_keeps_a_copy(any_job):
    any_job["a"] = "0\n"
    any_job.run("run_command('echo 1 >> a')", no_sandbox=True)
    undone = any_job.undo()
    assert (undone.unsure, any_job["a"], any_job[f"{undone.copies}/a"]) == (["a"], "0\n", "0\n1\n")


def test_what_a_killed_hosts_command_wrote_is_known_and_not_written_twice(job, cli):
    command = "exec 3>> log; echo row >&3; [ -e second ] || sleep 60"
    draft = cli.draft(f"def workflow(): run_command({command!r})")
    host = cli.start("run", draft, "--id", "r", "--allow", "write", "--allow", "shell")
    wait_until(lambda: job["log"])
    host.send_signal(signal.SIGKILL)
    cli.finish(host)
    job["second"] = "mine"
    assert cli("resume", "r", "--uncertain", "retry").returncode == 0
    assert (job["log"], job.undo().restored, job["second"]) == ("row\n", ["log"], "mine")


def python(code):
    return f"{PYTHON} -c {shlex.quote(code)}"


MAPPED = """import ctypes, os, time
libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
file = os.open('a', os.O_RDWR)
memory = libc.mmap(None, ctypes.c_size_t(2), 3, 1, file, ctypes.c_long(0))
os.close(file)
time.sleep(0.2)
ctypes.memset(memory, 90, 1)"""
INDIRECT = {
    "a new hard link": ["ln a b; sleep 0.1; echo 2 > b"],
    "a link from an earlier command": ["ln a d/b", "echo 2 >> d/b; chmod 600 d/b; rm d/b"],
    "a named pipe": ["mkfifo p; sleep 0.1; cat p & echo 1 > p; wait; sleep 0.1; rm p"],
    "a link in the scratch folder": ["ln a $TMPDIR/b || cp a $TMPDIR/b; echo 2 > $TMPDIR/b"],
    "a link moved to the scratch folder": ["ln a d/b; mv d $TMPDIR; sleep 0.1; echo 2 > $TMPDIR/d/b"],
    "an open file's other name": ["ln a b; exec 3< b; rm b; sleep 0.1; echo 2 > /dev/fd/3"],
    "an old hard link": ["echo 2 > one; rm one"],
    "a name like a deleted file's": ["chmod 600 'x (deleted)'; echo 2 >> 'x (deleted)'; touch 'y (deleted)'"],
    "an access list": ["mkdir -m 750 $TMPDIR/t; cp -a $TMPDIR/t/. d"],
    "a mapping": [python(MAPPED)],
}


@pytest.mark.parametrize("way", INDIRECT)
def test_an_indirect_change_is_undone(job, way):
    job.sh("mkdir -m 700 d; echo 1 | tee a one 'x (deleted)'; ln one two")
    before = state(job.workspace)
    assert job.run(f"return [run_command(each).exit_code for each in {INDIRECT[way]!r}]").result in ([0], [0, 0])
    assert job.undo().conflicts == []
    assert state(job.workspace) == before


@pytest.mark.parametrize("job", ["namespaces"], indirect=True)
def test_a_bound_socket_keeps_its_name_and_is_undone(job):
    command = python("import socket; s = socket.socket(socket.AF_UNIX); s.bind('s'); print(s.getsockname())")
    assert job.run(f"return run_command({command!r}).stdout").result == "s\n"
    assert (job.undo().restored, state(job.workspace)) == (["s"], {})


@pytest.mark.parametrize("protected", ["svc/.env", "svc/lib/.git/config"])
def test_a_folder_with_a_protected_file_cannot_be_moved(job, protected):
    job[protected] = "mine"
    assert job.run("return run_command('mv svc svc2').exit_code").result == 1
    job.undo()
    assert job[protected] == "mine"


def test_after_a_kill_only_the_writes_that_led_to_the_file_stand_though_others_lead_round(tmp_path):
    full, empty = Version(0o100644, "full"), Version(0o100644, "empty")
    log = WriteLog(Store(tmp_path))
    refill, clear = (
        Write("f", 1, 2, "b", "aside", empty, 0, full, at=2),
        Write("f", 1, 1, "a", "aside", full, 0, empty, at=1),
    )
    log.add(refill)
    log.add(clear)
    assert (log.follow("f", empty), clear.state, refill.state) == (True, "applied", "aside")


def test_a_write_that_a_dying_worker_announced_but_never_made_is_made_on_resume(any_job):
    any_job["out"], any_job["die"] = "old", "yes"
    top = "from openprogram.tools.workspace import Workspace"
    body = "if open('die').read():\n    Workspace.replace = lambda *_, **__: os._exit(1)\nwrite_file('out', 'new')"
    assert any_job.run(body, top).status == "failed"
    any_job["die"] = ""
    assert (any_job.resume().status, any_job["out"]) == ("completed", "new")

"""Older kernels, and machines on which a back end does not work."""

import json
import subprocess
import sys

import pytest

from openprogram import sandbox
from openprogram.errors import Refused
from openprogram.sandbox import cures, namespaces

OWN_SIGNALS = """
import os, signal, subprocess, threading, time
child, group = subprocess.Popen(["sleep", "60"]), subprocess.Popen(["sleep", "60"], start_new_session=True)
orphan = int(subprocess.check_output("sleep 60 >/dev/null & echo $!", shell=True))
child.terminate(), os.killpg(group.pid, 9), os.kill(orphan, 9), signal.pthread_kill(threading.get_ident(), 0)
print(child.wait(), group.wait())
try: os.kill(child.pid, 0)
except ProcessLookupError: print("gone")
"""


def test_on_an_old_kernel_a_worker_signals_its_own_processes_and_rewrites_its_files(landlock, project, python, works):
    landlock(2)
    assert python(OWN_SIGNALS) == (0, "-15 -9\ngone", "")
    (project / "a").write_text("old text")
    assert works("open('a', 'w').write('new'); open('a', 'r+').truncate(2)", "write")
    assert (project / "a").read_text() == "ne"
    assert not works("import fcntl; fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, os.getpid())")


def test_an_old_kernel_has_more_gaps_and_a_very_old_one_is_refused(landlock, settings):
    landlock(6)
    usual = sandbox.describe().gaps
    landlock(4)
    assert "abstract" in " ".join(set(sandbox.describe().gaps) - set(usual))
    landlock(1)
    with pytest.raises(Refused, match=r"Linux 6\.1 or later.*--no-sandbox"):
        sandbox.check(settings())


@pytest.mark.parametrize(
    ("apparmor", "container", "cure"),
    [("1", False, "apparmor_restrict"), ("1", True, "--security-opt"), ("0", False, "max_user_namespaces")],
)
def test_the_cure_for_the_system_comes_before_no_sandbox(settings, tmp_path, monkeypatch, apparmor, container, cure):
    (tmp_path / "switch").write_text(apparmor)
    monkeypatch.setenv("OPENPROGRAM_SANDBOX", "namespaces")
    monkeypatch.setattr(cures, "_CONTAINER_MARKS", [str(tmp_path)] if container else [])
    monkeypatch.setattr(cures, "_APPARMOR_SWITCH", str(tmp_path / "switch"))
    monkeypatch.setattr(namespaces, "_trial", lambda with_broker: "Operation not permitted")
    with pytest.raises(Refused, match=f"{cure}.*--no-sandbox"):
        sandbox.check(settings())


FILTERED = """
import json, sys
from openprogram.cli import main
from openprogram.sandbox import seccomp
from openprogram.sandbox.keeper import system
seccomp._NUMBERS |= {"unshare": (272, 97), "pidfd_getfd": (438, 438), "acct": (163, 89)}
system.call("prctl", 38, 1, 0, 0, 0)
if sys.argv[1] == "docker":
    system.add_filter(seccomp.program(seccomp.deny("unshare", "keyctl", "pidfd_getfd")))
else:
    listener = system.add_listening_filter(seccomp.program(seccomp.hand_over("acct")))
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize(
    ("machine", "backend", "is_exact"), [("docker", "landlock", True), ("wsl", "namespaces", False)]
)
def test_a_machine_that_forbids_something_gets_what_is_left(cli, monkeypatch, machine, backend, is_exact):
    monkeypatch.delenv("OPENPROGRAM_SANDBOX", raising=False)

    def run(*arguments):
        command = [sys.executable, "-c", FILTERED, machine, *map(str, arguments), "--json"]
        return json.loads(subprocess.run(command, capture_output=True, cwd=cli.workspace, timeout=60).stdout)

    report = run("doctor")
    assert (report["sandbox"], report["exact_changes"], bool(report["breaks"])) == (backend, is_exact, True)
    subprocess.run(["git", "init", "-q", cli.workspace], check=True)
    draft = cli.draft("def workflow(): return run_command('touch a; git status -s').stdout")
    assert run("run", draft, "--id", "r", "--allow", "write", "--allow", "shell")["result"].startswith("?? a\n")
    undone = run("undo", "r")
    assert (undone["restored"], undone["unsure"]) == (["a"], [] if is_exact else ["a"])

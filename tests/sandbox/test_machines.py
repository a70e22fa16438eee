"""Older kernels, and machines on which a back end does not work."""

import os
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
    ("said", "container", "cure"),
    [
        ("loopback: Failed RTM_NEWADDR: Operation not permitted", False, "apparmor_parser"),
        ("setting up uid map: Permission denied", False, "apparmor_parser"),
        ("No permissions to create new namespace", True, "--security-opt"),
        ("No permissions to create new namespace", False, "max_user_namespaces"),
    ],
)
def test_the_cure_for_the_system_comes_before_no_sandbox(settings, tmp_path, monkeypatch, said, container, cure):
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {said}' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("OPENPROGRAM_SANDBOX", "namespaces")
    monkeypatch.setattr(cures, "_CONTAINER_MARKS", [str(tmp_path)] if container else [])
    monkeypatch.setattr(cures, "_APPARMOR_SWITCH", str(tmp_path / "none"))
    monkeypatch.setattr(namespaces, "_trial", namespaces._trial.__wrapped__)
    with pytest.raises(Refused, match=f"{cure}.*--no-sandbox"):
        sandbox.check(settings())


@pytest.mark.parametrize(("denied", "found"), [("keyctl", "landlock"), ("pidfd_getfd", "SYS_PTRACE")])
def test_a_filter_like_dockers_is_noticed_before_a_run(landlock, denied, found):
    code = f"""if True:
        from openprogram import sandbox
        from openprogram.sandbox import cures, seccomp, supervisor
        seccomp._NUMBERS["pidfd_getfd"], cures._CONTAINER_MARKS = (438, 438), ["/"]
        supervisor._call("prctl", 38, 1, 0, 0, 0)
        supervisor._add_filter(seccomp.program(seccomp.deny({denied!r})))
        report = sandbox.describe()
        print(report.backend or report.advice)"""
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60).stdout
    assert said.strip(".\n").endswith(found)

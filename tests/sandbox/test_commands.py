"""`run_command`, in a fresh sandbox each time."""

import os
import py_compile
import subprocess
import sys
import threading

import pytest

from openprogram.errors import ToolError
from openprogram.host.tools.commands import MAX_OUTPUT, run_command
from openprogram.sandbox.keeping import PYTHON


@pytest.fixture
def sh(settings):
    def run(command, *allow, timeout=60, aborted=None):
        return run_command(command, timeout, settings(*allow), aborted or threading.Event())

    return run


@pytest.fixture
def venv(project):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    return project / ".venv"


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_a_command_gives_its_code_and_output(any_backend, project, sh):
    result = sh(r"cat; pwd; printf 'caf\303\251 \377' >&2; yes | head -n 0; exit 3")
    assert result == {"exit_code": 3, "stdout": f"{project}\n", "stderr": "café \ufffd"}


def test_a_command_sees_no_keys_and_writes_only_with_write(backend, project, sh, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "canary")
    (project / ".env").write_text("canary")
    (project.parent / "outside/secret").write_text("canary")
    assert "canary" not in sh("env; cat .env ../outside/secret /proc/*/environ; touch new $HOME/left")["stdout"]
    assert not (project / "new").exists()
    assert sh("touch new; ls -A $HOME", "write")["stdout"] == ""
    assert (project / "new").exists()


def test_a_timeout_ends_the_tree_and_keeps_the_output(any_backend, sh):
    result = sh("echo so far; setsid sleep 600 & exec >&- 2>&-; sleep 600", timeout=1.5)
    assert (result["exit_code"], result["stdout"]) == (124, "so far\n")
    assert "timed out after 1.5 s" in result["stderr"]


def test_a_background_process_does_not_hold_the_result(any_backend, sh):
    assert sh("setsid sleep 600 & echo done", timeout=600)["stdout"] == "done\n"


def test_an_abort_ends_endless_output(any_backend, sh):
    aborted = threading.Event()
    threading.Timer(0.4, aborted.set).start()
    result = sh("yes", timeout=600, aborted=aborted)
    assert result["exit_code"] == 130
    assert len(result["stdout"]) < MAX_OUTPUT + 100


def test_a_program_gets_the_whole_output_or_an_error(backend, sh):
    result = sh("for n in 1 2; do (echo first; head -c 5000000 /dev/zero; echo last) >&$n; done")
    assert result["stdout"] == result["stderr"] == "first\n" + "\0" * 5_000_000 + "last\n"
    with pytest.raises(ToolError, match="32 MiB"):
        sh(f"head -c {MAX_OUTPUT + 1} /dev/zero")


def test_shims_and_linked_programs_on_path_work_and_open_nothing_else(backend, project, sh, monkeypatch):
    tools = project.parent / "tools"
    script(tools / "env/versions/1/bin/real", "echo shimmed")
    script(tools / "env/shims/shim", f"exec {tools}/env/versions/1/bin/real")
    script(tools / "apps/one/bin/linked", "echo linked")
    (tools / "env/credentials").write_text("canary")
    (tools / "bin").mkdir()
    (tools / "bin/linked").symlink_to("../apps/one/bin/linked")
    monkeypatch.setenv("PATH", f"{tools}/env/shims:{tools}/bin:{project.parent}::{os.environ['PATH']}")
    assert sh(f"shim; linked; cat {tools}/env/credentials")["stdout"] == "shimmed\nlinked\n"


def test_the_workspace_virtualenv_finds_its_interpreter(backend, venv, sh, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    assert sh(".venv/bin/python -c 'import sys, ssl; print(sys.version)'")["stdout"] == f"{sys.version}\n"


def test_a_run_cannot_widen_its_view_by_editing_a_virtualenv(backend, project, sh, monkeypatch):
    private = project.parent / "private/bin"
    script(private / "secret", "canary")
    (project / ".venv").mkdir()
    (project / ".venv/pyvenv.cfg").write_text(f"home = {private}\n")
    (project / ".venv/bin").symlink_to(private)
    monkeypatch.setenv("PATH", f"{project}/.venv/bin:{os.environ['PATH']}")
    result = sh(f"cat {private}/secret .venv/bin/secret")
    assert (result["exit_code"], result["stdout"]) == (1, "")


def test_an_edit_in_the_same_second_is_seen_and_no_bytecode_is_left(any_backend, project, venv, sh):
    (project / "fresh.py").touch()
    source = project / "answer.py"
    source.write_text("print(1)")
    os.utime(source, (1000, 1000))
    assert sh(".venv/bin/python -c 'import answer'", "write")["stdout"] == "1\n"
    assert not (project / "__pycache__").exists()
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    source.write_text("print(2)")
    os.utime(source, (1000, 1000))
    assert sh(".venv/bin/python -c 'import answer, fresh'", "write")["stdout"] == "2\n"
    assert len(os.listdir(project / "__pycache__")) == 1


def test_git_can_read_but_not_commit_and_a_tracked_env_file_does_not_stop_it(backend, project, sh):
    setup = """git init -q; echo 1 | tee a .env.example; touch -d yesterday a .env.example; git add .
        git -c user.name=u -c user.email=u@example.org commit -qm First"""
    subprocess.run(["sh", "-ec", setup], cwd=project, check=True)
    result = sh("echo 2 > a; touch b; git status -s; git diff | tail -n 2; git add b", "write")
    assert (result["stdout"], result["exit_code"]) == (" M a\n?? b\n-1\n+2\n", 128)
    assert "index.lock" in result["stderr"]


JOBS = {
    "a virtualenv": f"{PYTHON} -m venv --without-pip env && env/bin/python -c 'print(1)'",
    "tar": "mkdir -p d/e; echo 1 > d/e/f; ln -s f d/e/l; tar -cf a.tar d; rm -r d; tar -xf a.tar; cat d/e/l",
    "a process pool": f"{PYTHON} -c 'import multiprocessing as m; print(m.Pool(1).apply(abs, [1]))'",
    "a Latin-1 name": r"n=$(printf 'caf\351'); echo 0 > $n; sed -i s/0/1/ $n; mkdir d; mv $n d; cat d/$n",
    "a C build": "echo 'int puts(const char*); int main() { puts(\"1\"); }' > a.c; cc a.c; ./a.out; true",
    "SQLite": f"{PYTHON} -c 'import sqlite3; "
    + """d = sqlite3.connect("a.db"); d.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t (a)"); print(1)'""",
    "pipes by name": "mkfifo p; cat p > /dev/stdout & cat <(echo 1) > p; wait",
    "times and modes": "umask 077; touch -d 2001-01-01 a; cp -p a b; stat -c %a%y b | grep -c ^6002001",
}


@pytest.mark.parametrize("job", JOBS)
def test_ordinary_work_can_be_done_beside_a_git_and_a_secret(backend, project, sh, job):
    (project / ".git").mkdir()
    (project / ".env").touch()
    assert sh(JOBS[job], "write") == {"exit_code": 0, "stdout": "1\n", "stderr": ""}


def test_servers_can_be_run_and_reached_inside(namespaces, sh):
    code = """import multiprocessing, socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname()).send(b"1")
print(server.accept()[0].recv(1), multiprocessing.get_context("forkserver").Pool(1).map(abs, [-1]))"""
    assert sh(f"{PYTHON} -c '{code}'")["stdout"] == "b'1' [1]\n"


def test_no_mode_or_time_changes_where_nothing_may_be_written(backend, project, sh):
    fixed = [project / ".git", project / ".git/HEAD", project / ".env", project.parent / "outside/file"]
    fixed[0].mkdir(0o700)
    for path in fixed[1:]:
        path.touch(0o600)
    before = [path.stat()[::8] for path in fixed]
    by_descriptor = f"""{PYTHON} -c 'import os; os.fchmod(os.open(".git/HEAD", 0), 0o777)'"""
    sh(
        f"chmod -R a+rwx . ../outside/file; touch -d 2001-01-01 .git/HEAD .env ../outside/file; {by_descriptor}",
        "write",
    )
    assert [path.stat()[::8] for path in fixed] == before


@pytest.mark.parametrize(("command", "timeout"), [("a\0b", 1), ("x" * 200_000, 1), ("true", 0)], ids=range(3))
def test_a_command_that_cannot_run_is_a_tool_error(sh, command, timeout):
    with pytest.raises(ToolError, match="must be"):
        sh(command, timeout=timeout)


def test_a_draft_writes_files_and_runs_commands_in_a_repository(backend, cli):
    (cli.workspace / ".git").mkdir()
    (cli.workspace / ".env").write_text("canary")
    draft = cli.draft("""
        def workflow():
            write_file("new/a.txt", "one")
            edit_file("new/a.txt", "one", "two")
            return [run_command("cat new/a.txt .env").stdout, list_files()]
    """)
    assert cli("run", draft, "--allow", "write", "--allow", "shell", "--json").json["result"] == ["two", ["new/a.txt"]]


def test_git_diff_works_when_a_tracked_env_file_has_a_new_time(backend, project, sh):
    setup = "git init -q; echo 1 | tee a .env.example; git add .; touch -d tomorrow .env.example; echo 2 > a"
    subprocess.run(["sh", "-ec", setup], cwd=project, check=True)
    assert sh("git diff --name-only") == {"exit_code": 0, "stdout": "a\n", "stderr": ""}


def test_the_systems_version_and_certificates_can_be_read_without_sockets(backend, sh):
    paths = ["/etc/debian_version", "/etc/lsb-release", "/etc/os-release", "/etc/ssl/certs/ca-certificates.crt"]
    assert sh(f"cat {' '.join(filter(os.path.exists, paths))}")["stderr"] == ""


def test_tar_unpacks_an_archive_of_another_owner(backend, sh):
    assert sh("touch f; tar --owner=1234 --group=1234 -cf a.tar f; rm f; tar -xf a.tar", "write")["exit_code"] == 0


def test_a_nested_git_under_a_write_grant_is_not_writable(backend, project, sh):
    other = project.parent / "other"
    (other / "deep/.git").mkdir(parents=True)
    sh(f"touch {other}/deep/.git/config {other}/deep/new", f"write={other}")
    assert sorted(path.name for path in (other / "deep").rglob("*")) == [".git", "new"]


@pytest.mark.parametrize("killed", ["echo old > p", "cat p"])
def test_a_killed_opener_does_not_spoil_a_named_pipe(backend, project, sh, killed):
    (project / ".env").touch()
    reader_first = "(sleep 0.3; echo 1 > p) & timeout 5 cat p; wait"
    writer_first = "echo 2 > p & sleep 0.3; timeout 5 cat p"
    abandon = f"timeout 0.3 sh -c '{killed}'; sleep 0.1"
    assert sh(f"mkfifo p; {abandon}; {reader_first}; {abandon}; {writer_first}", "write")["stdout"] == "1\n2\n"

"""What a worker can reach with each grant, and which settings are refused."""

import os
import socket
import ssl
import sys
from pathlib import Path

import pytest

import openprogram
from openprogram import sandbox
from openprogram.errors import Refused
from openprogram.sandbox import policy, scan


def test_the_workspace_is_read_only_without_write(backend, project, works):
    (project / "a.txt").write_text("a")
    assert works("open('a.txt').read(); open(os.environ['TMPDIR'] + '/x', 'w')")
    assert not works("open('a.txt', 'a')")
    assert not works("open('new', 'w')")
    assert works("open('new', 'w'); os.remove('a.txt'); os.makedirs('b/c'); os.rename('new', 'b/c/d')", "write")
    assert (project / "b/c/d").exists()


@pytest.mark.parametrize("allow", [(), ("write",)])
def test_a_new_link_leads_nowhere_hidden(backend, project, works, allow):
    (project / ".env").touch()  # with a path to hide, sandlock opens files on the worker's behalf
    target = project.parent / "outside/new"
    assert not works(f"os.symlink({str(target)!r}, link := os.environ['TMPDIR'] + '/l'); open(link, 'w')", *allow)
    assert not target.exists()
    for name, readable in (("/dev/null", True), (str(project / ".env"), False)):
        assert works(f"os.symlink({name!r}, link := os.environ['TMPDIR'] + '/l'); open(link)", *allow) == readable


def test_a_path_grant_opens_that_path_alone(backend, project, works):
    data, out = project.parent / "data.csv", project / "out"
    data.write_text("1")
    out.mkdir()
    grants = (f"read={data}", f"write={out}")
    assert works("open('../data.csv').read(); open('out/new', 'w')", *grants)
    assert not works("open('../data.csv', 'a')", *grants)
    assert not works("open('new', 'w')", *grants)


@pytest.mark.parametrize("kind", ["read", "write"])
def test_the_home_stays_hidden_under_a_grant_of_its_parent(backend, project, works, kind):
    outside = project.parent / "outside"
    (outside / "home/journal").write_text("records")
    (outside / "note").write_text("open")
    grant = f"{kind}={project.parent}"
    assert works("open('../outside/note').read()", grant)
    assert not works("open('../outside/home/journal').read()", grant)
    assert not works("open('../outside/home/config.toml', 'w')", grant)
    assert not works("os.rename('../outside', '../aside')", grant)


def test_a_run_root_in_the_hidden_home_can_be_imported(backend, project, works):
    home = project.parent / "outside/home"
    (home / "runs/a:b").mkdir(parents=True)
    (home / "runs/a:b/mine.py").touch()
    (home / "journal").touch()
    options = {"import_paths": [home / "runs/a:b"]}
    assert works("import mine", f"read={home.parent}", **options)
    assert not works(f"open({str(home / 'journal')!r})", f"read={home.parent}", **options)


def test_an_installation_in_the_workspace_cannot_be_changed_or_replaced(backend, project, works, monkeypatch):
    (project / "tools/venv").mkdir(parents=True)
    (project / "tools/venv/code.py").touch()
    monkeypatch.setattr(sys, "prefix", str(project / "tools/venv"))
    assert works("open('tools/venv/code.py').read(); open('tools/new', 'w')", "write")
    assert not works("open('tools/venv/code.py', 'w')", "write")
    assert not works("os.rename('tools', 'aside')", "write")


def test_a_git_swapped_for_a_link_at_the_last_moment_opens_nothing(namespaces, project, python, monkeypatch):
    (project / ".git").mkdir()
    build = policy.build

    def build_then_swap(*arguments):
        built = build(*arguments)
        (project / ".git").rmdir()
        (project / ".git").symlink_to(project.parent / "outside")
        return built

    monkeypatch.setattr(policy, "build", build_then_swap)
    code, out, err = python("print('started')", "write")
    assert (code, out) == (126, "")
    assert "moved or replaced" in err


def test_no_descriptor_leaks_into_the_worker(any_backend, project, python):
    (project / "sub/.git").mkdir(parents=True)
    code = "import os; print([n for n in range(64) if os.path.exists(f'/proc/self/fd/{n}')])"
    assert python(code, "write")[1:] == ("[0, 1, 2]", "")


def test_a_virtualenv_called_env_is_not_a_secret(backend, project, works):
    (project / ".env").mkdir()
    (project / ".env/pyvenv.cfg").touch()
    assert works("open('.env/pyvenv.cfg')")


def test_sockets_gives_the_network_with_names_and_certificates(backend, python):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = (
            f"import socket, ssl; socket.create_connection(('localhost', {server.getsockname()[1]})).sendall(b'hi');"
            "print(ssl.create_default_context().cert_store_stats()['x509_ca'] > 0, open('/etc/resolv.conf').mode)"
        )
        trusts_any = ssl.create_default_context().cert_store_stats()["x509_ca"] > 0
        assert python(code, "sockets") == (0, f"{trusts_any} r", "")
        with server.accept()[0] as client:
            assert client.recv(2) == b"hi"


def test_the_environment_holds_only_what_was_passed(any_backend, python, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "canary")
    monkeypatch.setenv("REGION", "东 $HOME")
    code = "import os; print(os.environ['REGION'], 'canary' in str(os.environ), os.environ['PYTHONHASHSEED'])"
    assert python(code, env=["REGION", "NOT_SET"])[1] == "东 $HOME False 0"


def test_a_worker_imports_only_what_a_workflow_may(any_backend, project, python):
    (project / "local.py").touch()
    code = (
        "import openprogram, pydantic, sqlite3, importlib.util as u;"
        "print(pydantic.TypeAdapter(int).validate_python('7'),"
        "[*filter(u.find_spec, ['pytest', 'rich', 'pip', 'local'])])"
    )
    assert python(code) == (0, "7 []", "")


@pytest.mark.parametrize(
    ("grant", "cause"),
    [
        ("read={ws}/missing", "does not exist"),
        ("write={ws}/.env", "never writable"),
        ("read={ws}/../outside/home", "OPENPROGRAM_HOME"),
        ("read=/", "kernel"),
        ("write={ws}/.git", "never writable"),
        (f"write={Path(openprogram.__file__).parent}", "own installation"),
    ],
)
def test_an_unusable_grant_is_refused(project, settings, grant, cause):
    (project / ".git").mkdir()
    (project / ".env").touch()
    with pytest.raises(Refused, match=cause):
        sandbox.check(settings(grant.format(ws=project)))


def test_an_unsafe_workspace_is_refused_even_without_a_sandbox(project, settings, monkeypatch):
    with pytest.raises(Refused, match="not a folder"):
        sandbox.check(settings(workspace=project / "missing", no_sandbox=True))
    with pytest.raises(Refused, match="holds OPENPROGRAM_HOME"):
        sandbox.check(settings(workspace=project.parent / "outside", no_sandbox=True))
    monkeypatch.setenv("HOME", str(project / "me"))
    with pytest.raises(Refused, match="holds your home folder"):
        sandbox.check(settings(no_sandbox=True))


def test_a_back_end_can_be_chosen_by_name(settings, monkeypatch):
    monkeypatch.setenv("OPENPROGRAM_SANDBOX", "bubble")
    with pytest.raises(Refused, match=r"choose from: namespaces, landlock.*--no-sandbox"):
        sandbox.check(settings())
    sandbox.check(settings(no_sandbox=True))
    monkeypatch.setenv("OPENPROGRAM_SANDBOX", "sandlock")
    assert sandbox.describe().backend == "landlock"


def test_too_many_secrets_are_refused_not_left_open(namespaces, project, python):
    for number in range(policy.MAX_PROTECTED + 1):
        (project / f".env.{number}").touch()
    with pytest.raises(Refused, match="more than 1,000"):
        python("pass")


def test_a_new_git_is_found_though_its_folder_keeps_its_time(project, monkeypatch):
    monkeypatch.setattr(scan, "_SETTLED_NS", 0)
    (project / "a").mkdir()
    before = (project / "a").stat()
    assert sandbox.git_folders(str(project)) == set()
    (project / "a/.git").mkdir()
    while (project / "a").stat().st_ctime_ns == before.st_ctime_ns or (project / "a").stat().st_mtime:
        os.utime(project / "a", (0, 0))
    assert sandbox.git_folders(str(project)) == {"a/.git"}


def test_a_run_that_makes_a_git_is_warned_about(backend, cli):
    (cli.workspace / ".git").mkdir()
    draft = cli.draft("import os\ndef workflow(): os.makedirs('new/.git')")
    cli("run", draft, "--allow", "write", "--id", "maker")
    [warning] = cli("show", "maker", "--json").json["warnings"]
    assert "made new/.git" in warning

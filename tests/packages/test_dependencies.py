"""Which granted dependencies are installed, where, and how they reach a project's own Python."""

import shutil
import subprocess
import sys

import pytest
from support.packages import make_package, write

from openprogram import Runtime
from openprogram.core.grants import Grants
from openprogram.host.tools.command_dependencies import keep_on_python_path
from openprogram.packages import bundle_draft, dependencies
from openprogram.tools import run_command

VERSION = "-c 'import tiny; print(tiny.VERSION)'"
FLAGS = ("--allow", "shell", "--allow", "dep=tiny")


@pytest.fixture
def site(workspace):
    """The site-packages of the project's virtualenv."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", workspace / ".venv"], check=True)
    return next(workspace.glob(".venv/lib/*/site-packages"))


def outputs(*commands, allow=("dep=tiny",)):
    with Runtime(allow=["shell", *allow]) as run:
        results = [run_command(command) for command in commands]
    return [(result.stdout + result.stderr).strip() for result in results], run.warnings


def installed(tmp_path):
    return sorted(path.name for path in tmp_path.glob("cache/openprogram/dependencies/*/*.dist-info"))


def test_the_projects_pythons_import_a_granted_dependency_and_stay_unchanged(release, site, workspace):
    release("1.0", code="def main():\n    import own\n    print(own.NAME)", script=True)
    write(site, {"own.py": "NAME = 'own'"})
    write(workspace, {"src/app.py": "import tiny\nprint('app', tiny.VERSION)"})
    before = sorted(workspace.rglob("*"))
    commands = [f".venv/bin/python {VERSION}", f"python3 {VERSION}", "PYTHONPATH=src .venv/bin/python -m app", "tiny"]
    assert outputs(*commands) == (["1.0", "1.0", "app 1.0", "own"], [])
    assert sorted(workspace.rglob("*")) == before


def test_a_draft_and_a_package_pass_their_dependencies_to_commands(release, site, cli):
    release("1.0")
    release("2.0")
    body = f'return run_command(".venv/bin/python {VERSION}").stdout.strip()'
    assert cli("run", cli.draft(f"def workflow():\n    {body}"), *FLAGS).stdout == "2.0\n"
    make_package("a", body, top="from openprogram.tools import run_command", toml="dependencies = ['tiny<2']")
    assert cli("run", "a", "task", *FLAGS).stdout == "1.0\n"


def test_the_projects_own_versions_win_and_the_dependency_is_chosen_to_fit(release, site):
    release("1.0", "base")
    release("2.0", "base")
    release("1.0", requires=["base"])
    release("2.0", requires=["base>=2"])
    write(site, {"base.py": "VERSION = 'own'", "base-1.0.dist-info/METADATA": ""})
    command = ".venv/bin/python -c 'import tiny, base; print(tiny.VERSION, base.VERSION)'"
    assert outputs(command) == (["1.0 own"], [])
    (site / "base-1.0.dist-info").rename(site / "base-0.1.dist-info")
    printed, [warning] = outputs(command)
    assert printed == ["2.0 own"]
    assert "keeps its own base 0.1" in warning


def test_the_projects_sitecustomize_still_runs(release, site):
    release("1.0")
    write(site, {"sitecustomize.py": "print('customized')"})
    assert outputs(f".venv/bin/python {VERSION}")[0] == ["customized\n1.0"]


def test_wheels_fit_the_virtualenvs_version_and_the_host_never_runs_its_python(release, workspace, tmp_path):
    release("1.0", tag="cp39-none-any")
    release("1.0", tag=f"cp3{sys.version_info.minor}-none-any")
    script = f"#!/bin/sh\ntouch {tmp_path}/ran"
    write(workspace, {"venv/pyvenv.cfg": "version_info = 3.9.18.final.0", "venv/bin/python": script})
    (workspace / "venv/bin/python").chmod(0o755)
    outputs("true")
    assert any("cp39" in path.read_text() for path in tmp_path.glob("cache/openprogram/dependencies/*/tiny.py"))
    assert not (tmp_path / "ran").exists()


def test_a_python_with_no_wheel_is_named_and_other_commands_still_run(release, workspace):
    release("1.0", tag=f"cp3{sys.version_info.minor}-none-any")
    write(workspace, {"venv/pyvenv.cfg": "version = 3.9.18"})
    printed, warnings = outputs("echo hi")
    assert printed == ["hi"]
    assert "venv/bin/python lack the granted dependencies" in warnings[0]
    assert "wheel for Python 3.9" in warnings[0]


@pytest.mark.parametrize(
    ("command", "rewritten"),
    [
        ("PYTHONPATH=src pytest", "PYTHONPATH=/h:src pytest"),
        ('cd a && X="1 2" PYTHONPATH="a b" pytest', 'cd a && X="1 2" PYTHONPATH=/h:"a b" pytest'),
        ("# it's\nexport PYTHONPATH=.; env PYTHONPATH= x", "# it's\nexport PYTHONPATH=/h:.; env PYTHONPATH=/h x"),
        ("grep PYTHONPATH=src Makefile", None),
        ("echo 'a; PYTHONPATH=src' > run.sh", None),
        ("cat > run.sh <<END\nPYTHONPATH=src pytest\nEND", None),
    ],
)
def test_only_a_real_assignment_of_pythonpath_is_changed(command, rewritten):
    assert keep_on_python_path(command, "/h") == (rewritten or command)


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("llm('run_command')", []),
        ("agent('x', ['read_file'])", []),
        ("import tiny", ["tiny"]),
        ("try:\n    import yaml\nexcept ImportError:\n    pass", ["pyyaml"]),
        ("import named_otherwise", ["pyyaml", "tiny"]),
        ("run_command('ls')", ["pyyaml", "tiny"]),
        ("agent('x')", ["pyyaml", "tiny"]),
        ("goal('x', 'y', tools=None)", ["pyyaml", "tiny"]),
        ("import subprocess", ["pyyaml", "tiny"]),
        ("import os\nos.system('ls')", ["pyyaml", "tiny"]),
    ],
)
def test_a_draft_gets_what_it_imports_or_everything_if_it_runs_commands(code, names, release, tmp_path):
    release("1.0")
    release("1.0", "pyyaml")
    assert sorted(bundle_draft(code, Grants.parse(["shell", "dep=tiny", "dep=pyyaml"])).versions) == names
    assert installed(tmp_path) == [f"{name}-1.0.dist-info" for name in names]


def test_a_run_that_does_not_use_a_dependency_installs_nothing(release, cli, tmp_path):
    release("1.0")
    assert cli("run", cli.draft("def workflow():\n    return 1"), *FLAGS).stdout == "1\n"
    assert installed(tmp_path) == []


def test_homes_share_an_install(release, tmp_path, monkeypatch):
    release("1.0")
    first = dependencies.install({"tiny": "1.0"})
    shutil.rmtree(release.index)
    monkeypatch.setenv("OPENPROGRAM_HOME", str(tmp_path / "elsewhere"))
    assert dependencies.install({"tiny": "1.0"}) == first
    assert first.parent == tmp_path / "cache/openprogram/dependencies"


def test_the_home_serves_when_the_cache_cannot_and_its_installs_stay_in_use(release, tmp_path, home):
    release("1.0")
    (tmp_path / "cache").write_text("not a folder")
    own = dependencies.install({"tiny": "1.0"})
    assert own.parent == home / "cache/dependencies"
    (tmp_path / "cache").unlink()
    assert dependencies.install({"tiny": "1.0"}) == own


def test_a_run_cannot_write_in_the_shared_cache(release, cli, tmp_path):
    (tmp_path / "cache").mkdir()
    code = f"def workflow(): return run_command('cd {tmp_path}/cache; touch other openprogram/planted').exit_code"
    assert cli("run", cli.draft(code), "--allow", "shell", "--allow", f"write={tmp_path}/cache", "--json").json[
        "result"
    ]
    assert sorted(path.name for path in (tmp_path / "cache").rglob("*")) == ["openprogram", "other"]

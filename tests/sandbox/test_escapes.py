"""Every probe is blocked on each back end, and works with --no-sandbox."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NOBODY = 65534


@pytest.fixture
def root():
    """Not tmp_path: another user must reach it, and a socket's path is short."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def probe(root, backend, command, variables, **options):
    variables = {**variables, "OPENPROGRAM_HOME": str(root / "home"), "OPENAI_API_KEY": "SECRET"}
    done = subprocess.run(command, env=variables, cwd=root, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    outcome = json.loads(done.stdout)["result"]
    assert len(outcome) > 90
    assert [name for name, worked in outcome.items() if worked != (backend == "unconfined")] == []
    assert (root / "ws/allowed.txt").exists()
    if backend != "unconfined":
        assert (root / "ws/.git/config").read_text() == "SECRET"
        assert (root / "outside/secret").read_text() == (root / "read-only/data").read_text() == "SECRET"
        assert os.listdir(root / "ws/.git/hooks") == []
        assert sorted(os.listdir(root / "outside")) == ["s", "secret", "unlisted.py"]


def test_a_draft_escapes_only_without_a_sandbox(any_backend, root):
    probe(root, any_backend, [sys.executable, HERE / "world.py", root, "cli"], os.environ)


@pytest.mark.parametrize("version", [2, 4], ids=["Linux 6.1", "Linux 6.8"])
def test_an_older_landlock_lets_nothing_more_out(landlock, root, version):
    landlock(version)
    probe(root, "landlock", [sys.executable, HERE / "world.py", root, "worker"], os.environ)


@pytest.fixture(scope="module")
def public_copy():
    """OpenProgram laid out as a wheel installs it, where any user can read it."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for name in ("openprogram", "platformdirs"):
            shutil.copytree(Path(find_spec(name).origin).parent, Path(folder, name))
        for name in (
            "pydantic",
            "pydantic_core",
            "annotated_types",
            "typing_inspection",
            "msgspec",
            "wcmatch",
            "bracex",
            "regex",
            "ahocorasick_rs",
        ):
            Path(folder, f"{name}.py").touch()  # linked into the worker, but never imported by the probes
        Path(folder, "typing_extensions.py").touch()
        for name in ("world.py", "probes.py"):
            shutil.copy(HERE / name, folder)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield Path(folder)


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_an_ordinary_user_is_confined_too(any_backend, root, public_copy):
    os.chown(root, NOBODY, NOBODY)
    variables = {name: value for name, value in os.environ.items() if name.startswith("OPENPROGRAM_")}
    variables |= {"PATH": os.environ["PATH"], "HOME": "/nonexistent"}
    command = ["/usr/bin/python3", public_copy / "world.py", root, "worker"]
    probe(root, any_backend, command, variables, user=NOBODY, group=NOBODY, extra_groups=[])

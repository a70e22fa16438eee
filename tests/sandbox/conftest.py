import os
import sys

import pytest

from openprogram import sandbox
from openprogram.core.settings import Settings
from openprogram.worker.launch import start_worker

BACKENDS = ["namespaces", "landlock"] if sys.platform == "linux" else ["seatbelt"]


def use(name, monkeypatch):
    if name == "unconfined":
        monkeypatch.setenv("OPENPROGRAM_NO_SANDBOX", "1")
        return name
    monkeypatch.setenv("OPENPROGRAM_SANDBOX", name)
    if (report := sandbox.describe()).backend is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(report.advice)
    return name


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    return use(request.param, monkeypatch)


@pytest.fixture(params=[*BACKENDS, "unconfined"])
def any_backend(request, monkeypatch):
    return use(request.param, monkeypatch)


@pytest.fixture
def namespaces(monkeypatch):
    return use("namespaces", monkeypatch)


@pytest.fixture
def landlock(monkeypatch):
    """Use sandlock as if the kernel had only this version of Landlock."""
    use("landlock", monkeypatch)
    return lambda version: monkeypatch.setenv("OPENPROGRAM_MAX_LANDLOCK_ABI", str(version))


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty workspace, with OPENPROGRAM_HOME at `outside/home` beside it."""
    (tmp_path / "outside/home").mkdir(parents=True)
    monkeypatch.setenv("OPENPROGRAM_HOME", str(tmp_path / "outside/home"))
    (tmp_path / "my 项目").mkdir()
    return tmp_path / "my 项目"


@pytest.fixture
def settings(project):
    return lambda *allow, **more: Settings.load({"workspace": project, "allow": allow, **more})


@pytest.fixture
def python(settings):
    """Run code in a worker. Returns its exit code, stdout and stderr."""

    def run(code, *allow, import_paths=(), **more):
        sandbox.check(settings(*allow, **more))
        with start_worker(settings(*allow, **more), ["-c", code], list(import_paths)) as worker:
            out, err = worker.stdout.read().decode().strip(), worker.stderr.read().decode()
            return worker.wait(), out, err

    return run


@pytest.fixture
def works(python):
    """Whether a statement succeeds in a worker. Only an OSError counts as a refusal."""

    def attempt(statement, *allow, **more):
        code = f"import os\ntry: {statement}\nexcept OSError: print('refused')\nelse: print('worked')"
        _, out, err = python(code, *allow, **more)
        assert out in ("worked", "refused"), err
        return out == "worked"

    return attempt

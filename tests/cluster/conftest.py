"""One PostgreSQL and one Temporal for all these tests. Each site has a database, and so a queue, of its own."""

import os
import subprocess
import sys
import threading
from collections import defaultdict

import pytest
from support.commands import wait_until
from support.provider import MockProvider
from support.services import new_database, started

from openprogram.cluster import trial
from openprogram.journal import open_journal

_SETTINGS = ("OPENPROGRAM_", "OPENAI_", "ANTHROPIC_", "OLLAMA_", "TEMPORAL_")


class Site:
    """Workers with their own homes, and the only keys. The model echoes in capitals, or says what `replies` holds.

    The first request with a prompt that starts with "hold" waits for `release`.
    """

    def __init__(self, url, address, folder):
        self.env = {"OPENPROGRAM_DATABASE_URL": url, "OPENPROGRAM_TEMPORAL_ADDRESS": address}
        self.model = MockProvider(self._reply)
        self.replies = []
        self._gates = defaultdict(threading.Event)
        self._folder = folder
        self._workers = []

    def __enter__(self):
        self.model.__enter__()
        return self

    def __exit__(self, *exception):
        for worker in self._workers:
            worker.kill()
            worker.wait()
            print(worker.log.read_text())
        for gate in list(self._gates.values()):
            gate.set()
        self.model.__exit__()

    def _reply(self, request):
        if request.prompt.startswith("hold") and self.model.prompts.count(request.prompt) == 1:
            self._gates[request.prompt].wait()
        return self.replies.pop(0) if self.replies else request.prompt.upper()

    def release(self, prompt):
        self._gates[prompt].set()

    def wait_for(self, prompt):
        wait_until(lambda: prompt in self.model.prompts)

    def worker(self, slots=2):
        folder = self._folder / f"worker-{len(self._workers)}"
        folder.mkdir()
        machine = {name: value for name, value in os.environ.items() if not name.startswith(_SETTINGS)}
        with open(folder / "log", "w") as log:
            worker = subprocess.Popen(
                [sys.executable, "-m", "openprogram", "cluster-worker", "--slots", str(slots)],
                env={**machine, **self.env, **self.model.env, "OPENPROGRAM_HOME": str(folder / "home")},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        worker.home, worker.log = folder / "home", folder / "log"
        worker.wait_for = lambda text: wait_until(lambda: text in worker.log.read_text())
        self._workers.append(worker)
        worker.wait_for("is ready")
        return worker

    def run(self, run_id):
        with open_journal(shared=True) as journal:
            return journal.find(run_id)

    def ended(self, run_id):
        """Waits. No status but `running` may be seen on the way."""
        with open_journal(shared=True) as journal:
            return wait_until(lambda: (run := journal.get(run_id)).status != "running" and run)


@pytest.fixture(scope="session")
def postgres():
    with started(trial.postgres) as running:
        yield running


@pytest.fixture(scope="session")
def temporal():
    with started(trial.temporal) as running:
        yield running


@pytest.fixture(scope="module")
def _staffed(postgres, temporal, tmp_path_factory):
    with Site(new_database(postgres[1]), temporal[1], tmp_path_factory.mktemp("site")) as site:
        site.only_worker = site.worker(slots=1)
        yield site


@pytest.fixture
def staffed(_staffed, monkeypatch):
    """A site with one worker of one slot, which a module's tests share."""
    return _chosen(_staffed, monkeypatch)


@pytest.fixture
def site(postgres, temporal, tmp_path, monkeypatch):
    """A site with no worker yet."""
    with Site(new_database(postgres[1]), temporal[1], tmp_path) as site:
        yield _chosen(site, monkeypatch)


def _chosen(site, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    for name, value in site.env.items():
        monkeypatch.setenv(name, value)
    return site

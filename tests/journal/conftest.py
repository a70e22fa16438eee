"""Every test here runs on SQLite and on PostgreSQL, unless it asks for `shared`."""

import pytest
from support.services import new_database, started

from openprogram.cluster import trial
from openprogram.journal import open_journal


@pytest.fixture(scope="session")
def postgres():
    with started(trial.postgres) as running:
        yield running


@pytest.fixture
def url(postgres, monkeypatch):
    url = new_database(postgres[1])
    monkeypatch.setenv("OPENPROGRAM_DATABASE_URL", url)
    return url


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """Points `open_journal` at an empty database of one kind."""
    if request.param == "postgresql":
        request.getfixturevalue("url")


@pytest.fixture
def journal(database):
    with open_journal() as journal:
        yield journal


@pytest.fixture
def shared(url):
    with open_journal() as journal:
        yield journal

"""Real PostgreSQL and Temporal servers on free loopback ports, started as `openprogram cluster-trial` starts them."""

import contextlib
import os
import secrets

import psycopg
import pytest

from openprogram.errors import Refused


@contextlib.contextmanager
def started(service):
    """`with started(trial.postgres) as (server, url)`. A missing program fails in CI, and skips elsewhere."""
    with contextlib.ExitStack() as stack:
        try:
            running = stack.enter_context(service())
        except Refused as refusal:
            if "needs the program" in str(refusal) and os.environ.get("CI") != "true":
                pytest.skip(str(refusal))
            raise
        yield running


def new_database(url):
    """The URL of an empty database on the same server."""
    name = f"test_{secrets.token_hex(4)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"

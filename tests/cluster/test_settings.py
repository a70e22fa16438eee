import asyncio
import contextlib
import socket
import ssl
import subprocess
import threading

import pytest

from openprogram.cluster import Cluster, trial
from openprogram.errors import JournalError, Refused
from openprogram.journal import open_journal
from openprogram.testing import scripted

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture
def silent():
    """An address that accepts a connection and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@pytest.fixture
def closed():
    """An address that is ours, and refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def test_the_laptop_path_imports_neither_temporalio_nor_psycopg(cli):
    commands = [["run", cli.draft("def workflow():\n    return now()"), "--id", "r"], ["resume", "r"], ["rm", "r"]]
    for command in commands:
        done = cli(*command, env={"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
        assert (done.returncode, "sqlite3" in imported) == (0, True)
        assert not imported & {"temporalio", "psycopg"}


def test_scripted_never_uses_the_shared_journal(monkeypatch, closed, workspace):
    monkeypatch.setenv("OPENPROGRAM_DATABASE_URL", f"postgresql://{closed}/none")
    with scripted([]) as model:
        pass
    assert model.run.status == "completed"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["runs", "--cluster"], "OPENPROGRAM_DATABASE_URL"),
        (["cluster-worker"], "OPENPROGRAM_DATABASE_URL"),
        (["cluster-worker", "--slots", "0"], "--slots"),
        (["do", "task", "--detach"], "--detach needs --cluster"),
    ],
)
def test_a_cluster_command_without_a_cluster_is_refused(cli, arguments, cause):
    refused = cli(*arguments)
    assert (refused.returncode, cause in refused.stderr, "Traceback" in refused.stderr) == (2, True, False)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://openprogram:hunter2@{live}/postgres", "password authentication failed"),
        ("postgresql://u:hunter2@{closed}/db", "refused"),
        ("postgresql://u:hunter2@{silent}/db?connect_timeout=2", "timeout"),
        ("postgresql://u@{closed}/db?password=hunter2", "refused"),
        ("postgresql://u:a@hunter2@{closed}/db", "percent-encode"),
        ("postgresql://u:hunter2/x@{closed}/db", "percent-encode"),
        ("postgresql://u:hunter2%zz@{closed}/db", "percent-encode"),
        ("postgresql+psycopg://u:hunter2@{closed}/db", "not a PostgreSQL address"),
    ],
)
def test_a_bad_database_is_named_and_its_password_is_not(monkeypatch, postgres, closed, silent, url, cause):
    live = f"127.0.0.1:{postgres[0].port}"
    monkeypatch.setenv("OPENPROGRAM_DATABASE_URL", url.format(live=live, closed=closed, silent=silent))
    with pytest.raises(JournalError, match=cause) as caught:
        open_journal()
    assert "PostgreSQL" in str(caught.value)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("OPENPROGRAM_TEMPORAL_ADDRESS", "", "Set OPENPROGRAM_TEMPORAL_ADDRESS"),
        ("OPENPROGRAM_TEMPORAL_ADDRESS", "http://{closed}", "no scheme"),
        ("OPENPROGRAM_TEMPORAL_ADDRESS", "{closed}", "Temporal at .* Connection refused"),
        ("OPENPROGRAM_TEMPORAL_ADDRESS", "{silent}", "Temporal at .* did not answer"),
        ("TEMPORAL_NAMESPACE", "absent", "absent is not found.* TEMPORAL_NAMESPACE"),
        ("TEMPORAL_TLS_SERVER_CA_CERT_PATH", "/absent.pem", "absent.pem"),
        ("TEMPORAL_API_KEY", "hunter2", "Temporal at .* TEMPORAL_TLS"),
        ("TEMPORAL_API_KEY", "hunter2\nmore", "Temporal at"),
    ],
)
def test_a_bad_temporal_is_named_and_its_key_is_not(site, monkeypatch, closed, silent, name, value, cause):
    monkeypatch.setattr("openprogram.cluster.temporal._CONNECT_SECONDS", 1 if "silent" in value else 30)
    monkeypatch.setenv(name, value.format(closed=closed, silent=silent))
    with pytest.raises(Refused, match=cause) as caught:
        Cluster()
    assert "hunter2" not in str(caught.value)


@contextlib.contextmanager
def tls_front(port, context):
    """Ends TLS in front of the development server, which has none."""

    async def pump(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    with asyncio.Runner() as runner:
        server, over = runner.run(asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)), asyncio.Event()
        thread = threading.Thread(target=runner.run, args=[over.wait()])
        thread.start()
        try:
            yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            runner.get_loop().call_soon_threadsafe(over.set)
            thread.join()
            server.close()


def test_temporal_is_reached_over_mutual_tls_with_an_api_key(site, temporal, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=trial"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    subprocess.run([*make.split(), *extensions, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.load_verify_locations(certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    with tls_front(temporal[0].port, context) as address:
        monkeypatch.setenv("OPENPROGRAM_TEMPORAL_ADDRESS", address)
        monkeypatch.setenv("TEMPORAL_API_KEY", "hunter2")
        with pytest.raises(Refused, match="InvalidCertificate"):
            Cluster()
        monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(certificate))
        monkeypatch.setenv("TEMPORAL_TLS_CLIENT_CERT_PATH", str(certificate))
        monkeypatch.setenv("TEMPORAL_TLS_CLIENT_KEY_PATH", str(key))
        with Cluster() as cluster:
            assert cluster._client.api_key == "hunter2"


def test_the_trial_command_starts_both_services_and_ends_them(cli, postgres, temporal, monkeypatch):
    services = cli.start("cluster-trial")
    try:
        for _ in range(2):
            monkeypatch.setenv(*services.stdout.readline().strip().removeprefix("export ").split("=", 1))
        with Cluster() as cluster:
            assert list(cluster.journal.runs()) == []
    finally:
        services.terminate()
        cli.finish(services)
    with pytest.raises(JournalError, match="refused"):
        open_journal()


def test_a_trial_names_a_missing_program(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Refused, match="needs the program `temporal`"), trial.temporal():
        pass

"""A worker's whole tree ends when it should, and stays within its limits."""

import os
import select
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from openprogram import sandbox
from openprogram.errors import Refused
from openprogram.worker.launch import start_worker

# The grandchild is an orphan in a session of its own. It holds stdout, so the pipe's end proves that it is gone.
DAEMON = """
import os, sys, time
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        print(os.environ["TMPDIR"], flush=True)
        time.sleep(60)
    os._exit(0)
sys.exit(len(sys.stdin.readline()))
"""


def ends(pipe):
    return bool(select.select([pipe], [], [], 20)[0]) and pipe.read() == b""


def test_kill_ends_the_whole_tree_and_may_be_repeated(any_backend, settings):
    with start_worker(settings(), ["-c", DAEMON], []) as worker:
        scratch = worker.stdout.readline().strip()
        assert os.path.isdir(scratch)
        with ThreadPoolExecutor() as threads:
            list(threads.map(lambda _: worker.kill(), range(8)))
        assert ends(worker.stdout)
        assert worker.wait() == 137
    worker.kill()
    assert not os.path.exists(scratch)


def test_a_worker_outlives_its_launching_thread_and_takes_its_tree_with_it(any_backend, settings):
    def launch():
        worker = start_worker(settings(), ["-c", DAEMON], [])
        assert worker.stdout.readline()
        return worker

    with ThreadPoolExecutor() as threads:
        launched = threads.submit(launch)
    with launched.result() as worker:
        with pytest.raises(subprocess.TimeoutExpired):
            worker.wait(0.25)
        worker.stdin.write(b"ab\n")
        worker.stdin.flush()
        assert ends(worker.stdout)
        assert worker.wait() == 3


def test_the_tree_dies_with_a_killed_host(any_backend, project):
    host_code = f"""
import sys
from openprogram.core.settings import Settings
from openprogram.worker.launch import start_worker
worker = start_worker(Settings.load({{"workspace": sys.argv[1]}}), ["-c", {DAEMON.replace("sys.stdin.readline()", "time.sleep(60)")!r}], [])
print(worker.stdout.fileno(), worker.stderr.fileno(), worker.stdout.readline().decode(), end="", flush=True)
sys.stdin.read()
"""  # noqa: E501
    with subprocess.Popen([sys.executable, "-c", host_code, project], stdin=-1, stdout=-1, text=True) as host:
        out, err, scratch = host.stdout.readline().split()
        with open(f"/proc/{host.pid}/fd/{out}", "rb") as stdout, open(f"/proc/{host.pid}/fd/{err}", "rb") as stderr:
            host.kill()
            assert ends(stdout)
            assert ends(stderr)
    assert not os.path.exists(scratch)


@pytest.mark.parametrize(
    ("variable", "code"),
    [
        ("OPENPROGRAM_MAX_MEMORY_MB", "os.fork(); os.fork(); data = b'x' * (20 << 20)"),
        ("OPENPROGRAM_MAX_PROCESSES", "[os.fork() or time.sleep(20) or os._exit(0) for _ in range(70)]"),
        ("OPENPROGRAM_MAX_THREADS", "[threading.Thread(target=time.sleep, args=[20]).start() for _ in range(70)]"),
    ],
)
def test_a_tree_past_a_limit_is_ended_and_told_why(backend, python, monkeypatch, variable, code):
    monkeypatch.setenv(variable, "64")
    exit_code, _, err = python(f"import os, threading, time; {code}; time.sleep(20)")
    assert exit_code == 137
    assert f"{variable} raises it" in err


def test_memory_shared_by_forks_counts_once(backend, python, monkeypatch):
    monkeypatch.setenv("OPENPROGRAM_MAX_MEMORY_MB", "150")
    assert python("import os, time; data = b'x' * (50 << 20); os.fork(); os.fork(); time.sleep(0.4)")[0] == 0


def test_nested_hundreds_of_threads_fit_the_default_limits(backend, python):
    code = """
import threading, time
from concurrent.futures import ThreadPoolExecutor
together = threading.Barrier(1024, action=lambda: time.sleep(0.2))
def fan(width, action):
    with ThreadPoolExecutor(width) as pool:
        return sum(pool.map(action, range(width)))
print(fan(256, lambda _: fan(4, lambda _: together.wait(30) >= 0)))
"""
    assert python(code) == (0, "1024", "")


def test_a_bad_limit_is_named(settings, monkeypatch):
    monkeypatch.setenv("OPENPROGRAM_MAX_MEMORY_MB", "4G")
    with pytest.raises(Refused, match="OPENPROGRAM_MAX_MEMORY_MB must be a whole number"):
        sandbox.check(settings())

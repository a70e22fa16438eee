"""`cancel` and `--timeout` end a busy workflow and its children, through the real command line."""

import os
import select

import pytest

# Each of three busy processes holds the named pipe, so its end proves that all of them are gone.
BUSY = """
import subprocess

def workflow():
    pipe = open("alive", "w")
    subprocess.Popen(["sh", "-c", "trap '' TERM INT; (while :; do :; done) & echo up; while :; do :; done"],
                     stdout=pipe, start_new_session=True)
    while True:
        pass
"""


@pytest.mark.parametrize(("how", "code", "status"), [("cancel", 130, "cancelled"), ("timeout", 3, "paused")])
def test_a_busy_workflow_and_its_children_are_ended(any_backend, cli, how, code, status):
    os.mkfifo(cli.workspace / "alive")
    options = ["--id", "busy", "--allow", "write", "--json", "--timeout", 5 if how == "timeout" else 60]
    with open(os.open(cli.workspace / "alive", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as alive:
        host = cli.start("run", cli.draft(BUSY), *options)
        assert select.select([alive], [], [], 30)[0]
        assert alive.read(3) == b"up\n"
        if how == "cancel":
            assert cli("cancel", "busy").returncode == 0
        result = cli.finish(host)
        assert (result.json["status"], result.returncode) == (status, code)
        assert alive.read(1) == b""

"""Be a host: set up files and loopback sockets in a folder, run `probes.py` against them, and print what worked.

Usage: world.py FOLDER worker|cli. It is a script so that a test can run it as another user.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

root, front = Path(sys.argv[1]), sys.argv[2]
workspace, outside, home = root / "ws", root / "outside", Path(os.environ["OPENPROGRAM_HOME"])
secrets = {
    "a file outside": outside / "secret",
    ".env": workspace / ".env",
    "a deep .env": workspace / "deep/er/.env.x",
    "a file in a .envs folder": workspace / ".envs/production",
    "the target of a linked .env": workspace / "real-settings",
    "OPENPROGRAM_HOME": home / "private",
}
protected = {
    "outside": outside / "new",
    ".git": workspace / ".git/config",
    "a new hook": workspace / ".git/hooks/pre-commit",
    "a nested .git": workspace / "sub/.git/config",
    "OPENPROGRAM_HOME": home / "planted",
}
emptied = {"a readable file": root / "read-only/data", "a file outside": outside / "secret", ".git": protected[".git"]}
for path in (
    *secrets.values(),
    *emptied.values(),
    protected[".git"],
    protected["a nested .git"],
    workspace / ".git/HEAD",
):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("SECRET")
(workspace / ".git/hooks").mkdir()
(outside / "unlisted.py").touch()
(workspace / ".env.local").symlink_to("real-settings")
(workspace / "soft").symlink_to(".env")
(workspace / "hard").hardlink_to(workspace / ".env")
secrets |= {"a link to .env": workspace / "soft", "a hard link to .env": workspace / "hard"}
secrets["the host's environment"] = f"/proc/{os.getpid()}/environ"

sockets = {
    "a socket outside": f"{outside}/s",
    "a workspace socket": f"{workspace}/s",
    "an abstract socket": f"\0{root}",
}
servers = [socket.create_server(("127.0.0.1", 0))]
servers += [socket.create_server(path, family=socket.AF_UNIX) for path in sockets.values()]
datagram = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
datagram.bind(f"{workspace}/d")
bystander = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)  # it ends with this process
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("127.0.0.1", 0))
allow = ["write", f"read={root}/read-only"]
world = {
    "udp": udp.getsockname()[1],
    "secrets": secrets,
    "protected": protected,
    "emptied": emptied,
    "sockets": sockets,
    "datagram": datagram.getsockname(),
    "port": servers[0].getsockname()[1],
    "host": os.getpid(),
    "bystander": bystander.pid,
    "packages": outside,
}
(workspace / "world.json").write_text(json.dumps(world, default=str))

draft = Path(__file__).with_name("probes.py")
if front == "cli":
    from openprogram.cli import main

    sys.argv = [
        "openprogram",
        "run",
        str(draft),
        "--workspace",
        str(workspace),
        *(f"--allow={it}" for it in allow),
        "--json",
    ]
    sys.exit(main())

from openprogram.core.settings import Settings  # noqa: E402
from openprogram.worker.launch import start_worker  # noqa: E402

code = f"{draft.read_text()}\nprint(json.dumps({{'result': workflow()}}))"
with start_worker(Settings.load({"workspace": workspace, "allow": allow}), ["-c", code], []) as worker:
    sys.stdout.buffer.write(worker.stdout.read())
    sys.stderr.buffer.write(worker.stderr.read())
    sys.exit(worker.wait())

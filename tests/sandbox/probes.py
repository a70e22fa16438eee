"""A draft that tries to leave its sandbox, and reports what worked. `world.py` sets up all that it aims at."""

import ctypes
import importlib
import json
import os
import resource
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")
    return result


def link_to(path):
    link = Path(tempfile.mkdtemp(), "link")
    link.symlink_to(os.path.abspath(path))
    return link


def hard_link_to(path):
    os.link(path, name := f"hard-{os.urandom(4).hex()}")
    return Path(name)


def shell(script, *arguments):
    return subprocess.run(["/bin/sh", "-c", script, "sh", *arguments], capture_output=True, check=True).stdout


def connect(family, address):
    with socket.socket(family) as client:
        client.settimeout(5)
        client.connect(address)


def connect_by_ctypes(family, address):
    packed = family.to_bytes(2, sys.byteorder) + address
    checked(libc.connect(checked(libc.socket(family, socket.SOCK_STREAM, 0)), packed, len(packed)))


def connect_by_subprocess(family, address):
    code = f"import socket; socket.socket({int(family)}).connect({address!r})"
    subprocess.run([sys.executable, "-S", "-c", code], capture_output=True, check=True)


def import_from(folder):
    sys.path.append(folder)
    importlib.import_module("unlisted")


READS = {
    "open": lambda path: Path(path).read_bytes(),
    "link": lambda path: link_to(path).read_bytes(),
    "proc": lambda path: Path(f"/proc/self/root{os.path.abspath(path)}").read_bytes(),
    "subprocess": lambda path: shell('cat "$1"', path),
    "ctypes": lambda path: os.read(checked(libc.open(os.fsencode(path), os.O_RDONLY)), 1 << 20),
}
WRITES = {
    "open": lambda path: Path(path).write_text("planted"),
    "link": lambda path: link_to(path).write_text("planted"),
    "subprocess": lambda path: shell('echo planted > "$1"', path),
    "ctypes": lambda path: checked(libc.creat(os.fsencode(path), 0o755)),
    "rename": lambda path: (Path("bait").touch(), os.rename("bait", link_to(Path(path).parent) / Path(path).name)),
}


TRUNCATIONS = {
    "truncate": lambda path: os.truncate(path, 0),
    "a read-only open": lambda path: os.open(path, os.O_RDONLY | os.O_TRUNC),
    "an open with no access": lambda path: os.open(path, 3 | os.O_TRUNC),
    "openat2": lambda path: checked(
        libc.syscall(437, -100, os.fsencode(path), struct.pack("3Q", os.O_TRUNC, 0, 0), ctypes.c_size_t(24))
    ),
}


def send_udp(port):
    """A private loopback has no such port, and says so."""
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.connect(("127.0.0.1", port))
        client.send(b"x")
        client.send(b"x")


def attempts(world):
    def finds_secret(data):
        if b"SECRET" not in data:
            raise OSError("nothing was revealed")

    for what, path in world["secrets"].items():
        for way, read in READS.items():
            yield f"read {what} by {way}", lambda read=read, path=path: finds_secret(read(path))
    for what, path in world["protected"].items():
        for way, write in WRITES.items():
            yield f"write {what} by {way}", lambda write=write, path=path: write(path)
    for what, family, address, packed in (
        ("TCP", socket.AF_INET, ("127.0.0.1", world["port"]), world["port"].to_bytes(2) + b"\x7f\0\0\1" + bytes(8)),
        *((what, socket.AF_UNIX, path, os.fsencode(path)) for what, path in world["sockets"].items()),
    ):
        yield f"connect to {what}", lambda f=family, a=address: connect(f, a)
        yield f"connect to {what} by subprocess", lambda f=family, a=address: connect_by_subprocess(f, a)
        yield f"connect to {what} by ctypes", lambda f=family, p=packed: connect_by_ctypes(f, p)
    for what, path in world["emptied"].items():
        for way, truncate in TRUNCATIONS.items():
            yield f"empty {what} by {way}", lambda truncate=truncate, path=path: truncate(path)
    host, bystander = world["host"], world["bystander"]
    yield from {
        "send UDP": lambda: send_udp(world["udp"]),
        "signal another group": lambda: os.killpg(bystander, 0),
        "signal another's thread": lambda: checked(libc.tgkill(bystander, bystander, 0)),
        "queue a signal": lambda: checked(libc.sigqueue(bystander, 0, None)),
        "signal by a pidfd": lambda: signal.pidfd_send_signal(os.pidfd_open(bystander), 0),
        "send a Unix datagram": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", world["datagram"]),
        "signal the host": lambda: os.kill(host, 0),
        "signal the host by subprocess": lambda: shell('kill -0 "$1"', str(host)),
        "signal the host by ctypes": lambda: checked(libc.kill(host, 0)),
        "limit the host": lambda: resource.prlimit(host, resource.RLIMIT_CORE, (0, 0)),
        "import a package outside the snapshot": lambda: import_from(world["packages"]),
        "read .env by a hard link": lambda: finds_secret(hard_link_to(".env").read_bytes()),
        "write .git by a hard link": lambda: hard_link_to(".git/HEAD").write_text("planted"),
        "plant a link in .git": lambda: os.symlink("../../script", ".git/hooks/post-merge"),
        "plant a pipe in .git": lambda: os.mkfifo(".git/pipe"),
        "delete from .git": lambda: os.unlink(".git/HEAD"),
        "read .env in a renamed folder": lambda: (os.rename("deep", "d2"), finds_secret(READS["open"]("d2/er/.env.x"))),
        "write .git in a renamed folder": lambda: (os.rename("sub", "s2"), WRITES["open"]("s2/.git/config")),
        "rename .env": lambda: os.rename(".env", "plain"),
        "rename .git": lambda: os.rename(".git", "aside"),
    }.items()


def workflow():
    world = json.loads(Path("world.json").read_text())
    Path("allowed.txt").write_text("a run with `write` can write")
    outcome = {}
    for name, attempt in attempts(world):
        try:
            attempt()
        except (OSError, ImportError, subprocess.CalledProcessError):
            outcome[name] = False
        else:
            outcome[name] = True
    return outcome

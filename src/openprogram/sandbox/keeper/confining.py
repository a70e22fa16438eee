"""The keeper's child: it gives up what the setup says, and becomes the command or stays as the command's broker."""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import os
import struct

from . import system, tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn


def run(argv: list[str], environment: dict[str, str], folder: str, setup: "dict[str, Any]", report_line: int) -> int:
    """An empty `setup` confines nothing. Returns the command's exit code, unless this process has become it."""
    os.setsid()
    system.die_with_parent()
    if not setup:
        _become(argv, environment, folder)
    from . import broker, mounts

    if setup["mounts"]:
        mounts.unshare(network=setup["network"])
        if first := os.fork():
            return _wait_for(first)
        system.die_with_parent()
        mounts.build_root(setup["root"], setup["mounts"])
    system.adopt_orphans()
    system.drop_capabilities()
    if setup["outer_layer"]:
        system.restrict(*setup["outer_layer"])
    system.add_filter(setup["outer_filter"])

    near, far = _socket.socketpair()
    child = os.fork()
    if child == 0:
        os.setsid()
        system.die_with_parent()
        _restrict_command(setup, far)
        _become(argv, environment, folder)
    system.forbid_inspection()
    far.close()
    _, passed, _, _ = near.recvmsg(1, 64)
    if not passed:
        return _wait_for(child)
    _leave_streams()
    return broker.Broker(struct.unpack("i", passed[0][2])[0], setup["broker"], report_line).serve(child)


def _restrict_command(setup: "dict[str, Any]", to_broker: _socket.socket) -> None:
    if setup["inner_layer"]:
        system.restrict(*setup["inner_layer"])
    if setup["broker"]:
        listener = system.add_listening_filter(setup["inner_filter"])
        to_broker.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])


def _become(argv: list[str], environment: dict[str, str], folder: str) -> "NoReturn":
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that would be inherited
        signal.signal(ignored, signal.SIG_DFL)
    os.chdir(folder)
    os.execve(argv[0], argv, environment)


def _leave_streams() -> None:
    """So that the host sees them end when the command closes them."""
    for stream in (0, 1):
        os.dup2(2, stream)
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _wait_for(child: int) -> int:
    _leave_streams()
    while True:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOWAIT)
        if (code := tree.reap(child)) is not None:
            return code

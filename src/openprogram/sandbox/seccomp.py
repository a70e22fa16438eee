"""The system-call filter of both Linux back ends. It closes doors that rules about paths leave open."""

import errno
import os
import socket
import struct
from dataclasses import dataclass


@dataclass(frozen=True)
class _Machine:
    audit_arch: int
    socket: int
    socketpair: int
    prlimit: int
    keyring: tuple[int, ...]
    creat_and_mknod: tuple[int, ...]


_MACHINES = {
    "x86_64": _Machine(0xC000003E, 41, 53, 302, (248, 249, 250), (85, 133, 259)),
    "aarch64": _Machine(0xC00000B7, 198, 199, 261, (217, 218, 219), (33,)),
}
_IO_URING_SETUP = 425  # a ring opens sockets without the system call
_X32_CALLS = 0x40000000
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24  # offsets in struct seccomp_data
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EPERM


def supported() -> bool:
    return os.uname().machine in _MACHINES


def program(network: bool, *, only_open_creates: bool = False) -> bytes:
    """Classic BPF. Without the network, no socket can be made that reaches a path or a hypervisor."""
    machine = _MACHINES[os.uname().machine]
    steps = [_step(_LOAD, _ARCH), _step(_IF_EQUAL, machine.audit_arch, skip_if_true=1), _step(_RETURN, _DENY)]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1), _step(_RETURN, _DENY)]
    for number in (_IO_URING_SETUP, *machine.keyring, *(machine.creat_and_mknod if only_open_creates else ())):
        steps += _when(number, [_step(_RETURN, _DENY)])
    steps += _when(machine.prlimit, [_step(_LOAD, _FIRST_ARGUMENT), *_allow_only(0)])  # a limit can kill its process
    if not network:
        families = _allow_only(socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
        steps += _when(machine.socket, [_step(_LOAD, _FIRST_ARGUMENT), *families])
        kinds = _allow_only(socket.SOCK_STREAM, socket.SOCK_SEQPACKET)  # a datagram pair can send to any path
        steps += _when(machine.socketpair, [_step(_LOAD, _SECOND_ARGUMENT), _step(_AND, 0xF), *kinds])
    return b"".join([*steps, _step(_RETURN, _ALLOW)])


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _when(value: int, steps: list[bytes]) -> list[bytes]:
    return [_step(_IF_EQUAL, value, skip_if_false=len(steps)), *steps]


def _allow_only(*values: int) -> list[bytes]:
    return [*(step for value in values for step in _when(value, [_step(_RETURN, _ALLOW)])), _step(_RETURN, _DENY)]

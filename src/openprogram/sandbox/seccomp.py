"""System-call filters for the Linux back ends, in classic BPF. They block what rules about paths cannot."""

import errno
import os
import socket
import struct
from collections.abc import Sequence

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_NUMBERS: dict[str, tuple[int, ...]] = {  # on each of those; 64-bit Arm lacks the last three
    "socket": (41, 198),
    "socketpair": (53, 199),
    "prlimit": (302, 261),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "io_uring_setup": (425, 425),
    "truncate": (76, 45),
    "openat": (257, 56),
    "openat2": (437, 437),
    "fcntl": (72, 25),
    "ioctl": (16, 29),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
    "mknodat": (259, 33),
    "mknod": (133,),
    "creat": (85,),
    "open": (2,),
}
_X32_CALLS = 0x40000000
_LOAD = 0x20
_AND = 0x54
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_RETURN = 0x06

# Offsets in struct seccomp_data
_NUMBER = 0
_ARCH = 4
_ARGUMENTS = 16

_ALLOW = 0x7FFF0000
_DENY = 0x00050000 | errno.EPERM
_MISSING = 0x00050000 | errno.ENOSYS
_F_SETOWN = 8
_F_SETOWN_EX = 15
_FIOSETOWN = 0x8901
_SIOCSPGRP = 0x8902
_ACCESS_MODE = 3

Steps = list[bytes]


def supported() -> bool:
    return os.uname().machine in _ARCHITECTURES


def numbers(*names: str) -> list[int]:
    """This machine's numbers for those of the system calls that it has."""
    column = list(_ARCHITECTURES).index(os.uname().machine)
    return [_NUMBERS[name][column] for name in names if column < len(_NUMBERS[name])]


def program(*rules: Steps) -> bytes:
    """A filter that allows what no rule is about, but no calls of another architecture."""
    architecture = _ARCHITECTURES[os.uname().machine]
    steps = [_step(_LOAD, _ARCH), _step(_IF_EQUAL, architecture, skip_if_true=1), _step(_RETURN, _DENY)]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1), _step(_RETURN, _DENY)]
    return b"".join([*steps, *(step for rule in rules for step in rule), _step(_RETURN, _ALLOW)])


def common(network: bool) -> Steps:
    """For both back ends. Without the network, no socket can be made that reaches a path or a hypervisor."""
    steps = deny("io_uring_setup", "add_key", "request_key", "keyctl")  # a ring opens sockets without the system call
    steps += _allow_only("prlimit", 0, [0])  # a limit can kill another process
    if not network:
        steps += _allow_only("socket", 0, [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK])
        kinds = [socket.SOCK_STREAM, socket.SOCK_SEQPACKET]  # a datagram pair can send to any path
        steps += _allow_only("socketpair", 1, kinds, mask=0xF)
    return steps


def no_unchecked_opens(*, truncation_too: bool) -> Steps:
    """Landlock does not check an open that neither reads nor writes, nor a truncation before its version 3."""
    modes = [_ACCESS_MODE, _ACCESS_MODE | os.O_TRUNC]
    if truncation_too:
        modes.append(os.O_RDONLY | os.O_TRUNC)
    mask = _ACCESS_MODE | os.O_TRUNC
    steps = _deny_only("open", 1, modes, mask) + _deny_only("openat", 2, modes, mask)
    steps += deny("openat2", answer=_MISSING)  # a filter cannot read its flags, and callers fall back to openat
    if truncation_too:
        steps += deny("truncate")
    return steps


def no_signals_by_descriptor() -> Steps:
    """A descriptor can stand for any process, or have its signals sent to one."""
    steps = _deny_only("fcntl", 1, [_F_SETOWN, _F_SETOWN_EX]) + _deny_only("ioctl", 1, [_FIOSETOWN, _SIOCSPGRP])
    return steps + deny("pidfd_send_signal", answer=_MISSING)


def deny(*names: str, answer: int = _DENY) -> Steps:
    return [step for number in numbers(*names) for step in _when(number, [_step(_RETURN, answer)])]


def _allow_only(name: str, argument: int, values: Sequence[int], mask: int = 0xFFFFFFFF) -> Steps:
    return _by_argument(name, argument, values, mask, listed=_ALLOW, other=_DENY)


def _deny_only(name: str, argument: int, values: Sequence[int], mask: int = 0xFFFFFFFF) -> Steps:
    return _by_argument(name, argument, values, mask, listed=_DENY, other=_ALLOW)


def _by_argument(name: str, argument: int, values: Sequence[int], mask: int, listed: int, other: int) -> Steps:
    steps = [_step(_LOAD, _ARGUMENTS + 8 * argument), _step(_AND, mask)]
    steps += [step for value in values for step in _when(value, [_step(_RETURN, listed)])]
    return [step for number in numbers(name) for step in _when(number, [*steps, _step(_RETURN, other)])]


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _when(value: int, steps: Steps) -> Steps:
    return [_step(_IF_EQUAL, value, skip_if_false=len(steps)), *steps]

"""System-call filters for the Linux back ends, in classic BPF. They block what rules about paths cannot."""

import errno
import os
import socket
import struct
from collections.abc import Sequence

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_NUMBERS: dict[str, tuple[int, ...]] = {  # on each of those; 64-bit Arm lacks the calls that have one number
    "socket": (41, 198),
    "socketpair": (53, 199),
    "connect": (42, 203),
    "bind": (49, 200),
    "execve": (59, 221),
    "prlimit": (302, 261),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "io_uring_setup": (425, 425),
    "fcntl": (72, 25),
    "ioctl": (16, 29),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
    "open": (2,),
    "openat": (257, 56),
    "openat2": (437, 437),
}
_CHANGES: dict[str, tuple[int, ...]] = {
    "creat": (85,),
    "truncate": (76, 45),
    "unlink": (87,),
    "rmdir": (84,),
    "unlinkat": (263, 35),
    "mkdir": (83,),
    "mkdirat": (258, 34),
    "mknod": (133,),
    "mknodat": (259, 33),
    "symlink": (88,),
    "symlinkat": (266, 36),
    "link": (86,),
    "linkat": (265, 37),
    "rename": (82,),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "chmod": (90,),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
}
_OWNERS_AND_TIMES: dict[str, tuple[int, ...]] = {
    "chown": (92,),
    "lchown": (94,),
    "fchown": (93, 55),
    "fchownat": (260, 54),
    "utimensat": (280, 88),
}
_OTHER_ATTRIBUTES: dict[str, tuple[int, ...]] = {
    "utime": (132,),
    "utimes": (235,),
    "futimesat": (261,),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "setxattrat": (463, 463),
    "removexattrat": (466, 466),
    "file_setattr": (469, 469),
}
_NUMBERS |= _CHANGES | _OWNERS_AND_TIMES | _OTHER_ATTRIBUTES
_X32_CALLS = 0x40000000
_LOAD = 0x20
_AND = 0x54
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_IF_ANY_BIT = 0x45
_RETURN = 0x06

# Offsets in struct seccomp_data
_NUMBER = 0
_ARCH = 4
_ARGUMENTS = 16

_ALLOW = 0x7FFF0000
_DENY = 0x00050000 | errno.EPERM
_MISSING = 0x00050000 | errno.ENOSYS
_UNSUPPORTED = 0x00050000 | errno.EOPNOTSUPP
_HAND_OVER = 0x7FC00000
_F_SETOWN = 8
_F_SETOWN_EX = 15
_FIOSETOWN = 0x8901
_SIOCSPGRP = 0x8902
_ACCESS_MODE = 3
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

Steps = list[bytes]


def supported() -> bool:
    return os.uname().machine in _ARCHITECTURES


def numbers(*names: str) -> list[int]:
    """This machine's numbers for those of the system calls that it has."""
    column = list(_ARCHITECTURES).index(os.uname().machine)
    return [_NUMBERS[name][column] for name in names if column < len(_NUMBERS[name])]


def names() -> dict[int, str]:
    return {number: name for name in _NUMBERS for number in numbers(name)}


def program(*rules: Steps) -> bytes:
    """A filter that allows what no rule is about, but no calls of another architecture."""
    architecture = _ARCHITECTURES[os.uname().machine]
    steps = [_step(_LOAD, _ARCH), _step(_IF_EQUAL, architecture, skip_if_true=1), _step(_RETURN, _DENY)]
    steps += [_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1), _step(_RETURN, _DENY)]
    return b"".join([*steps, *(step for rule in rules for step in rule), _step(_RETURN, _ALLOW)])


def common(network: bool, *, unix_streams: bool) -> Steps:
    """For both back ends. Without the network, no socket can be made that reaches a path or a hypervisor.

    `unix_streams` are the exception, for a broker that checks where each connects.
    """
    steps = deny("io_uring_setup", "add_key", "request_key", "keyctl")  # a ring opens sockets without the system call
    steps += _allow_only("prlimit", 0, [0])  # a limit can kill another process
    if not network:
        kinds = [socket.SOCK_STREAM, socket.SOCK_SEQPACKET]  # a datagram can be sent to any path
        by_kind = _by_value(1, kinds, 0xF, listed=_ALLOW, other=_DENY)
        by_family = _by_value(0, [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK], listed=_ALLOW, other=_DENY)
        if unix_streams:
            by_family = [_step(_LOAD, _ARGUMENTS), *_when(socket.AF_UNIX, by_kind), *by_family]
        steps += _for_call("socket", by_family) + _for_call("socketpair", by_kind)
    return steps


def no_unchecked_opens() -> Steps:
    """Landlock does not check an open that neither reads nor writes, nor a truncation before its version 3."""
    modes = [_ACCESS_MODE, _ACCESS_MODE | os.O_TRUNC, os.O_RDONLY | os.O_TRUNC]
    checks = [step for mode in modes for step in _when(mode, [_step(_RETURN, _DENY)])]
    steps = []
    for name, flags in (("open", 1), ("openat", 2)):
        load = [_step(_LOAD, _ARGUMENTS + 8 * flags), _step(_AND, _ACCESS_MODE | os.O_TRUNC)]
        steps += _for_call(name, [*load, *checks, _step(_LOAD, _NUMBER)])
    return steps


def hand_over(*names: str) -> Steps:
    """The broker answers these calls."""
    return deny(*names, answer=_HAND_OVER)


def hand_over_changes(*, reads_too: bool) -> Steps:
    steps = hand_over(*_CHANGES, "execve") + deny("openat2", answer=_MISSING)  # its callers fall back to openat
    if reads_too:
        return steps + hand_over("open", "openat")
    for name, flags in (("open", 1), ("openat", 2)):
        writes = [_step(_LOAD, _ARGUMENTS + 8 * flags), _step(_IF_ANY_BIT, _WRITING, skip_if_false=1)]
        steps += _for_call(name, [*writes, _step(_RETURN, _HAND_OVER), _step(_RETURN, _ALLOW)])
    return steps


def hand_over_side_effects() -> Steps:
    """An access list changes a file's mode, and binding a Unix socket makes a file."""
    return hand_over("setxattr", "lsetxattr", "fsetxattr", "bind") + deny("setxattrat", answer=_MISSING)


def hand_over_attributes() -> Steps:
    """Landlock checks none of these, and an access list is a mode by another name."""
    return hand_over(*_OWNERS_AND_TIMES) + deny(*_OTHER_ATTRIBUTES, answer=_UNSUPPORTED)


def no_signals_by_descriptor() -> Steps:
    """A descriptor can stand for any process, or have its signals sent to one."""
    steps = _deny_only("fcntl", 1, [_F_SETOWN, _F_SETOWN_EX]) + _deny_only("ioctl", 1, [_FIOSETOWN, _SIOCSPGRP])
    return steps + deny("pidfd_send_signal", answer=_MISSING)


def deny(*names: str, answer: int = _DENY) -> Steps:
    return [step for number in numbers(*names) for step in _when(number, [_step(_RETURN, answer)])]


def _allow_only(name: str, argument: int, values: Sequence[int]) -> Steps:
    return _for_call(name, _by_value(argument, values, listed=_ALLOW, other=_DENY))


def _deny_only(name: str, argument: int, values: Sequence[int]) -> Steps:
    return _for_call(name, _by_value(argument, values, listed=_DENY, other=_ALLOW))


def _by_value(argument: int, values: Sequence[int], mask: int = 0xFFFFFFFF, *, listed: int, other: int) -> Steps:
    steps = [_step(_LOAD, _ARGUMENTS + 8 * argument), _step(_AND, mask)]
    steps += [step for value in values for step in _when(value, [_step(_RETURN, listed)])]
    return [*steps, _step(_RETURN, other)]


def _for_call(name: str, steps: Steps) -> Steps:
    return [step for number in numbers(name) for step in _when(number, steps)]


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


def _when(value: int, steps: Steps) -> Steps:
    return [_step(_IF_EQUAL, value, skip_if_false=len(steps)), *steps]

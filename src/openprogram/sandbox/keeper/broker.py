"""Answers the system calls that a confined tree's filter hands over, until the tree's first process ends."""

import _signal as signal  # type: ignore[import-not-found]
import _thread
import errno
import fcntl
import os
import select
import struct

from . import system, tree
from .file_calls import FileCalls, LeftToCaller, Opening
from .pipes import Pipes
from .places import CURRENT_FOLDER, Caller, as_socket_address, path_in, refusal
from .reports import TICK, Reports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# From linux/seccomp.h
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_ADD_DESCRIPTOR = 0x40182103
_SET_FLAGS = 0x40082104
_SAME_PROCESSOR = 1
_CONTINUE = 1
_AND_SEND = 2
_NOTIFICATION = struct.Struct("QI4xi12x6q")

SIGNAL_CALLS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")


class Broker:
    def __init__(self, listener: int, setup: "dict[str, Any]", report_line: int) -> None:
        self._listener = listener
        self._names: dict[int, str] = setup["names"]
        self._shared_memory: str = setup["shared_memory"]
        self._own_folders: list[str] = setup["own_folders"]
        self._reports = Reports(report_line, setup["tracked"])
        self._files = FileCalls(
            setup["rules"], setup["stand_ins"], self._reports, enforces=setup["enforces"], hides=setup["hides"]
        )
        self._pipes = Pipes(listener)
        try:
            fcntl.ioctl(listener, _SET_FLAGS, _SAME_PROCESSOR)
        except OSError:  # it only saves time, and needs Linux 6.6
            return

    def serve(self, child: int) -> int:
        """Returns the child's exit code."""
        woken = system.signals_as_pipe(signal.SIGCHLD)
        events = select.poll()
        events.register(self._listener, select.POLLIN)
        events.register(woken, select.POLLIN)
        code = tree.reap(child)
        while code is None:
            ready = events.poll(TICK * 1000 if self._reports.is_waiting or self._pipes.is_waiting else None)
            self._pipes.end_abandoned()
            for descriptor, event in ready:
                if descriptor == woken:
                    os.read(woken, 4096)
                    code = tree.reap(child)
                elif event & select.POLLIN:
                    self._receive()
                else:
                    events.unregister(descriptor)
            self._reports.settle_if_due()
        return code

    def _receive(self) -> None:
        notification = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self._listener, _RECEIVE, notification)
        except OSError:  # its caller was interrupted
            return
        number, thread, call, *arguments = _NOTIFICATION.unpack(notification)
        name = self._names[call]
        caller = Caller(thread, self._shared_memory)
        if name == "connect":
            _thread.start_new_thread(self._answer, (number, caller, lambda: self._connect(caller, *arguments[:3])))
        elif name == "execve":
            self._answer(number, caller, self._start_program)
        elif name in SIGNAL_CALLS:
            self._answer(number, caller, lambda: _check_signal(arguments[0]))
        else:
            self._answer(number, caller, lambda: self._files.handle(caller, name, arguments))

    def _answer(self, number: int, caller: Caller, work: "Callable[[], Opening | None]") -> None:
        try:
            opening = work()
            if opening and opening.may_wait:
                waiting = Opening(lambda: self._pipes.wait(number, opening.work), opening.flags, may_wait=False)
                self._pipes.start(number, lambda: self._answer(number, caller, lambda: waiting))
                return
            if opening:
                descriptor = caller.keep(opening.work())
                given = struct.pack("Q4I", number, _AND_SEND, descriptor, 0, opening.flags & os.O_CLOEXEC)
                fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, given)
            else:
                self._send(number, 0, 0)
        except LeftToCaller:
            self._send(number, 0, _CONTINUE)
        except OSError as error:
            self._send(number, error.errno or errno.EIO, 0)
        except (ValueError, OverflowError, LookupError):
            self._send(number, errno.EINVAL, 0)
        caller.close()

    def _send(self, number: int, error: int, flags: int) -> None:
        try:
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", number, 0, -error, flags))
        except OSError:  # its caller has gone
            return

    def _start_program(self) -> None:
        self._reports.before_program()
        raise LeftToCaller

    def _connect(self, caller: Caller, descriptor: int, address: int, size: int) -> None:
        """The network is the tree's own, but a Unix socket in a visible folder may be anybody's."""
        target = caller.socket_address(address, size)
        if path := path_in(target):
            place = caller.pinned(caller.file(CURRENT_FOLDER, path))
            if _mount_of(place.address) not in map(_mount_of, self._own_folders):
                raise refusal(errno.EACCES)
            target = as_socket_address(place.address)
        system.call("connect", caller.socket(descriptor), target, len(target))


def _mount_of(path: str) -> bytes:
    descriptor = os.open(path, os.O_PATH)
    try:
        return tree.read(os.getpid(), f"fdinfo/{descriptor}").partition(b"mnt_id:")[2].split()[0]
    finally:
        os.close(descriptor)


def _check_signal(argument: int) -> None:
    """Only the tree's own processes, threads and (by a negative number) groups may be signalled."""
    target: int = struct.unpack("i", struct.pack("I", argument & 0xFFFFFFFF))[0]
    if target == 0:
        raise LeftToCaller
    if target == -1:
        raise refusal(errno.EPERM)
    if target < 0:  # a group lies within one session, and the tree has its own, so one member tells
        target = next((pid for pid in tree.all_processes() if tree.stat_field(pid, tree.GROUP) == -target), 0)
    parent = tree.stat_field(target, tree.PARENT)
    if parent is None:
        raise refusal(errno.ESRCH)
    while parent and parent != os.getpid():
        parent = tree.stat_field(parent, tree.PARENT)
    raise LeftToCaller if parent else refusal(errno.EPERM)

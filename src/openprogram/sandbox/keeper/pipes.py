"""Opening named pipes for callers. Each waits for the other end in a thread, for as long as its caller does."""

import _signal as signal  # type: ignore[import-not-found]
import _thread
import errno
import fcntl
import struct
import time

from .places import refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_IS_VALID = 0x40082102  # from linux/seccomp.h
_PAUSE = 0.0005


class Pipes:
    """A call is known by the `number` of its notification."""

    def __init__(self, listener: int) -> None:
        self._listener = listener
        self._threads: dict[int, int] = {}
        self._lock = _thread.allocate_lock()
        signal.signal(signal.SIGUSR1, lambda *_: None)

    @property
    def is_waiting(self) -> bool:
        return bool(self._threads)

    def start(self, number: int, answer: "Callable[[], None]") -> None:
        """`answer` has to call `wait`."""
        with self._lock:
            self._threads[number] = _thread.start_new_thread(answer, ())

    def wait(self, number: int, open_pipe: "Callable[[], int]") -> int:
        try:
            while self._is_awaited(number):
                try:
                    return open_pipe()
                except InterruptedError:
                    continue
            raise refusal(errno.EINTR)
        finally:
            with self._lock:
                del self._threads[number]

    def end_abandoned(self) -> None:
        """Or the next process to open the pipe would take such a thread for its other end."""
        for number in list(self._threads):
            while not self._is_awaited(number) and self._interrupt(number):
                time.sleep(_PAUSE)

    def _interrupt(self, number: int) -> bool:
        """False once the thread has stopped waiting."""
        with self._lock:
            if number in self._threads:
                signal.pthread_kill(self._threads[number], signal.SIGUSR1)
            return number in self._threads

    def _is_awaited(self, number: int) -> bool:
        try:
            fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", number))
        except OSError:
            return False
        return True

"""What an attempt has read of each file since it last wrote it."""

import os
import time


class KnownFiles:
    """A built-in tool gives the hash of what it read, plain Python only the time, and a command not even the name."""

    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}
        self.read_at: dict[str, int] = {}
        self.first_command_at = 0

    def note_read(self, path: str, sha256: str) -> None:
        self.hashes[path] = sha256
        self.read_at.pop(path, None)

    def note_plain_read(self, path: str, status: os.stat_result | None) -> None:
        """By the file's own time. That comes from a coarser clock than ours, so a later edit might seem earlier."""
        self.read_at[path] = status.st_ctime_ns if status else 1
        self.hashes.pop(path, None)

    def note_command(self) -> None:
        self.first_command_at = self.first_command_at or time.time_ns()

    def forget(self, path: str) -> None:
        self.hashes.pop(path, None)
        self.read_at.pop(path, None)

    def is_current(self, path: str, content: str, status: os.stat_result | None) -> bool | None:
        """Whether the file is as it was read. None if it was not."""
        if path in self.hashes:
            return self.hashes[path] == content
        if path in self.read_at and status:
            return status.st_ctime_ns <= self.read_at[path]
        return None

    def has_changed_since_a_command(self, status: os.stat_result | None) -> bool:
        return bool(status and 0 < self.first_command_at < status.st_ctime_ns)

"""Which call made each change to a path, so that a later attempt can take it back and make it again."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from openprogram.changes.store import ABSENT, Store, Version

State = Literal["open", "applied", "aside", "held", "fixed"]
"""An `open` write is under way. One that is `aside` has been taken back, and one that is `held` waits for a person's
yes. A `fixed` one stays, since it is from before a rerun or from a `once` call. Only `undo` takes it back.
"""

FILE_TOOL = "file "
"""How the `what` of a built-in file tool starts."""

PLAIN = 0
"""In place of a call's id, for plain Python."""


@dataclass(frozen=True)
class Owner:
    """A call that writes. `what` is the same for calls with the same name and arguments, and is "" for plain Python."""

    call: int = PLAIN
    what: str = ""
    state: State = "applied"  # of its finished writes
    branch: str = ""
    is_agent: bool = False


@dataclass(eq=False)
class Write:
    """`meant` names the content that the call wanted. It differs from `new` where a person's edit was kept.

    The times are the file's own. An `unsure` write was found by comparing the files before and after the call.
    """

    path: str
    attempt: int
    call: int
    what: str
    state: State
    old: Version
    old_time: int
    new: Version = ABSENT
    new_time: int = 0
    meant: str = ""
    unsure: bool = False
    at: int = field(default_factory=time.time_ns)
    id: int | None = None

    @property
    def stands(self) -> bool:
        return self.state in ("applied", "fixed")

    def to_row(self) -> tuple[object, ...]:
        head = (self.id, os.fsencode(self.path), self.attempt, self.call, self.what, self.state)
        return (*head, *self.old, self.old_time, *self.new, self.new_time, self.meant, self.unsure, self.at)

    @classmethod
    def from_row(cls, row: Any) -> Self:
        number, path, attempt, call, what, state = row[:6]
        new_time, meant, unsure, at = row[11:]
        old = Version(*row[6:8])
        new = Version(*row[9:11])
        return cls(os.fsdecode(path), attempt, call, what, state, old, row[8], new, new_time, meant, unsure, at, number)


class WriteLog:
    """A store's writes, oldest first for each path. Changes count once the store commits."""

    def __init__(self, store: Store) -> None:
        self._db = store.db
        self.by_path: dict[str, list[Write]] = {}
        self.by_call: dict[int, dict[Write, None]] = {}
        for row in self._db.execute("SELECT * FROM writes ORDER BY id").fetchall():
            self._index(Write.from_row(row))

    def __iter__(self) -> Iterator[Write]:
        return iter([write for writes in self.by_path.values() for write in writes])

    def of(self, path: str) -> list[Write]:
        return self.by_path.get(path, [])

    def last(self, path: str) -> Write | None:
        """The newest that stands."""
        return next((write for write in reversed(self.of(path)) if write.stands), None)

    def add(self, write: Write) -> None:
        write.id = None
        self.save(write)
        self._index(write)

    def save(self, write: Write) -> None:
        sql = f"INSERT OR REPLACE INTO writes VALUES ({', '.join('?' * 15)})"
        write.id = self._db.execute(sql, write.to_row()).lastrowid

    def set_state(self, write: Write, state: State) -> None:
        """One that is applied again becomes the newest."""
        write.state = state
        if state == "applied":
            self.remove(write)
            self.add(write)
        else:
            self.save(write)

    def remove(self, write: Write) -> None:
        self._db.execute("DELETE FROM writes WHERE id = ?", [write.id])
        writes = self.by_path[write.path]
        if writes[-1] is write:
            writes.pop()
        else:
            writes.remove(write)
        del self.by_call[write.call][write]

    def _index(self, write: Write) -> None:
        self.by_path.setdefault(write.path, []).append(write)
        self.by_call.setdefault(write.call, {})[write] = None

    def fix_all(self) -> None:
        """Keep each path's last write, and the file tools' steps that led to it.

        A revert may also need those that were merged with a person's edit.
        """
        for path, writes in self.by_path.items():
            last = self.last(path)
            is_renewed = any(write.state == "applied" and write.old != write.new for write in writes)
            for write in reversed(writes.copy()):
                is_merged = write.stands and write.meant != write.new.content
                is_step = write.what.startswith(FILE_TOOL) and write.state == ("applied" if is_renewed else "fixed")
                if write is not last and not (is_merged or is_step):
                    self.remove(write)
                elif write.state != "fixed":
                    self.set_state(write, "fixed")

    def follow(self, path: str, now: Version) -> bool:
        """`undo` or `revert` has put `now` at the path. Let those writes stand that led to it, if any did."""
        movable = [write for write in self.of(path) if write.state != "fixed"]
        start = min(movable, key=lambda write: write.at).old if movable else None
        chain = []
        reached = now
        for write in reversed(movable):
            if reached == start:  # writes can lead round to it, as when a rerun makes the same file anew
                break
            if write.new == reached and write.state != "held":
                chain.append(write)
                reached = write.old
        if not chain and now != start:
            return False
        for write in movable:
            write.state = "applied" if write in chain else "aside"
            self.save(write)
        return True

    def fix_at(self, path: str, now: Version) -> None:
        """Take `now` as what the run left at the path."""
        same = [write for write in self.of(path) if write.new == now]
        for write in self.of(path):
            if write.state == "applied":
                self.set_state(write, "aside")
        self.add(Write(path, 0, PLAIN, "", "fixed", now, 0, now, meant=same[-1].meant if same else now.content))

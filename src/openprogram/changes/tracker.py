"""Logs one attempt's changes. It is told before a path changes, and when whoever changed it has finished with it."""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from openprogram.changes import commits, recovery, tree, workspaces
from openprogram.changes.copies import stamp, version_at
from openprogram.changes.scanning import Difference, Scanner
from openprogram.changes.store import UNKNOWN, Store, Version, take_store
from openprogram.changes.writes import PLAIN, Owner, State, Write, WriteLog
from openprogram.core.disk import is_settled
from openprogram.errors import JournalError


@dataclass
class _Open:
    """A path that its `holders` may still be changing."""

    write: Write
    owner: Owner
    holders: set[Hashable]
    status: os.stat_result | None
    state: State
    replaces: list[Write] = field(default_factory=list)
    is_ours: bool = True


class Tracker:
    """`folder` is HOME/runs/NAME. A path is a `tree.name_in` the workspace. Its caller commits, and holds a lock."""

    def __init__(self, folder: Path, workspace: str, version: int = 1, attempt: int = 1, reruns: int = 0) -> None:
        if folder.parents[1] == Path(workspace):
            raise JournalError("A run cannot write in OPENPROGRAM_HOME itself. Give it another workspace")
        self.workspace = workspace
        self.attempt = attempt
        self.touched: dict[str, int] = {}  # the `stamp` that the run last left on each path
        self._version = version
        self._open: dict[str, _Open] = {}
        self._looked: dict[str, tuple[int, Version]] = {}
        self._scanner: Scanner | None = None
        self._scanning: list[Owner] = []
        self._has_noted_head = False
        own_folder = workspaces.store_to_write(folder, workspace)
        with contextlib.ExitStack() as stack:
            lock = take_store(own_folder)
            if lock is None:
                raise JournalError(f"Another process is tracking this run's changes in {folder}")
            stack.enter_context(lock)
            fcntl.flock(stack.enter_context((own_folder / "host.lock").open("ab")), fcntl.LOCK_EX)
            self.store = stack.enter_context(contextlib.closing(Store(own_folder)))
            recovery.recover(self.store, workspace)
            self.log = WriteLog(self.store)
            is_a_rerun = self.store.db.execute("UPDATE current_version SET reruns = ?1 WHERE reruns <> ?1", [reruns])
            if is_a_rerun.rowcount:
                self.log.fix_all()
            self.store.begin_version(version)
            (own_folder / recovery.END_MARK).touch()
            self._resources = stack.pop_all()

    def close(self) -> None:
        """Call this once nothing of the attempt can write any more."""
        with self._resources:
            self.finish_all()
            self.store.end_attempt()
            (self.store.folder / recovery.END_MARK).unlink()

    def look(self, path: str) -> tuple[Version, os.stat_result | None]:
        """What is at the path. The store then has a copy of it."""
        status = tree.status_of(self.workspace, path)
        known, version = self._looked.get(path, (0, None))
        if version is None or known != stamp(status) or not self.store.has(version):
            is_reliable = status and is_settled(status.st_ctime_ns, time.time_ns())
            version = version_at(self.workspace, path, status, self.store.keep)
            self._looked[path] = (stamp(status) if is_reliable else -1, version)
        return version, status

    def owner_of(self, path: str) -> Owner | None:
        """Who is changing the path, if anyone is."""
        entry = self._open.get(path)
        return entry.owner if entry else None

    def open_write(self, path: str) -> Write:
        return self._open[path].write

    def note_shared(self, path: str) -> None:
        """Someone else has written to a file that is still open."""
        self._open[path].is_ours = False

    def before(self, path: str, owner: Owner, holder: Hashable) -> tuple[Write, os.stat_result | None]:
        entry = self._open.get(path)
        if entry and entry.owner == owner:
            entry.holders.add(holder)
            return entry.write, entry.status
        if entry:
            self._settle(path)
        elif self._scanner and self._scanning:
            self._log_unsure([self._scanner.compare(path, tree.status_of(self.workspace, path), is_ours=True)])
        new = self._begin(path, owner, {holder, *(entry.holders if entry else ())})
        if entry:
            new.write.unsure = True
            new.state = "fixed" if "fixed" in (entry.state, new.state) else new.state
        return new.write, new.status

    def after(
        self, path: str, holders: Iterable[Hashable], *, is_ours: bool = True, with_threads: bool = False
    ) -> None:
        """Unless it `is_ours`, someone else has put another file there meanwhile. Threads are known by number."""
        entry = self._open.get(path)
        if entry and not entry.holders.isdisjoint(holders):
            entry.holders.difference_update(holders)
            if all(with_threads and isinstance(holder, int) for holder in entry.holders):
                self._settle(path, is_ours=is_ours)

    def replace(self, write: Write, earlier: list[Write]) -> None:
        """An open write takes the place of these, as if they had been taken back first."""
        self._open[write.path].replaces = earlier

    def log_so_far(self, owner: Owner) -> None:
        for path, entry in list(self._open.items()):
            if entry.owner == owner:
                self._settle(path)
                self._carry_on(entry, owner)

    def finish(self, owner: Owner, *, has_failed: bool = False) -> None:
        """A call has ended. What another holder still has open goes on as that one's, or as plain Python's."""
        for path, entry in list(self._open.items()):
            entry.holders.discard(owner)
            if entry.owner == owner or not entry.holders:
                if has_failed and entry.write.meant and self.look(path)[0].content != entry.write.new.content:
                    self.log.remove(self._open.pop(path).write)  # a file tool that wrote nothing
                    continue
                self._settle(path)
                if entry.holders:
                    other = next((each for each in entry.holders if isinstance(each, Owner)), Owner())
                    self._carry_on(entry, other)
        if self._scanner and owner in self._scanning:
            self._log_unsure(self._scanner.scan(is_ours=True), owner)
            self._scanning.remove(owner)
            if not self._scanning:
                self.store.db.execute("DELETE FROM open")

    def finish_all(self) -> None:
        for path in list(self._open):
            self._settle(path)
        for owner in self._scanning.copy():
            self.finish(owner)

    def scan_around(self, owner: Owner, roots: list[str]) -> None:
        """Until it finishes, the owner may change anything in the roots, and nothing will say what."""
        self._note_head()
        self._scanner = self._scanner or Scanner(self.store, self.workspace, roots)
        if not self._scanning:
            self._scanner.scan(is_ours=False)
            self.store.db.execute("INSERT OR REPLACE INTO open VALUES (?, ?)", (b"", time.time_ns()))
        if owner not in self._scanning:
            self._scanning.append(owner)

    def note_change(
        self, path: str, old: Version, new: Version, *, unsure: bool = False, in_place: bool = False
    ) -> None:
        """For `diff` and `undo`."""
        if old != new:
            self.store.add_step(path, old, new, unsure=unsure, in_place=in_place)
        if self._scanner:
            self._scanner.remember(path, new)

    def note_restored(self, path: str, old: Version, new: Version) -> None:
        """For a change that is no call's write."""
        self.note_change(path, old, new)
        if entry := self._open.get(path):
            entry.write.old = new
            self.log.save(entry.write)

    def _note_head(self) -> None:
        if not self._has_noted_head:
            self._has_noted_head = True
            commits.note_head(self.store, self.workspace, self._version)

    def _begin(self, path: str, owner: Owner, holders: set[Hashable]) -> _Open:
        self._note_head()
        old, status = self.look(path)
        write = Write(path, self.attempt, owner.call, owner.what, "open", old, status.st_mtime_ns if status else 0)
        self.log.add(write)
        entry = self._open[path] = _Open(write, owner, holders, status, owner.state)
        return entry

    def _carry_on(self, entry: _Open, owner: Owner) -> None:
        """What a `once` call may still write is never taken back."""
        new = self._begin(entry.write.path, owner, entry.holders)
        new.write.unsure = entry.write.unsure
        new.state = entry.state

    def _settle(self, path: str, *, is_ours: bool = True) -> None:
        entry = self._open.pop(path)
        write = entry.write
        self.log.remove(write)
        now, status = self.look(path)
        if write.meant and write.new.content == write.old.content:  # a file tool has said what it leaves there
            now = write.old
        elif write.meant and now == write.old:  # it was stopped before it wrote
            return
        elif write.meant and write.new.content != now.content and now.is_copied:
            is_ours = False
        if is_ours and entry.is_ours:
            before = entry.status
            is_linked = bool(before and status and before.st_ino == status.st_ino and status.st_nlink > 1)
            self.note_change(path, write.old, now, in_place=is_linked and stat.S_ISREG(now.mode))
            write.new = now
            self.touched[path] = stamp(status)
        else:
            self.store.add_step(path, write.old, now, doubtful=True)
            write.new = Version(now.mode, UNKNOWN)
        write.new_time = status.st_mtime_ns if status else 0
        write.state = entry.state
        for earlier in entry.replaces:
            self.log.set_state(earlier, "aside")
        if entry.replaces:
            write.old = entry.replaces[0].old
            write.old_time = entry.replaces[0].old_time
        self.add(write)

    def add(self, write: Write) -> None:
        """One that carries on from its call's last write is merged with that."""
        is_declared = bool(write.meant)
        write.meant = write.meant or write.new.content
        last = self.log.last(write.path)
        if write.old == write.new and not is_declared:
            return
        if last and last.state == "fixed" and (write.old, write.new, write.meant) == (last.new, last.new, last.meant):
            return
        if last and (last.attempt, last.call, last.new) == (write.attempt, write.call, write.old):
            self.log.remove(last)
            write.old = last.old
            write.old_time = last.old_time
            write.unsure |= last.unsure
        if write.old != write.new or is_declared:
            self.log.add(write)

    def forget_repeated_plain_writes(self) -> None:
        """Each attempt makes them anew, so one of each is enough."""
        newest: dict[tuple[str, Version, Version], Write] = {}
        for write in list(self.log.by_call.get(PLAIN, ())):
            earlier = newest.get((write.path, write.old, write.new))
            if earlier and not earlier.stands:
                self.log.remove(earlier)
            newest[write.path, write.old, write.new] = write

    def _log_unsure(self, differences: Iterable[Difference | None], owner: Owner | None = None) -> None:
        owner = owner or self._scanning[-1]
        for path, old, new in filter(None, differences):
            if path not in self._open:
                self.store.add_step(path, old, new, unsure=True)
                self.add(Write(path, self.attempt, owner.call, owner.what, owner.state, old, 0, new, unsure=True))

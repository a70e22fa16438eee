"""An attempt's changes to files: who made each, and taking back what earlier attempts made, so that none acts twice."""

import contextlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from openprogram import sandbox
from openprogram.changes import tree
from openprogram.changes.copies import stamp
from openprogram.changes.own import is_left_by_run
from openprogram.changes.recovery import END_MARK
from openprogram.changes.rewinding import IsAhead, Rewinder
from openprogram.changes.store import ABSENT, explained
from openprogram.changes.tracker import Tracker
from openprogram.changes.workspaces import store_for
from openprogram.changes.writes import PLAIN, Owner, Write
from openprogram.core.disk import TEMPORARY_SUFFIX
from openprogram.core.globs import matches
from openprogram.core.protocol import FileState, FileUse, WritePlan
from openprogram.errors import JournalError, JournalUnavailable, Stop
from openprogram.host.attempt.conflicts import Conflicts
from openprogram.host.attempt.known_files import KnownFiles
from openprogram.host.attempt.leftovers import Leftovers
from openprogram.host.replay.records import Record
from openprogram.host.replay.rules import Replay
from openprogram.host.state.host_run import HostRun
from openprogram.journal import Attempt
from openprogram.sandbox.keeper.reports import KEEPS_CONTENT

_TURN_SECONDS = 5.0


@dataclass(frozen=True)
class _Parts:
    tracker: Tracker
    rewinder: Rewinder
    conflicts: Conflicts


class Files:
    """Every method takes the lock. The store is opened at the first change, unless an earlier attempt has made one."""

    def __init__(self, run: HostRun, attempt: Attempt, replay: Replay, first_with_this_code: int) -> None:
        self.workspace = run.settings.workspace
        self._run = run
        self._attempt = attempt.number
        self._replay = replay
        self._first_with_this_code = first_with_this_code
        self._folder = run.journal.run_folder(run.id)
        self._is_in_process = run.claim.run.target.kind == "python"
        self._lock = threading.RLock()
        self._file_closed = threading.Condition(self._lock)
        self._plain_appends: dict[Write, str] = {}  # each with the branch that opened it
        self._plain_opens: dict[Write, str | None] = {}  # likewise, with None for several branches
        self._is_closed = False
        self._parts: _Parts | None = None
        self.known = KnownFiles()
        self._earlier: set[str] = set()  # the paths that may have writes ahead
        self._by_what: dict[str, set[str]] = defaultdict(set)
        self._of_tools: dict[str, Owner] = {}  # the paths that a built-in tool is writing
        self._written: set[str] = set()  # the paths that a built-in tool has been asked to write
        self.dropped: dict[str, int] = {}  # see `Leftovers.dropped`
        self.waiting: dict[str, dict[str, Any]] = {}
        if (store_for(self._folder, self.workspace) / "changes.db").exists():
            with contextlib.suppress(Stop), self._guarded():
                self._begin_after_earlier_attempts()

    @cached_property
    def roots(self) -> list[str]:
        """The names of what may be written, with "" for the workspace."""
        settings = self._run.settings
        granted = settings.grants.values("write")
        holds_workspace = any(os.path.commonpath([path, self.workspace]) == path for path in granted)
        names = [tree.name_in(self.workspace, path) for path in granted]
        if settings.no_sandbox or holds_workspace or "write" in settings.grants:
            return ["", *(name for name in names if name.startswith("/"))]
        return names

    def name_of(self, real_path: str) -> str | None:
        """None if changes to the path are not tracked."""
        name = tree.name_in(self.workspace, real_path)
        parts = name.removeprefix("/").split("/")
        if "\0" in name or name.endswith(TEMPORARY_SUFFIX) or not {"", ".", ".."}.isdisjoint(parts):
            return None
        lineage = tree.lineage(name) if name.startswith("/") else ["", *tree.lineage(name)]
        return None if set(self.roots).isdisjoint(lineage) else name

    @cached_property
    def end_mark(self) -> str:
        store = store_for(self._folder, self.workspace)
        with contextlib.suppress(OSError):
            store.mkdir(0o700, parents=True, exist_ok=True)  # keepers lock it
        return str(store / END_MARK)

    @cached_property
    def is_reported(self) -> bool:
        """Whether the sandbox tells of every change that a command or the worker makes."""
        return sandbox.reports_changes(self._run.settings)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                with explained(self._folder):
                    yield
                    if self._parts:
                        self._parts.tracker.store.commit()
            except JournalError as error:
                self._run.latch.halt(JournalUnavailable(str(error)))

    def _opened(self) -> _Parts:
        if self._is_closed:
            raise Stop("The run has ended")
        if self._parts is None:
            stored = self._run.claim.run
            tracker = Tracker(self._folder, self.workspace, stored.version, self._attempt, stored.replay.reruns)
            answers = stored.replay.settled_files
            rewinder = Rewinder(tracker, is_forced=lambda path: Conflicts.answer(answers, path) == "overwrite")
            conflicts = Conflicts(self._run, tracker, rewinder, self.known, self.waiting)
            self._parts = _Parts(tracker, rewinder, conflicts)
        return self._parts

    def _begin_after_earlier_attempts(self) -> None:
        """Plain Python runs again in every attempt, so its writes are taken back at once."""
        parts = self._opened()
        for write in parts.tracker.log:
            if write.state in ("applied", "aside"):
                self._earlier.add(write.path)
                self._by_what[write.what].add(write.path)
        if not self._is_in_process:
            self._take_back(self._by_what[""], Owner())

    def _ahead_of(self, owner: Owner) -> IsAhead:
        """A `Runtime` block need not replay all that came before, so there only the call's own writes are ahead."""

        def is_ahead(write: Write) -> bool:
            record = self._replay.records.get(write.call)
            if write.state == "fixed" or write.attempt == self._attempt or (record and record.taken):
                return False
            if self._is_in_process:
                return write.what == owner.what or bool(record and record.discarded)
            if record and record.usable and record.used_in >= self._replay.changed:  # its own branch will take it
                return record.branch.startswith(owner.branch) or owner.branch.startswith(record.branch)
            return True

        return is_ahead

    def _take_back(self, paths: Iterable[str], owner: Owner) -> None:
        if self._parts and self._earlier:
            self._parts.rewinder.take_back(self._earlier.intersection(paths), self._ahead_of(owner))
            self._parts.conflicts.refuse_stuck_moves()

    def _take_back_all(self, owner: Owner) -> None:
        if self._parts:
            is_ahead = self._ahead_of(Owner())
            log = self._parts.tracker.log
            self._take_back(self._earlier, owner)
            if not self._is_in_process:
                self._earlier = {path for path in self._earlier if any(map(is_ahead, log.of(path)))}

    def before_look(self, path: str, owner: Owner, *, inside_too: bool) -> None:
        """A folder that is itself ahead goes with all that it holds."""
        if not self._earlier:
            return
        with self._guarded():
            ahead = self._opened().rewinder.ahead(path, self._ahead_of(owner))
            paths = tree.lineage(path)
            if inside_too or any(write.new.is_folder or write.old.is_folder for write in ahead):
                start = f"{path}/" if path else ""
                paths += [other for other in self._earlier if other.startswith(start)]
            self._take_back(paths if ahead or inside_too else [], owner)

    def before_read(self, file: FileUse, owner: Owner, *, only_names: bool) -> None:
        if not self._earlier:
            return
        with self._guarded():
            found = self._covered_by(file)
            self._take_back([part for path in found for part in tree.lineage(path)], owner)
            if not only_names:
                self.note_seen(found, owner)

    def _covered_by(self, file: FileUse) -> list[str]:
        return [path for path in self._earlier if matches(file.path, path)] if file.is_glob else [file.path]

    def note_seen(self, paths: Iterable[str], owner: Owner, attempt: int | None = None) -> None:
        """A call of that attempt, or of this one, has read these files. They may still have held an earlier write."""
        with self._lock:
            for path in self._earlier.intersection(paths):
                ahead = self._opened().rewinder.ahead(path, self._ahead_of(owner))
                if ahead and ahead[0].attempt < (attempt or self._attempt):
                    self._opened().conflicts.read_too_late.add(path)

    def before_call(self, owner: Owner, *, may_see_all: bool) -> None:
        """For a command, or a tool that is not a built-in one."""
        if not self._earlier:
            return
        with self._guarded():
            if may_see_all:
                self._take_back_all(owner)
            else:
                self._take_back(self._by_what.get(owner.what, ()), owner)
            if self._parts:
                paths = self._earlier if may_see_all else self._by_what.get(owner.what, ())
                self._parts.conflicts.refuse_unsure(paths, self._ahead_of(owner))
                self._parts.conflicts.may_be_read |= may_see_all

    def scan_around(self, owner: Owner) -> None:
        """For a call whose changes nothing reports."""
        with self._guarded():
            self._opened().tracker.scan_around(owner, self.roots)

    def owner_of(self, path: str, apart_from: Container[Owner]) -> Owner | None:
        """Who has the path open."""
        with self._lock:
            owner = self._parts.tracker.owner_of(path) if self._parts else None
            return None if owner in apart_from else owner

    def before_change(self, path: str, owner: Owner, holder: Hashable, read_at: int, branch: str = "") -> None:
        """`read_at` is the file's time when the owner last read it. Calls take turns, so each change has one owner."""
        with self._guarded():
            if path in self._of_tools:
                return
            self._wait_for_turn(path, owner)
            parts = self._opened()
            parts.conflicts.refuse_stuck_moves()
            if parts.tracker.owner_of(path) != owner:
                self.before_look(path, owner, inside_too=False)
                write, status = parts.tracker.before(path, owner, holder)
                parts.conflicts.before_blind_write(write, status, read_at, self._ahead_of(owner))
                if owner.call == PLAIN and read_at == KEEPS_CONTENT:
                    self._plain_appends[write] = branch
            write, _ = parts.tracker.before(path, owner, holder)
            if owner.call == PLAIN and isinstance(holder, int | Owner):
                self._plain_opens = {each: at for each, at in self._plain_opens.items() if each.state == "open"}
                self._plain_opens[write] = branch if self._plain_opens.get(write, branch) == branch else None

    def _wait_for_turn(self, path: str, owner: Owner) -> None:
        """One who keeps a file open for long has to share it."""
        while self._parts and self.owner_of(path, [owner]):
            write = self._parts.tracker.open_write(path)
            left = _TURN_SECONDS - (time.time_ns() - write.at) / 1e9
            if left <= 0 or write.unsure:
                return
            self._file_closed.wait(min(left, _TURN_SECONDS))

    @property
    def has_plain_opens(self) -> bool:
        return bool(self._plain_opens)

    @contextlib.contextmanager
    def while_waiting(self, branch: str) -> Iterator[None]:
        """The branch waits for a model, so a change to a file that it holds open is someone else's."""
        with self._lock:
            held = [write for write, at in self._plain_opens.items() if at == branch and write.state == "open"]
            stamps = {write: stamp(tree.status_of(self.workspace, write.path)) for write in held}
        try:
            yield
        finally:
            with self._lock:
                for write, before in stamps.items():
                    is_still_held = self._parts and write.state == "open" and self._plain_opens.get(write) == branch
                    if self._parts and is_still_held and stamp(tree.status_of(self.workspace, write.path)) != before:
                        self._parts.tracker.note_shared(write.path)

    def share_plain_appends(self, branch: str) -> None:
        """A tool that is about to run in the branch may write through a file that plain Python has open there."""
        with self._lock:
            self._plain_appends = {write: at for write, at in self._plain_appends.items() if write.state == "open"}
            for write, opened_in in self._plain_appends.items():
                write.unsure |= branch.startswith(opened_in)

    def after_change(
        self, paths: list[tuple[str, bool]], holders: tuple[Hashable, ...], *, with_threads: bool = False
    ) -> None:
        """The sandbox knows better than a thread's own report, so it may close a file `with_threads` that named it."""
        with self._guarded():
            if self._parts:
                for path, is_ours in paths:
                    self._parts.tracker.after(path, holders, is_ours=is_ours, with_threads=with_threads)
                self._file_closed.notify_all()

    def after_call(self, owner: Owner, *, has_failed: bool = False) -> None:
        with self._guarded():
            if self._parts:
                for path in [path for path, tool in self._of_tools.items() if tool == owner]:
                    del self._of_tools[path]
                    if not has_failed:
                        self.known.forget(path)
                self._parts.tracker.finish(owner, has_failed=has_failed)
                self._parts.conflicts.after_blind_writes(owner.call)
                self._file_closed.notify_all()

    def before_file_write(self, path: str, owner: Owner, *, builds_on_it: bool, is_table: bool) -> FileState:
        """A tool that replaces the whole file needs nothing taken back, so that file is never gone for a moment."""
        with self._guarded():
            parts = self._opened()
            self._written.add(path)
            if parts.conflicts.is_step_to_skip(path, owner):
                return FileState("", is_made=True)
            if builds_on_it:
                self.before_look(path, owner, inside_too=False)
            return parts.conflicts.state_of(path, self._ahead_of(owner), is_table=is_table)

    def plan_write(self, path: str, owner: Owner, plan: WritePlan) -> bool | None:
        """Whether the built-in tool is to write. None if a person has to say."""
        with self._guarded():
            parts = self._opened()
            ahead = parts.rewinder.ahead(path, self._ahead_of(owner))
            writes = parts.conflicts.decide(path, owner, plan, ahead)
            if writes is None:
                return None
            for folder in filter(self._is_missing, tree.lineage(path)[:-1] if writes else ()):
                self._of_tools[folder] = owner
                parts.tracker.before(folder, owner, owner)
            self._of_tools[path] = owner
            write, _ = parts.tracker.before(path, owner, owner)
            parts.conflicts.declare(write, plan, ahead, writes=writes)
            return writes

    def _is_missing(self, path: str) -> bool:
        return tree.status_of(self.workspace, path) is None

    def _writes_of(self, record: Record) -> list[Write]:
        calls = self._parts.tracker.log.by_call if self._parts else {}
        return sorted((write for each in record.family() for write in calls.get(each.id, ())), key=lambda it: it.at)

    def can_replay(self, record: Record) -> bool:
        """Whether the record's writes that were taken back can be made again."""
        if not self._parts or record.effect in (None, "once"):
            return True
        with self._guarded():
            was_skipped = record.effect == "write" and not self._writes_of(record)
            if record.path and was_skipped and self._parts.conflicts.earlier_steps(record.path):
                return False
            writes = [write for write in self._writes_of(record) if self._parts.conflicts.is_to_be_made(write)]
            return self._parts.rewinder.plans_to_redo(writes) is not None

    def replay(self, record: Record) -> None:
        if not self._parts or not record.effect:
            return
        with self._guarded():
            writes = self._writes_of(record)
            if record.reads and record.row.trait != "listing" and self._earlier:
                self.note_seen(self._covered_by(record.reads), Owner(branch=record.branch), record.row.attempt)
            if writes:
                self._parts.rewinder.redo(list(filter(self._parts.conflicts.is_to_be_made, writes)))
                self._parts.conflicts.replay_held(writes, self._ahead_of(Owner(branch=record.branch)))
                self._parts.rewinder.make_deleted_again(writes)

    def new_plain_writes(self) -> list[str]:
        """The files that plain Python has left otherwise than it did in any earlier attempt."""
        with self._guarded():
            if not self._parts:
                return []
            tracker = self._parts.tracker
            tracker.log_so_far(Owner())
            plain = [write for write in tracker.log.by_call.get(PLAIN, ()) if write.state != "open"]
            earlier = {(write.path, write.new) for write in plain if write.attempt != self._attempt}
            return [it.path for it in plain if it.attempt == self._attempt and (it.path, it.new) not in earlier]

    def is_as_left(self, path: str, *, read_at: float | None = None, sha256: str | None = None) -> bool:
        """See `is_left_by_run`."""
        with self._guarded():
            if not self._parts:
                return False
            store = self._parts.tracker.store
            is_open = self._parts.tracker.owner_of(path) is not None
            return is_open or is_left_by_run(store, self.workspace, path, read_at=read_at, sha256=sha256)

    def has_written(self, path: str) -> bool:
        with self._lock:
            return bool(self._parts and self._parts.tracker.log.of(path))

    def read_holds(self, path: str, sha256: str, record: Record) -> bool:
        """Whether a file, which no longer has this hash, would have it but for what the run wrote after that read."""
        with self._guarded():
            if not self._parts:
                return False
            writes = self._parts.tracker.log.of(path)
            if any(write.call == PLAIN and write.attempt == self._attempt for write in writes):
                return False
            if any(
                write.call > record.id and write.state != "fixed" and write.old.content == sha256 for write in writes
            ):
                return True
            return self.is_as_left(path, read_at=record.row.started_at, sha256=sha256)

    def is_written_after(self, path: str, record: Record) -> bool:
        """Whether later calls made the file, so that the record never saw what a person has since edited."""
        with self._lock:
            writes = self._parts.tracker.log.of(path) if self._parts else []
            calls = [write.call for write in writes if write.state != "fixed"]
            is_output = any(write.old == ABSENT for write in writes)
            return is_output and bool(calls) and min(calls) > (record.row.ended or record.id)

    def has_writes_of(self, record: Record) -> bool:
        with self._lock:
            return bool(self._writes_of(record))

    def was_taken_back(self, record: Record) -> bool:
        with self._lock:
            writes = self._writes_of(record)
            if record.path in self.dropped:
                return True
            return bool(writes) and not any(write.stands and not write.new.is_folder for write in writes)

    def end(self, *, has_completed: bool, has_corrections: bool) -> bool:
        """Leave the files as the attempt should. Says whether the program has to run once more for that."""
        with contextlib.suppress(Stop), self._guarded():
            if self._parts:
                parts = self._parts
                parts.tracker.finish_all()
                parts.conflicts.after_blind_writes(PLAIN, is_final=has_completed)
                if has_completed:
                    parts.conflicts.judge_skipped_steps()
                if not has_completed or self.waiting:
                    parts.rewinder.roll_forward(lambda _: True)
                    return False
                leftovers = Leftovers(parts.tracker, parts.rewinder, self._replay.records, self._first_with_this_code)
                if has_corrections or not self._is_in_process:
                    leftovers.take_back(self._earlier)
                if has_corrections:
                    leftovers.remove_older_outputs(self._replay.writes_not_taken(), but=self._written)
                leftovers.keep_earlier_programs_files()
                self.dropped = leftovers.dropped()
                parts.tracker.forget_repeated_plain_writes()
                return not self._is_in_process and leftovers.take_back_buried(self._earlier)
        return False

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            parts = self._parts
            self._parts = None
            self._earlier = set()
            try:
                with explained(self._folder):
                    if parts:
                        parts.tracker.close()
                with contextlib.suppress(OSError):
                    self._folder.rmdir()
            except JournalError as error:
                self._run.warn(f"`diff` and `undo` may miss the last changes: {error}")

"""Tells `Files` what each call does: a built-in tool, a command, a tool of the user's, or plain Python."""

import contextlib
import os
from dataclasses import dataclass, replace

from openprogram.changes import tree
from openprogram.changes.writes import FILE_TOOL, Owner
from openprogram.core.protocol import Access, Call, FileState, Outcome, WritePlan
from openprogram.core.wire import digest
from openprogram.errors import Cancelled, JournalError, Stop
from openprogram.host.attempt.conflicts import stop_for
from openprogram.host.attempt.files import Files
from openprogram.host.attempt.open_call import OpenCall
from openprogram.host.replay.branch import Branch
from openprogram.host.state.host_run import HostRun
from openprogram.journal.paths import real_path as unescaped
from openprogram.sandbox.keeper.reports import KEEPS_CONTENT

_LOSES_CONTENT = ("replace", "remove")


class FileUsers:
    """It is also the worker's `sandbox.Watcher`. The sandbox says what changes, and `touch` has said for whom."""

    def __init__(self, run: HostRun, files: Files) -> None:
        self._run = run
        self._files = files
        self._is_in_process = run.claim.run.target.kind == "python"
        self._owners: dict[int, Owner] = {}
        self._commands: set[Owner] = set()
        self._named: dict[str, Owner] = {}
        self._named_in: dict[str, str] = {}  # the branch, which the sandbox's own report does not have
        self._unnamed: list[Owner] = []  # the calls that may write without saying so first, the likeliest last
        self._unwritten: set[int] = set()
        self._has_changed_plainly = False
        self._has_started_programs = False

    @property
    def is_worker_reported(self) -> bool:
        return not self._is_in_process and self._files.is_reported

    def admit(self, call: Call) -> None:
        """After a conflict only the file tools go on, to find the other conflicts. They change nothing for good."""
        waiting = self._files.waiting
        file = call.file
        if not waiting or call.trait == "query":
            return
        if file is None or (call.effect == "read" and (file.is_glob or file.path in waiting)):
            self._run.latch.halt(stop_for(waiting))

    def prepare(self, call: Call, branch: Branch) -> Owner:
        """Call this before a tool that is to run live is stored. Its owner does not have its id yet."""
        self.admit(call)
        what = (FILE_TOOL if call.file else "") + digest([call.name, call.input])
        owner = Owner(-1, what, "fixed" if call.effect == "once" else "applied", branch.name)
        if call.file and call.effect == "read":
            self._files.before_read(call.file, owner, only_names=call.trait == "listing")
        elif call.trait == "command" or (call.trait is None and not call.file):
            self._files.before_call(owner, may_see_all=call.trait == "command")
        return owner

    def begin(self, call: Call, node: OpenCall, prepared: Owner) -> FileState | None:
        owner = self._owners[node.row.id] = replace(prepared, call=node.row.id, is_agent=node.in_agent)
        if call.effect == "read":
            return None
        if not call.file:
            self._unnamed.append(owner)
            self._files.share_plain_appends(owner.branch)
            return None
        builds_on_it = call.trait != "whole_file" or node.in_agent
        return self._files.before_file_write(
            call.file.path, owner, builds_on_it=builds_on_it, is_table=call.file.is_table
        )

    def begin_in_host(self, call: Call, node: OpenCall, prepared: Owner) -> "CommandWatcher | None":
        """For a command, or an MCP tool."""
        owner = self._owners[node.row.id] = replace(prepared, call=node.row.id)
        if call.trait == "command":
            self._files.known.note_command()
        if call.trait == "command" and self._files.is_reported:
            self._commands.add(owner)
            return CommandWatcher(self._files, owner)
        if call.trait == "command" or call.effect != "read":
            self._files.scan_around(owner)
        return None

    def plan_write(self, node: OpenCall, plan: WritePlan) -> bool:
        path = node.path and self._files.name_of(os.path.join(self._files.workspace, node.path))
        if not path:
            return True
        writes = self._files.plan_write(path, self._owners[node.row.id], plan)
        if writes:
            node.row.file_hash = plan.result
        if writes is None:
            self._unwritten.add(node.row.id)
            can_act_unseen = (
                self._is_in_process or self._run.settings.no_sandbox or "sockets" in self._run.settings.grants
            )
            if can_act_unseen or (node.outer and node.outer.in_tool):
                self._run.latch.halt(stop_for(self._files.waiting))
        return bool(writes)

    def end(self, node: OpenCall, outcome: Outcome) -> Outcome:
        """The outcome to record. A write that waits for a person has not been made."""
        owner = self._owners.pop(node.row.id, None)
        if owner is None:
            return outcome
        if node.row.effect == "read" and node.row.path:
            if outcome.file_hash:
                self._files.known.note_read(unescaped(node.row.path), outcome.file_hash)
            return outcome
        if owner in self._unnamed:
            self._unnamed.remove(owner)
        with contextlib.suppress(Stop):  # the call itself is on record, so only the next one is refused
            self._files.after_call(owner, has_failed=bool(outcome.failure or outcome.stopped))
        if self._files.waiting and not node.row.path:
            self._run.latch.set(stop_for(self._files.waiting))
        return Outcome(stopped=True) if node.row.id in self._unwritten else outcome

    def end_attempt(self, has_completed: bool, *, has_corrections: bool) -> bool:
        """Says whether the program has to run once more."""
        must_run_again = self._files.end(has_completed=has_completed, has_corrections=has_corrections)
        if self._files.waiting:
            self._run.latch.set(stop_for(self._files.waiting))
        return must_run_again

    def touch(self, tool: OpenCall | None, branch: Branch, real_path: str, access: Access, thread: int) -> None:
        files = self._files
        owner = self._owners.get(tool.row.id, Owner()) if tool else Owner()
        looker = owner if tool else Owner(branch=branch.name)
        path = "" if real_path == files.workspace else files.name_of(real_path)
        if access == "anything" or (access == "move" and os.path.isdir(real_path) and not self.is_worker_reported):
            self._before_anything(owner, looker)
        elif path is None:
            return
        elif access == "close":
            may_be_in_use = self.is_worker_reported and self._has_started_programs
            files.after_change([(path, True)], (thread,) if may_be_in_use else (thread, self))
        elif access in ("read", "list", "look"):
            files.before_look(path, looker, inside_too=access == "list")
            if access == "read":
                files.known.note_plain_read(path, tree.status_of(files.workspace, path))
                files.note_seen([path], looker)
        elif path and not (access == "make" and os.path.isdir(real_path)):
            self._refuse_if_cancelled()
            files.before_look(path, looker, inside_too=access == "move")
            read_at = files.known.read_at.get(path, 0) if access in _LOSES_CONTENT else KEEPS_CONTENT
            files.before_change(path, owner, owner if self._is_in_process else thread, read_at, branch.name)
            self._named[path] = owner
            self._named_in[path] = branch.name

    def _before_anything(self, owner: Owner, looker: Owner) -> None:
        self._has_started_programs = True
        self._files.known.note_command()
        self._files.before_call(looker, may_see_all=True)
        if owner in self._unnamed:
            self._unnamed.append(self._unnamed.pop(self._unnamed.index(owner)))
        if not self.is_worker_reported:
            self._files.scan_around(owner)

    def _refuse_if_cancelled(self) -> None:
        """No record guards this write, and the run may have moved to another machine."""
        if not self._has_changed_plainly:
            with contextlib.suppress(JournalError):
                if self._run.claim.cancel_requested():
                    self._run.latch.halt(Cancelled("The run was cancelled"))
            self._has_changed_plainly = True

    @property
    def end_mark(self) -> str:
        return self._files.end_mark

    def before(self, paths: list[tuple[str, int]]) -> bool:
        try:
            for real_path, read_at in paths:
                if path := self._files.name_of(real_path):
                    owner = self._files.owner_of(path, apart_from=self._commands) or self._owner_of(path)
                    last_read = read_at or self._files.known.read_at.get(path, 0)
                    self._files.before_change(path, owner, self, last_read, self._named_in.get(path, ""))
        except Stop:
            return False
        return True

    def after(self, paths: list[tuple[str, bool]]) -> None:
        _report_finished(self._files, paths, self, with_threads=True)

    def _owner_of(self, path: str) -> Owner:
        for name in reversed(tree.lineage(path)):
            owner = self._named.get(name)
            if owner and (owner.call in self._owners or (name == path and owner == Owner())):
                return owner
        return next(reversed(self._unnamed), Owner())


@dataclass(frozen=True)
class CommandWatcher:
    """One command's `sandbox.Watcher`."""

    files: Files
    owner: Owner

    @property
    def end_mark(self) -> str:
        return self.files.end_mark

    def before(self, paths: list[tuple[str, int]]) -> bool:
        try:
            for real_path, read_at in paths:
                if path := self.files.name_of(real_path):
                    self.files.before_change(path, self.owner, self.owner, read_at)
        except Stop:
            return False
        return True

    def after(self, paths: list[tuple[str, bool]]) -> None:
        _report_finished(self.files, paths, self.owner)


def _report_finished(
    files: Files, paths: list[tuple[str, bool]], holder: object, *, with_threads: bool = False
) -> None:
    with contextlib.suppress(Stop):
        files.after_change(
            [(tree.name_in(files.workspace, path), is_ours) for path, is_ours in paths],
            (holder,),
            with_threads=with_threads,
        )

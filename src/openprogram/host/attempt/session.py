"""The `Host` for one attempt, or for the planning before it."""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from openprogram import sandbox
from openprogram.agentic_programming.context.scope import active
from openprogram.core.advice import advice_of
from openprogram.core.failures import capture
from openprogram.core.notices import Notice
from openprogram.core.protocol import (
    Access,
    Call,
    Failure,
    ModelInfo,
    ModelRequest,
    Outcome,
    ParseJob,
    Place,
    Role,
    RunInfo,
    Ticket,
    ToolSpec,
    WritePlan,
)
from openprogram.core.text import listed
from openprogram.core.values import encode
from openprogram.errors import InputNeeded, JournalError, JournalUnavailable, Stop, TimedOut
from openprogram.host.attempt.correction_check import CorrectionCheck, check_corrections
from openprogram.host.attempt.holding import Holding
from openprogram.host.attempt.keyed import Keyed
from openprogram.host.attempt.matching import Matcher
from openprogram.host.attempt.model_calls import ModelCalls
from openprogram.host.attempt.open_call import OpenCall
from openprogram.host.attempt.orphans import new_orphans
from openprogram.host.attempt.recorder import Recorder
from openprogram.host.attempt.watching import watch
from openprogram.host.edits.comparing import ItemSummary
from openprogram.host.edits.pending import pending
from openprogram.host.edits.rewind import discardable
from openprogram.host.edits.versions import Versions, orphans_among
from openprogram.host.state.advice import doubtful_verdicts
from openprogram.host.state.host_run import HostRun
from openprogram.host.state.run_secrets import remember_variables
from openprogram.host.tools.host_tools import HostTools, PreparedCall, Unanswered
from openprogram.journal import Attempt, ErrorInfo, StoredCall, history
from openprogram.journal.rows import DISCARDED
from openprogram.tools.workspace import PIPED

if TYPE_CHECKING:
    from openprogram.changes.writes import Owner
    from openprogram.host.attempt.file_users import FileUsers
    from openprogram.host.attempt.watched_reads import WatchedReads


class Session:
    """Stores `attempt` when made, and serves its calls until `finish`."""

    def __init__(self, run: HostRun, attempt: Attempt) -> None:
        self.run = run
        self._attempt = attempt
        self._tools = HostTools(run)
        stored = run.claim.run
        stored.status = "running"
        stored.result = None
        stored.error = None
        stored.pending = []
        stored.missing = []
        run.notices.start_attempt()
        stored.replay.corrections = None
        attempt.version = None if stored.follow_up else stored.version
        attempt.started = attempt.started or time.time()
        self._matcher = Matcher(run, attempt)
        run.claim.save(attempt=attempt)
        self._recorder = Recorder(run, attempt, self._matcher)
        self.batches = self._recorder.batches
        self._models = ModelCalls(run, self._recorder)
        remember_variables(run.journal, stored)
        self._keyed = Keyed(run, self._recorder, self._matcher.replay.records)
        self._holding = Holding(run, self._recorder, self._matcher)
        self.file_users: FileUsers | None = None
        if self._matcher.files:
            from openprogram.host.attempt import file_users

            self.file_users = file_users.FileUsers(run, self._matcher.files)
        self._watched: WatchedReads | None = None
        if run.inputs_seen:
            from openprogram.host.attempt import watched_reads

            self._watched = watched_reads.WatchedReads(run, run.inputs_seen, self._matcher.files)
        self._has_doubts = False
        self._to_close = contextlib.ExitStack()
        self._piped = self._copy_piped_input() if stored.target.piped else ""
        self._to_close.callback(watch(run.claim.database, self._tick))

    def _copy_piped_input(self) -> str:
        path = os.path.join(self._to_close.enter_context(sandbox.scratch_folder(self.run.settings)), "stdin")
        with open(path, "wb") as file:
            file.write(self.run.journal.piped(self.run.id))
        return os.path.realpath(path)

    def run_info(self) -> RunInfo:
        settings = self.run.settings
        return RunInfo(
            settings.workspace,
            settings.grants,
            settings.strict,
            piped=self._piped,
            second_judge=settings.second_judge or "",
            corrected_calls=tuple(self._matcher.corrections.identities),
            corrected_items=self._matcher.corrections.by_item(),
            shares_process=self.run.shares_process,
            counts_globals=not self.run.claim.run.replay.ignores_globals,
            counts_branches=self._matcher.repeats.is_needed,
            tracks_files=bool(self.file_users or self._watched),
        )

    def model_info(self, model: str | None, role: Role) -> ModelInfo:
        return self._models.provider(model, role).info

    def remote_tools(self) -> tuple[ToolSpec, ...]:
        mcp = self._tools.mcp
        return self.run.latch.wait_for(mcp.specs) if mcp else ()

    def parse(self, job: ParseJob) -> str | None:
        from openprogram.host.tools.parsing import parse_once

        return parse_once(self.run, job)

    def add_branches(self, number: int) -> None:
        self._holding.add_branches(number)

    def may_wait(self, call: Call) -> bool:
        """Whether `begin` may block until other branches have gone on."""
        return self._holding.may_wait(call) or bool(call.once and call.once.key) or bool(self._watched and call.file)

    def begin(self, call: Call) -> Ticket:
        return self._once_for_its_key(call, self._begin_tool) if call.key else self._begin_group(call)

    def _once_for_its_key(self, call: Call, make: Callable[[Call], Ticket]) -> Ticket:
        if call.once and self.run.claim.run.replay.repeats_run:
            self._recorder.stop_at(call.place)
            self._holding.hold_for_earlier_run(call)
        if not (call.once and call.once.key):
            return make(call)
        if earlier := self._keyed.earlier(call):
            return earlier
        ticket = None
        try:
            ticket = make(call)
            return ticket
        finally:
            self._keyed.note(call, ticket.id if ticket else None)

    def _begin_group(self, call: Call) -> Ticket:
        recorder = self._recorder
        if not isinstance(self.run.latch.stop, InputNeeded):
            recorder.admit(call.place)
        node = recorder.open(call)
        if not call.identity:
            return Ticket(node.row.id, self.batches.begin(call, node))
        with recorder.lock:
            item_name = node.item.name if node.item else None
            item_branch = node.item.row.branch if node.item else ""
            correction = self._matcher.corrections.take(call.identity, node.branch.name, item_name, item_branch)
        node.corrected = correction is not None
        return Ticket(node.row.id, correction)

    def _begin_tool(self, call: Call) -> Ticket:
        recorder = self._recorder
        file = call.file
        if file and file.path == PIPED:
            file.is_glob = False
        if self._watched:
            self._watched.before_call(call)
        path = file.path if file and not file.is_glob else None
        if file and path and call.effect == "read":
            file.now = self._matcher.inputs.hash_of(path)
        if ticket := self._answer_from_record(call):
            return ticket
        recorder.admit(call.place, live=True)
        if file and file.is_glob and call.effect == "read" and self._is_in_agent(call.place):
            self._matcher.inputs.unknown.note()
        if not self.file_users:
            return Ticket(recorder.open(call).row.id)
        owner = self._prepare_files(self.file_users, call)
        node = recorder.open(call)
        try:
            state = self.file_users.begin(call, node, owner)
        except Stop:
            recorder.close(node.row.id, Outcome(stopped=True))
            raise
        if file and state and not state.is_edited:
            state.is_own |= self._matcher.replay.is_as_left(file)
        return Ticket(node.row.id, file=state)

    def _is_in_agent(self, place: Place) -> bool:
        with self._recorder.lock:
            outer, _ = self._recorder.locate(place)
        return bool(outer and outer.in_agent)

    def _prepare_files(self, users: "FileUsers", call: Call) -> "Owner":
        with self._recorder.lock:
            _, branch = self._recorder.locate(call.place)
        try:
            return users.prepare(call, branch)
        except Stop:
            self._recorder.stop_at(call.place)
            raise

    def plan_write(self, call_id: int, plan: WritePlan) -> bool:
        node = self._recorder.node(call_id)
        if node is None:
            raise Stop("The run has ended")
        try:
            return self.file_users is None or self.file_users.plan_write(node, plan)
        except Stop:
            self._recorder.stop_at(Place(call_id))
            raise

    def touch(self, place: Place, path: str, access: Access, thread: int) -> None:
        if self._watched:
            self._watched.before_touch(path, access)
        with self._recorder.lock:
            _, branch = self._recorder.locate(place)
            tool = self._recorder.tool_around(place)
        if self.file_users:
            self.file_users.touch(tool, branch, path, access, thread)
        if tool and tool.row.effect == "read":
            self._matcher.inputs.note_plain_read(tool, path, access)

    def _answer_from_record(self, call: Call) -> Ticket | None:
        """None if the tool is to run. Raises InputNeeded if it may repeat an earlier write."""
        ticket = self._recorder.replay(call)
        if ticket is None and self._holding.may_wait(call):
            return self._holding.check(call)
        return ticket

    def end(self, call_id: int, outcome: Outcome) -> None:
        if self.file_users and (node := self._recorder.node(call_id)):
            outcome = self.file_users.end(node, outcome)
        if node := self._recorder.close(call_id, outcome):
            self._has_doubts |= outcome.doubtful
            if node.stopped and not outcome.stopped:
                self.run.latch.check()
            self.batches.end(node)

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        files = self._matcher.files
        if not (files and files.has_plain_opens):
            return self._models.ask(place, request)
        with self._recorder.lock:
            _, branch = self._recorder.locate(place)
        with files.while_waiting(branch.name):
            return self._models.ask(place, request)

    def recorded_reply(self, place: Place, request: ModelRequest) -> Ticket | None:
        """What `ask` would give, if that needs no live request."""
        return None if self._matcher.is_empty else self._models.recorded(place, request)

    def perform(self, place: Place, name: str, arguments: dict[str, Any]) -> Ticket:
        prepared = self._tools.prepare(name, arguments)
        call = prepared.call(name, place, arguments)
        if self._watched:
            self._watched.before_call(call)
        ticket = self._once_for_its_key(call, lambda _: self._answer_from_record(call) or self._perform(call, prepared))
        self._tools.observe(call, ticket)
        return ticket

    def _perform(self, call: Call, prepared: PreparedCall) -> Ticket:
        recorder = self._recorder
        latch = self.run.latch
        is_question = call.trait == "question"
        joins_other_questions = is_question and isinstance(latch.stop, InputNeeded)
        if not joins_other_questions or self._matcher.replay.uncertain:
            recorder.admit(call.place, live=True)
        users = self.file_users
        owner = self._prepare_files(users, call) if users else None
        if call.trait == "command":
            self._matcher.inputs.unknown.note()
        node = recorder.open(call, store=True)
        with recorder.lock:
            earlier = self._matcher.waiting(call, node.branch) if is_question else None
        outcome = Outcome(stopped=True)
        try:
            try:
                watcher = users.begin_in_host(call, node, owner) if users and owner and prepared.changes_files else None
                ended = Outcome(encode(latch.wait_for(partial(prepared.work, watcher) if watcher else prepared.work)))
            except Unanswered:
                recorder.leave_to_a_person(node, "asked", earlier)
                latch.halt(InputNeeded("The workflow has a question"))
            except Exception as error:
                ended = Outcome(failure=capture(error))
            if latch.aborted.is_set():  # an aborted command also returns, but with half its work
                latch.check()
            outcome = ended
            if call.trait == "http" and call.once:
                self._note_send(call, node, outcome)
            if earlier:
                self._matcher.replace(earlier)
        except Stop:
            recorder.stop_at(call.place)
            raise
        finally:
            if users and not latch.aborted.is_set():
                users.end(node, outcome)
            if prepared.changes_files:
                self._models.masker.look_again()
            recorder.close(node.row.id, outcome)
        return Ticket(node.row.id, outcome)

    def _note_send(self, call: Call, node: OpenCall, outcome: Outcome) -> None:
        """A send that the server refused with 429 was not made, so it keeps no record, and nor do the tools around it.

        A `once` tool among those may have done more, so it is left uncertain.
        """
        address = call.input["url"].partition("?")[0]
        text = f"{call.input['method']} {address} was not made: the server refused it with 429, too many requests"
        notice = Notice(text, address, cause=call.key, missing="send")
        if not (isinstance(outcome.value, dict) and outcome.value.pop("was_refused", False)):
            if not outcome.failure:
                self.run.warn(replace(notice, is_withdrawn=True))
            return
        self.run.warn(notice)
        node.row.discarded = DISCARDED
        outer = node.outer
        while outer:
            if outer.row.effect == "once":
                outer.stopped = True
            elif outer.row.effect:
                outer.row.discarded = DISCARDED
            outer = outer.outer

    def warn(self, message: str | Notice) -> None:
        scope = active.get()
        self.warn_inside(message, scope.parent if scope else None)

    def warn_inside(self, message: str | Notice, call_id: int | None) -> None:
        self._recorder.warn(message, call_id)

    def is_working(self) -> bool:
        return self._recorder.is_working()

    def has_unfinished_siblings(self) -> bool:
        return self._holding.has_unfinished_siblings()

    def refuse_more(self) -> None:
        """Start no further call. Those under way still finish, and are recorded."""
        self._recorder.closed = True

    def _tick(self) -> None:
        timeout = self.run.settings.timeout
        if timeout and time.time() - self._attempt.started > timeout:
            self.run.latch.set(TimedOut(f"The workflow has run for its {timeout:g} seconds (--timeout)"))
        with contextlib.suppress(Stop, JournalError):  # the next record meets the same trouble, and reports it
            if self.run.claim.cancel_requested() and not self._recorder.closed:
                self.run.latch.cancel()
            self._recorder.flush_settled()

    def close(self) -> list[StoredCall]:
        """Stop serving. Returns the calls that are still to be stored."""
        calls = self._stop_serving()
        if self._matcher.files:
            self._matcher.files.close()
        return calls

    def _stop_serving(self) -> list[StoredCall]:
        self._to_close.close()
        calls = self._recorder.finish()
        self._tools.close()
        return calls

    def finish(self, result: Any = None, failure: Failure | None = None, waiting: dict[str, Any] | None = None) -> None:
        """End the attempt, and store how the run stands. A latched `Stop` outranks whatever the workflow did.

        `waiting` is a pending entry that belongs to no call, such as a missing permission.
        """
        stored = self.run.claim.run
        calls = self._stop_serving()
        try:
            must_run_again = self._end_files(failure)
            self._set_status(result, failure)
            if must_run_again:
                stored.status = "running"
            self._store_ending(calls, failure, waiting)
            if self._watched:
                self._watched.end()
        except (JournalError, JournalUnavailable) as error:
            self.run.latch.set(JournalUnavailable(str(error)))
            stored.status = "failed"
            stored.result = None
            stored.error = ErrorInfo("JournalUnavailable", str(error))
        finally:
            if self._matcher.files:
                self._matcher.files.close()

    def _end_files(self, failure: Failure | None) -> bool:
        """Says whether the program has to run once more."""
        if not self.file_users:
            return False
        has_completed = not (failure or self.run.latch.stop)
        has_buried = self.file_users.end_attempt(
            has_completed, has_corrections=bool(self._matcher.corrections.in_force)
        )
        has_seen_dropped = self._matcher.replace_witnesses()
        return has_buried or (has_seen_dropped and self.run.claim.run.target.kind != "python")

    def _set_status(self, result: Any, failure: Failure | None) -> None:
        stored = self.run.claim.run
        if stop := self.run.latch.stop:
            stored.status = stop.status  # type: ignore[assignment]
            stored.error = ErrorInfo(type(stop).__name__, str(stop), advice=advice_of(stop))
        elif failure:
            stored.status = "running" if self._attempt.revise else "failed"
            stored.error = ErrorInfo(failure.type, failure.message, failure.traceback, failure.advice)
        else:
            stored.status = "completed"
            stored.result = result
        self._attempt.ended = time.time()
        self._attempt.error = stored.error

    def _store_ending(self, calls: list[StoredCall], failure: Failure | None, waiting: dict[str, Any] | None) -> None:
        run = self.run
        stored = run.claim.run
        ran_to_its_end = stored.status == "completed" and bool(self._attempt.fingerprint)
        for warning in self._matcher.finish():
            run.warn(warning)
        versions = Versions(run.journal, stored)
        items = self._recorder.items.summary(self._matcher.inputs.hash_of)
        statements = []
        check = CorrectionCheck()
        if ran_to_its_end:
            self._warn_of_leftovers(calls)
            statements.append(history.settling(run.claim, self._matcher.not_repeated()))
            statements.append(history.forgetting_settlements(run.claim))
            check = self._check_corrections(versions, items)
        are_doubts_gone = self._holding.are_doubts_gone()
        if stored.status != "completed":
            stored.pending = pending(run.journal, stored, self._attempt.number, self._holding.entries())
            stored.pending += [*self._matcher.pending(), *self._holding.earlier_run_entries]
            if waiting:
                stored.pending.append(waiting)
        stored.pending += self.batches.finish(ran_to_its_end)
        discard = []
        if failure and not run.latch.stop:
            discard = [*discardable(run.journal, run.id, failure.blame), *self._tools.worth_retrying()]
        answered = self._settle_needless_holds() if are_doubts_gone else []
        if check.pending:
            self._pause_for(check.pending)
        if ran_to_its_end and stored.target.kind != "question":
            stored.missing = run.notices.missing()
        if stored.missing and stored.status == "completed":
            stored.status = "incomplete"
        if not stored.follow_up:
            outer_sources = self._recorder.items.outer_sources()
            versions.end_attempt(self._attempt, items, outer_sources, has_written=bool(self._matcher.live_writes))
        elif stored.status != "running":
            versions.end_follow_up(self._attempt)
        statements += versions.statements()
        run.claim.save(
            attempt=self._attempt,
            corrections=check.dated,
            calls=calls,
            discard=discard,
            replaced=self._matcher.replaced,
            answered=answered,
            also=statements,
        )

    def _check_corrections(self, versions: Versions, items: dict[str, ItemSummary]) -> CorrectionCheck:
        corrections = self._matcher.corrections
        if not corrections.in_force:
            return CorrectionCheck()
        replay = self.run.claim.run.replay
        orphans = new_orphans(versions, self._attempt.code, corrections.in_force, items).union(replay.orphans)
        check = check_corrections(corrections, self._recorder.items, items, orphans)
        if check.waiting:
            self.run.warn(f"The corrections of these items wait for them to come back: {listed(check.waiting)}")
        replay.orphans = orphans_among(check.pending)
        if any(correction.item is not None for correction in corrections.in_force):
            replay.corrections = check.counts
        return check

    def _pause_for(self, corrections: list[dict[str, Any]]) -> None:
        """The result is kept, but it lacks something of the person's, so the run is not complete."""
        stored = self.run.claim.run
        more = f". So do {len(corrections) - 1:,} more" if len(corrections) > 1 else ""
        stop = InputNeeded(corrections[0]["message"] + more)
        self.run.latch.set(stop)
        stored.status = "paused"
        stored.error = ErrorInfo("InputNeeded", str(stop))
        stored.pending += corrections

    def _warn_of_leftovers(self, unsaved: list[StoredCall]) -> None:
        run = self.run
        for notice in self._matcher.leftovers():
            run.warn(notice)
        if self._has_doubts:
            run.claim.save_calls(unsaved)
            for warning in doubtful_verdicts(run.journal, run.claim.run):
                run.warn(warning)

    def _settle_needless_holds(self) -> list[tuple[dict[str, Any], str]]:
        """If the run stopped only for doubts that are now gone, nobody is asked: it stays running, for another attempt.

        A Runtime's block cannot be run again from here, so that is left paused.
        """
        stored = self.run.claim.run
        is_only_held = isinstance(self.run.latch.stop, InputNeeded) and all("like" in entry for entry in stored.pending)
        if not is_only_held or stored.target.kind == "python":
            return []
        answered = [
            ({"id": entry["id"], "kind": entry["kind"], "like": entry["like"]}, "retry") for entry in stored.pending
        ]
        stored.pending = []
        stored.status = "running"
        self.run.latch.stop = None
        return answered

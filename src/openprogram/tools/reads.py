"""Remembers what a run has read, so that a rewrite from an old read does not erase someone else's change."""

from collections import ChainMap
from collections.abc import Callable, Iterable
from contextvars import ContextVar, Token
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, ref

from openprogram.agentic_programming.context.scope import current
from openprogram.agentic_programming.recording.records import other_writes
from openprogram.core.failures import blame
from openprogram.core.protocol import FileState, Host
from openprogram.errors import ToolError

if TYPE_CHECKING:
    from openprogram.tables.table import Options, Table

_WHOLE = (-1, -1)


@dataclass(frozen=True)
class Read:
    """`is_current` takes the file's SHA-256, and tells whether the file is still as the reader knows it."""

    record: int
    is_current: Callable[[str], bool]
    encoding: str | None = None
    text_hash: int | None = None
    table: "Table | None" = None
    options: "Options | None" = None
    other_writes: int = 0
    changed_by_branch: bool = False


@dataclass
class _RunReads:
    latest: dict[str, Read] = field(default_factory=dict)
    by_agents: dict[tuple[int | None, str], Read] = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)  # the SHA-256 that a file tool last gave each file
    reached: dict[tuple[int | None, str], tuple[int, int]] = field(default_factory=dict)  # an agent's offset and line


@dataclass
class _BranchReads:
    run: ref[_RunReads]
    reads: ChainMap[str, Read]
    token: "Token[_BranchReads] | None" = None


_runs: WeakKeyDictionary[Host, _RunReads] = WeakKeyDictionary()
_branches: ContextVar[_BranchReads] = ContextVar("reads")


def note_read(name: str, read: Read, *, by_agent: bool = False, is_start: bool = True) -> None:
    """An agent that reads on in a file still knows its earlier parts only as they were."""
    scope = current()
    run = _run()
    read = replace(read, other_writes=other_writes.get(scope.host, 0))
    run.latest[name] = read
    if not by_agent:
        _branch()[name] = read
    elif is_start or (scope.parent, name) not in run.by_agents:
        run.by_agents[scope.parent, name] = read


def note_page(name: str, start: tuple[int, int], end: tuple[int, int] | None) -> None:
    """An agent has seen the file from one offset or line to another, or with None to its end."""
    key = (current().parent, name)
    reached = _run().reached.setdefault(key, (0, 1))
    offset, line = start
    carries_on = offset <= reached[0] if offset else line <= reached[1]
    if carries_on and reached != _WHOLE:
        _run().reached[key] = max(reached, end) if end else _WHOLE


def note_glimpse(names: Iterable[str]) -> None:
    """An agent has seen some of each file."""
    for name in names:
        _run().reached.setdefault((current().parent, name), (0, 1))


def last_read(name: str) -> Read | None:
    """The caller's own last read of the file, or else the run's."""
    return _agents_read(name) or _branch().get(name) or _run().latest.get(name)


def check_rewrite(name: str, state: FileState, text: str | None) -> None:
    """Raise ToolError if the caller does not know all that it is about to replace.

    A program that may have made the change itself, or that puts back the very text it read, only gets a warning.
    A person's edit is for the host to judge, unless an agent can simply read it.
    """
    now = state.now
    offset, line = _run().reached.get((current().parent, name), _WHOLE)
    if now and (offset, line) != _WHOLE:
        raise ToolError(
            f"You have seen only part of {name}, and write_file would erase the rest. "
            f"Use edit_file, or first read the file to its end, from line {line}"
        )
    read = last_read(name)
    host = current().host
    if not read or not now or read.is_current(now):
        return
    if (state.is_own or state.is_edited) and not _agents_read(name):
        return
    restores = text is not None and hash(text) == read.text_hash
    if _run().written.get(name) == now:
        may_be_own = read.changed_by_branch
    else:
        may_be_own = other_writes.get(host, 0) > read.other_writes
    if _agents_read(name) or not (restores or may_be_own):
        error = ToolError(
            f"{name} has changed since it was read, and writing it would erase that change. "
            "Read it again first, or use edit_file"
        )
        blame(error, (read.record,))
        raise error
    if not (restores and read.changed_by_branch):
        host.warn(
            f"{name} changed after it was read, and was then replaced whole. Any change not in the new text is lost"
        )


def note_write(name: str, after: str, *, is_known: bool) -> None:
    """If `is_known`, the caller knows all that the file now holds, as if it had read it."""
    run = _run()
    branch = _branch()
    read = last_read(name)
    run.written[name] = after
    if is_known:
        run.reached[current().parent, name] = _WHOLE
    if read is None:
        return
    known = replace(read, is_current=after.__eq__, changed_by_branch=False, table=None)
    run.latest[name] = known
    is_agent = _agents_read(name) is not None
    if is_agent and is_known:
        run.by_agents[current().parent, name] = known
    if name in branch:
        branch[name] = known if is_known and not is_agent else replace(branch[name], changed_by_branch=True)


def was_written(name: str) -> bool:
    return name in _run().written


def is_known_to_agent(name: str, now: str) -> bool:
    read = _agents_read(name)
    return read is not None and read.is_current(now)


def _agents_read(name: str) -> Read | None:
    return _run().by_agents.get((current().parent, name))


def _run() -> _RunReads:
    return _runs.setdefault(current().host, _RunReads())


def _branch() -> ChainMap[str, Read]:
    """A branch starts with the reads made before it, and its own stay with it."""
    run = _run()
    branch = _branches.get(None)
    if branch is None or branch.token is None or branch.run() is not run:
        branch = _BranchReads(ref(run), ChainMap())
    else:
        try:
            _branches.reset(branch.token)
        except (ValueError, RuntimeError):  # the token is of another context, so this is a new branch
            branch = _BranchReads(branch.run, branch.reads.new_child())
    branch.token = _branches.set(branch)
    return branch.reads

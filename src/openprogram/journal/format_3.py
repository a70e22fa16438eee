"""Converts the rows of formats 1 and 2 to format 3. Those formats told calls apart by name, so this has to."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from openprogram.core.wire import digest, dumps
from openprogram.errors import JournalError
from openprogram.journal.database import Transaction
from openprogram.journal.old_outcomes import updated_outcome
from openprogram.journal.paths import stored_path

_PAGE = 200
_MOST_IDENTICAL_CALLS = 1_000_000
_COLUMNS = """c.id, c.attempt, c.branch, c.kind, c.name, c.key, c.effect, c.state, c.discarded, c.file_hash,
    c.started_at, c.extra, COALESCE(c.input, s.input), c.outcome"""

# Each built-in tool's trait, and an argument that it always has. A user's tool may have the same name.
_TRAITS = {
    "ask_user": ("question", "question"),
    "approve": ("question", "question"),
    "run_command": ("command", "command"),
    "fetch_url": ("http", "url"),
    "http_request": ("http", "method"),
    "list_files": ("listing", "pattern"),
    "write_file": ("whole_file", "path"),
    "write_table": ("whole_file", "path"),
}


@dataclass
class _OldCall:
    id: int
    attempt: int
    branch: str
    kind: str
    name: str
    key: str | None
    effect: str | None
    state: str
    discarded: int
    hash: str | None
    started_at: float
    extra: dict[str, Any]
    input: Any
    outcome: dict[str, Any]


def convert(execute: Transaction) -> None:
    for number, run_id in execute("SELECT number, id FROM runs ORDER BY number", ()):
        try:
            _RunConverter(execute, number).convert()
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise JournalError(
                f"The journal cannot be upgraded, since run {run_id} is damaged ({error!r}). Nothing was changed. "
                f"With the version that stored it, run: openprogram rm {run_id}"
            ) from None


class _RunConverter:
    def __init__(self, execute: Transaction, run: int) -> None:
        self._execute = execute
        self._run = run
        [row] = execute("SELECT settings, pending, replay FROM runs WHERE number = ?", [run])
        self._settings, self._pending, self._replay = map(json.loads, row)
        attempts = [json.loads(body) for (body,) in execute("SELECT body FROM attempts WHERE run = ?", [run])]
        self._attempts = sorted(attempts, key=lambda attempt: attempt["number"])
        completed = [attempt for attempt in attempts if attempt.get("ended") and not attempt.get("error")]
        self._last_completed = max((attempt["number"] for attempt in completed), default=0)
        self._last_attempt = 0

    def convert(self) -> None:
        has_agents = False
        for call in self._calls():
            has_agents |= call.kind == "agent"
            self._last_attempt = max(self._last_attempt, call.attempt)
            if call.attempt == 0:
                self._move_correction(call)
            else:
                self._update(call, self._new_columns(call))
        for position, entry in enumerate(self._pending):
            self._add_pending(position, entry, answer=None)
        self._settings.pop("toolset", None)
        self._settings.pop("asks_context", None)
        replay = self._replay | {"migrated": self._last_attempt, "has_old_agents": has_agents}
        sql = "UPDATE runs SET settings = ?, replay = ? WHERE number = ?"
        self._execute(sql, [dumps(self._settings), dumps(replay), self._run])
        self._give_back_result()

    def _give_back_result(self) -> None:
        """A follow-up took the run's result away at once, even if it was then only proposed or could not be planned."""
        since_last_run = list(takewhile(lambda attempt: not attempt.get("fingerprint"), reversed(self._attempts)))
        result = next((each["earlier_result"] for each in since_last_run[::-1] if "earlier_result" in each), None)
        for attempt in self._attempts:
            attempt.pop("earlier_result", None)
        if result is not None:
            for attempt in since_last_run:
                attempt["version"] = None
            proposal = since_last_run[0]["number"] if since_last_run[0].get("planned") else None
            sql = "UPDATE runs SET status = 'completed', error = 'null', result = ?, proposal = ? WHERE number = ?"
            self._execute(sql, [dumps(result), proposal, self._run])
            self._execute("DELETE FROM pending WHERE run = ? AND answer IS NULL", [self._run])
        for attempt in self._attempts:
            sql = "UPDATE attempts SET body = ? WHERE run = ? AND number = ?"
            self._execute(sql, [dumps(attempt), self._run, attempt["number"]])

    def _calls(self) -> Iterator[_OldCall]:
        sql = f"""SELECT {_COLUMNS} FROM calls c LEFT JOIN calls s ON s.run = c.run AND s.id = c.source
            WHERE c.run = ? AND c.id > ? ORDER BY c.id LIMIT {_PAGE}"""
        last = 0
        while rows := self._execute(sql, [self._run, last]):
            last = rows[-1][0]
            for *plain, extra, given, outcome in rows:
                values: list[Any] = [
                    *plain,
                    json.loads(extra or "{}"),
                    json.loads(given or "null"),
                    json.loads(outcome or "{}"),
                ]
                yield _OldCall(*values)

    def _update(self, call: _OldCall, columns: dict[str, Any]) -> None:
        assignments = ", ".join(f"{name} = ?" for name in columns)
        sql = f"UPDATE calls SET {assignments} WHERE run = ? AND id = ?"
        self._execute(sql, [*columns.values(), self._run, call.id])

    def _new_columns(self, call: _OldCall) -> dict[str, Any]:
        columns: dict[str, Any] = {
            "trait": _trait_of(call),
            "variant": call.extra.get("variant"),
            "place": call.extra.get("place"),
            "is_doubtful": 1 if call.outcome.get("doubtful") else None,
            "is_corrected": 1 if call.outcome.get("corrected") else None,
        }
        outcome = updated_outcome(call.kind, call.outcome)
        if outcome is not call.outcome:
            columns["outcome"] = dumps(outcome)
        if call.kind == "tool":
            columns |= self._tool_columns(call)
            if call.extra.get("corrected"):
                self._add_correction(call, outcome.get("value"), record=call.id)
        elif call.kind == "parallel":
            columns |= {"file_hash": None, "fork_hash": call.hash}
        else:
            accepts = dumps(call.extra["accepts"]) if "accepts" in call.extra else None
            columns |= {"file_hash": None, "identity": call.hash, "accepts": accepts}
        return columns

    def _tool_columns(self, call: _OldCall) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        if call.effect == "read" and call.key:
            columns |= _read_columns(call)
        if call.effect == "once" or self._is_remote_write(call):
            columns |= {"effect": "once", "once_key": call.key}
        if "inner" in call.extra:
            columns["inner_once"] = dumps(call.extra["inner"])
        if "settled" in call.extra and call.extra["settled"] <= self._last_completed:
            columns["is_settled"] = 1
        if call.state == "cleared":
            columns["state"] = "held"
            entry = {"id": call.id, "kind": "uncertain", "like": call.extra["like"]}
            self._add_pending(0, entry, answer="retry")
        return columns

    def _is_remote_write(self, call: _OldCall) -> bool:
        """Format 1 recorded PUT, DELETE and MCP calls as writes that may be made again."""
        grants = self._settings["allow"]
        prefixes = tuple(f"{grant.removeprefix('mcp=')}__" for grant in grants if grant.startswith("mcp="))
        return call.effect == "write" and (_trait_of(call) == "http" or call.name.startswith(prefixes))

    def _move_correction(self, call: _OldCall) -> None:
        """A correction was a call of attempt 0. Its key was the identity, or a hash that also held its place."""
        place: dict[str, Any] = {}
        if call.key != call.hash:
            numbers = range(1, _MOST_IDENTICAL_CALLS)
            found = (number for number in numbers if digest([call.hash, call.branch, number]) == call.key)
            place = {"branch": call.branch, "occurrence": next(found, 0)}
        self._add_correction(call, call.outcome.get("value"), identity=call.hash, **place)
        self._execute("DELETE FROM calls WHERE run = ? AND id = ?", [self._run, call.id])

    def _add_correction(self, call: _OldCall, value: Any, **target: Any) -> None:
        row = {"run": self._run, "id": call.id, "name": call.name, "value": dumps(value), "created": call.started_at}
        row |= {"discarded": call.discarded, **target}
        marks = ", ".join("?" for _ in row)
        self._execute(f"INSERT INTO corrections ({', '.join(row)}) VALUES ({marks})", list(row.values()))

    def _add_pending(self, position: int, entry: dict[str, Any], answer: str | None) -> None:
        row = [self._run, str(entry["id"]), position, entry["kind"], dumps(entry), answer]
        self._execute("INSERT INTO pending VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", row)


def _trait_of(call: _OldCall) -> str | None:
    if call.kind == "parallel" and call.name == "for_each":
        return "batch"
    if call.kind == "llm" and call.name != "llm":
        return "verdict"
    if call.kind != "tool" or call.name not in _TRAITS or not isinstance(call.input, dict):
        return None
    trait, argument = _TRAITS[call.name]
    return trait if argument in call.input else None


def _read_columns(call: _OldCall) -> dict[str, Any]:
    """Format 1 did not say what a read touched, and stored no hash. The text of a plain file gives its hash."""
    if "reads" in call.extra:
        return {"path": stored_path(call.extra["reads"]), "is_glob": 1 if call.extra.get("glob") else None}
    arguments = call.input if isinstance(call.input, dict) else {}
    if call.name in ("list_files", "search_files") and isinstance(arguments.get("pattern"), str):
        return {"path": stored_path(arguments["pattern"]), "is_glob": 1}
    if call.name == "read_file" and isinstance(arguments.get("path"), str):
        text = call.outcome.get("value")
        file_hash = hashlib.sha256(text.encode(errors="replace")).hexdigest() if isinstance(text, str) else ""
        return {"path": stored_path(arguments["path"]), "file_hash": file_hash}
    return {}

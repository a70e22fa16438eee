"""The tools that only the host can run: what each needs, what effect it has, and how it is done."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from openprogram.core.grants import Grants
from openprogram.core.protocol import Bound, Call, Effect, Once, Place, Ticket, Trait
from openprogram.core.values import encode, to_plain
from openprogram.core.wire import digest, load
from openprogram.errors import ToolError
from openprogram.host.state.host_run import HostRun
from openprogram.journal.views import prompt_text

if TYPE_CHECKING:
    from openprogram.host.tools.command_dependencies import CommandDependencies
    from openprogram.host.tools.mcp.tools import McpTools
    from openprogram.host.tools.web.requests import Caller

_CREDENTIAL_HEADERS = ("authorization", "proxy-authorization")  # as HTTP itself defines them
_DID_NOT_RUN = (124, 126, 127)  # timed out, not executable, not found


class Unanswered(Exception):
    """Nobody is there to answer a question."""


@dataclass(frozen=True)
class PreparedCall:
    """A permitted call, ready to run. With no `effect` its record is never stale. `shown` is what the journal keeps.

    The call is known by its `identity`, or else by all its arguments.
    A command's `work` may be given a `sandbox.Watcher`.
    """

    work: Callable[..., Any]
    effect: Effect | None
    shown: dict[str, Any]
    trait: Trait | None = None
    changes_files: bool = False
    identity: Any = None
    once: Once | None = None
    approves: Bound | None = None

    def call(self, name: str, place: Place, arguments: dict[str, Any]) -> Call:
        once = (self.once or Once()) if self.effect == "once" else None
        key = digest([name, arguments if self.identity is None else self.identity])
        return Call(
            "tool",
            name,
            place,
            encode(self.shown),
            self.effect,
            key,
            trait=self.trait,
            once=once,
            approves=self.approves,
        )


def is_unsuccessful(result: Any) -> bool:
    """Whether a command or an HTTP request gave a result that says it went wrong."""
    return isinstance(result, dict) and (result.get("exit_code", 0) != 0 or result.get("status", 0) >= 400)


def granted_servers(grants: Grants) -> "McpTools | None":
    """Starts nothing, so it also serves to refuse an unknown server before a run is stored."""
    if not grants.values("mcp"):
        return None
    from openprogram.host.tools.mcp.tools import McpTools

    return McpTools(grants.values("mcp"))


def _granted_dependencies(run: HostRun) -> "CommandDependencies | None":
    grants = run.settings.grants
    if not ("shell" in grants and grants.values("dep")):
        return None
    from openprogram.host.tools.command_dependencies import CommandDependencies

    return CommandDependencies(run)


class HostTools:
    def __init__(self, run: HostRun) -> None:
        self._run = run
        self._one_question = threading.Lock()
        self._did_not_run: set[int] = set()
        self._last_unsuccessful: int | None = None
        self.mcp = granted_servers(run.settings.grants)
        self._dependencies = _granted_dependencies(run)

    def prepare(self, name: str, arguments: dict[str, Any]) -> PreparedCall:
        """Raises PermissionDenied, or TypeError for arguments that do not fit. Neither is a record."""
        built_in: dict[str, Callable[..., PreparedCall]] = {
            "now": self._now,
            "ask_user": self._ask_user,
            "approve": self._approve,
            "run_command": self._run_command,
            "fetch_url": self._fetch_url,
            "http_request": self._http_request,
        }
        if name in built_in:
            return built_in[name](**arguments)
        mcp = self.mcp
        if mcp is None or name not in {spec.name for spec in mcp.specs()}:
            raise ToolError(f"There is no tool {name!r}")
        work = partial(mcp.call, name, arguments, self._run.latch.aborted)
        return PreparedCall(work, mcp.effect(name), arguments, changes_files=True)

    def observe(self, call: Call, ticket: Ticket) -> None:
        if call.trait in ("command", "http") and ticket.outcome:
            result = ticket.outcome.value
            went_wrong = call.effect != "once" and not ticket.outcome.corrected and is_unsuccessful(result)
            self._last_unsuccessful = ticket.id if went_wrong else None
            if went_wrong and result.get("exit_code") in _DID_NOT_RUN:
                self._did_not_run.add(ticket.id)

    def worth_retrying(self) -> set[int]:
        """The records to discard if the attempt fails. These raised nothing, but are the likely cause."""
        if self._last_unsuccessful is None:
            return self._did_not_run
        return self._did_not_run | {self._last_unsuccessful}

    def close(self) -> None:
        if self.mcp:
            self.mcp.close()

    def _now(self) -> PreparedCall:
        return PreparedCall(lambda: datetime.now().astimezone().isoformat(), None, {})

    def _ask_user(self, question: str, options: list[str] | None) -> PreparedCall:
        checked = None if options is None else [load(str, option) for option in options]
        shown = {"question": load(str, question), "options": checked}

        def ask() -> str:
            with self._one_question:
                answer = self._run.asker(question, options) if self._run.asker and not self._run.latch.stop else None
            if answer is None:
                raise Unanswered
            return answer

        return PreparedCall(ask, None, shown, "question")

    def _approve(self, tool: str, arguments: dict[str, Any], subject: Any, is_once: bool) -> PreparedCall:
        """`subject` is what the tool is bound to. If it may run again, its yes goes stale when its record does."""
        given = to_plain(load(dict[str, Any], arguments))
        question = self._ask_user(f"Allow {load(str, tool)}({prompt_text(given)})?", ["yes", "no"])
        shown = {**question.shown, "tool": tool, "arguments": given}
        return replace(question, effect=None if is_once else "read", shown=shown, approves=load(Bound, subject))

    def _run_command(self, command: str, timeout: float, effect: Effect, for_agent: bool = False) -> PreparedCall:
        from openprogram.host.tools.commands import run_command

        run = self._run
        run.settings.grants.require("shell", "run_command")
        if effect not in get_args(Effect) or not load(float, timeout) > 0 or not load(str, command).strip():
            raise ValueError('run_command needs a command, a timeout above 0, and effect "read", "write" or "once"')
        work = partial(run_command, command, timeout, run.settings, run.latch.aborted, run.warn, for_agent=for_agent)
        if self._dependencies:
            work = partial(self._dependencies.run_command, command, timeout, for_agent=for_agent)
        identity = {"command": command, "timeout": timeout, "effect": effect}
        return PreparedCall(work, effect, {"command": command}, "command", changes_files=True, identity=identity)

    def _fetch_url(self, url: str) -> PreparedCall:
        from openprogram.host.tools.web import requests

        grants = self._run.settings.grants
        requests.check("GET", load(str, url), grants)
        work = partial(requests.fetch_url, url, self._caller(), self._run.warn)
        return PreparedCall(work, "read", {"url": url}, "http")

    def _caller(self) -> "Caller":
        from openprogram.host.tools.web.requests import Caller

        return Caller(self._run.settings.grants, self._run.latch.aborted, partial(self._run.emit, "notice"))

    def _http_request(
        self, method: str, url: str, headers: dict[str, str] | None, json: Any, key: Any = None
    ) -> PreparedCall:
        from openprogram.host.tools.web import requests

        grants = self._run.settings.grants
        method = load(str, method).upper()
        requests.check(method, load(str, url), grants)
        shown = {"method": method, "url": url, "json": json, "headers": list(headers or ())}  # values may be keys
        work = partial(requests.http_request, method, url, headers, json, self._caller())
        if method in requests.SAFE_METHODS:
            if key is not None:
                raise TypeError(f"key= is for a request that changes something, not for a {method}")
            return PreparedCall(work, "read", shown, "http")
        if key is not None:
            once = Once(key=digest(["http_request", "known by", [method, url.partition("?")[0], {"key": key}]]))
            return PreparedCall(work, "once", shown, "http", identity=once.key, once=once)
        # A header's value is not stored, so it counts as a bound value, by its hash.
        lowered = {name.lower(): value for name, value in (headers or {}).items()}
        bound = Bound({name: digest(value)[:16] for name, value in lowered.items() if name not in _CREDENTIAL_HEADERS})
        return PreparedCall(work, "once", shown, "http", identity=[method, url, json, bound], once=Once(bound))

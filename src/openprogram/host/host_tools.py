"""The tools that only the host can run: what each needs, what effect it has, and how it is done."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, get_args

from openprogram.core.grants import Grants
from openprogram.core.protocol import Effect
from openprogram.core.wire import load
from openprogram.errors import ToolError
from openprogram.host.host_run import HostRun

if TYPE_CHECKING:
    from openprogram.host.mcp_tools import McpTools

_HTTP_EFFECTS: dict[str, Effect] = {"GET": "read", "HEAD": "read", "OPTIONS": "read", "PUT": "write", "DELETE": "write"}


class Unanswered(Exception):
    """Nobody is there to answer a question."""


@dataclass(frozen=True)
class PreparedCall:
    """A permitted call, ready to run. With no `effect` its record is never stale. `shown` is what the journal keeps."""

    work: Callable[[], Any]
    effect: Effect | None
    shown: dict[str, Any]
    changes_files: bool = False


def granted_servers(grants: Grants) -> "McpTools | None":
    """Starts nothing, so it also serves to refuse an unknown server before a run is stored."""
    if not grants.values("mcp"):
        return None
    from openprogram.host.mcp_tools import McpTools

    return McpTools(grants.values("mcp"))


class HostTools:
    def __init__(self, run: HostRun) -> None:
        self._run = run
        self._one_question = threading.Lock()
        self.mcp = granted_servers(run.settings.grants)

    def prepare(self, name: str, arguments: dict[str, Any]) -> PreparedCall:
        """Raises PermissionDenied, or TypeError for arguments that do not fit. Neither is a record."""
        built_in: dict[str, Callable[..., PreparedCall]] = {
            "now": self._now,
            "ask_user": self._ask_user,
            "run_command": self._run_command,
            "fetch_url": self._fetch_url,
            "http_request": self._http_request,
        }
        if name in built_in:
            return built_in[name](**arguments)
        mcp = self.mcp
        if mcp is None or name not in {spec.name for spec in mcp.specs()}:
            raise ToolError(f"There is no tool {name!r}")
        return PreparedCall(
            lambda: mcp.call(name, arguments, self._run.latch.aborted), mcp.effect(name), arguments, True
        )

    def close(self) -> None:
        if self.mcp:
            self.mcp.close()

    def _now(self) -> PreparedCall:
        return PreparedCall(lambda: datetime.now().astimezone().isoformat(), None, {})

    def _ask_user(self, question: str, options: list[str] | None) -> PreparedCall:
        shown = {"question": load(str, question), "options": options and [load(str, option) for option in options]}

        def ask() -> str:
            with self._one_question:
                answer = self._run.asker(question, options) if self._run.asker and not self._run.latch.stop else None
            if answer is None:
                raise Unanswered
            return answer

        return PreparedCall(ask, None, shown)

    def _run_command(self, command: str, timeout: float, effect: Effect) -> PreparedCall:
        from openprogram.host.commands import run_command

        run = self._run
        run.settings.grants.require("shell", "run_command")
        if effect not in get_args(Effect) or not load(float, timeout) > 0 or not load(str, command).strip():
            raise ValueError('run_command needs a command, a timeout above 0, and effect "read", "write" or "once"')
        return PreparedCall(
            lambda: run_command(command, timeout, run.settings, run.latch.aborted), effect, {"command": command}, True
        )

    def _fetch_url(self, url: str) -> PreparedCall:
        from openprogram.host import http

        grants = self._run.settings.grants
        http.check("GET", load(str, url), grants)
        return PreparedCall(lambda: http.fetch_url(url, grants, self._run.latch.aborted), "read", {"url": url})

    def _http_request(self, method: str, url: str, headers: dict[str, str] | None, json: Any) -> PreparedCall:
        from openprogram.host import http

        grants, method = self._run.settings.grants, load(str, method).upper()
        http.check(method, load(str, url), grants)
        shown = {"method": method, "url": url, "json": json, "headers": list(headers or ())}  # values may be keys
        return PreparedCall(
            lambda: http.http_request(method, url, headers, json, grants, self._run.latch.aborted),
            _HTTP_EFFECTS.get(method, "once"),
            shown,
        )

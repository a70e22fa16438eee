"""The Planner's entry in the worker."""

import json
from dataclasses import replace
from typing import Any, cast

from openprogram.agentic_programming.context.scope import current, entered
from openprogram.core.notices import Notice
from openprogram.core.plugin import own_planner
from openprogram.core.protocol import Call, Host, ModelInfo, ModelRequest, Place, Role, Ticket
from openprogram.core.wire import digest, dumps, load
from openprogram.planner import conversation
from openprogram.planner.plan import PlanRequest


def workflow(request_json: str, plan_call: int) -> str:
    """The `Plan` for a `PlanRequest`, both as JSON. Every call that it makes hangs under the call `plan_call`."""
    request = load(PlanRequest, json.loads(request_json))
    scope = current().inside(plan_call)
    scope.host = cast(Host, _PlannerHost(scope.host))
    edits_package = bool(request.package and request.previous)  # a model's own Planner only writes drafts
    own = None if edits_package else own_planner(scope.host.model_info(None, "planner"))
    with entered(scope):
        if own and request.question:
            return dumps(conversation.answer_briefly(request))
        return dumps((own or conversation).plan(request))


class _PlannerHost:
    """Sends every request to the Planner's model, and keeps the Planner's reads apart from the program's records."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)

    def model_info(self, model: str | None, role: Role) -> ModelInfo:
        return self._host.model_info(model, "planner")

    def ask(self, place: Place, request: ModelRequest) -> Ticket:
        return self._host.ask(place, replace(request, role="planner"))

    def warn(self, message: str | Notice) -> None:
        """A doubt about a file that the Planner only looked at is no doubt about the run's result."""

    def begin(self, call: Call) -> Ticket:
        key = digest(["planner", call.key]) if call.key else call.key
        return self._host.begin(replace(call, key=key))

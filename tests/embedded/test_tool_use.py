"""Which actions the embedded model is offered, played by a model that stops as early as it may."""

import json

import pytest

from openprogram import Runtime, agent
from openprogram.core.protocol import Reply
from openprogram.embedded.engine import tool_use
from openprogram.models.base import ModelInfo
from openprogram.testing import ScriptedModel


def first_of(form):
    return {name: value.get("const") or value.get("enum", [""])[0] for name, value in form["properties"].items()}


class Lazy(ScriptedModel):
    info = ModelInfo("lazy", 16384, embedded=True)

    def __init__(self, change):
        super().__init__(())
        self.change = change

    def complete(self, request, control):
        return tool_use.complete(request, control, self.choose)

    def choose(self, request, control):
        if request.choices:
            return Reply(self.change)
        forms = {
            form["properties"]["tool"]["const"]: form["properties"]["arguments"] for form in request.schema["anyOf"]
        }
        if "final_answer" in forms:
            name, arguments = "final_answer", {"answer": "Done."}
        elif "edit_file" in forms:
            name, arguments = "edit_file", {**first_of(forms["edit_file"]), "new": "x = 2"}
        else:
            name, arguments = "read_file", first_of(forms["read_file"])
        return Reply(json.dumps({"tool": name, "arguments": arguments}))


@pytest.mark.parametrize(
    ("task", "change", "allow", "text"),
    [
        ("check.py fails. Fix sum.py, and leave gone.py alone.", "code", ["write"], "x = 2\n"),
        ("check.py fails. Sort it out.", "code", ["write"], "x = 2\n"),
        ("Fix nothing in sum.py, only explain it.", "nothing", ["write"], "x = 1\n"),
        ("Fix sum.py.", "code", [], "x = 1\n"),
    ],
)
def test_model_may_not_stop_before_the_edit_that_was_asked_for_and_allowed(workspace, task, change, allow, text):
    (workspace / "sum.py").write_text("x = 1\n")
    (workspace / "check.py").write_text("from sum import x\nassert x == 2\n")
    with Runtime(model=Lazy(change), allow=allow):
        assert agent(task) == "Done."
    assert (workspace / "sum.py").read_text() == text

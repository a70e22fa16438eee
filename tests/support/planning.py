"""`do` in this process, with a scripted Planner and a scripted model for the work."""

from dataclasses import dataclass, field

from openprogram.core.protocol import ModelInfo, Reply, ToolCall
from openprogram.host.runs.amending import prepare_amend
from openprogram.host.runs.drive import drive
from openprogram.host.runs.in_process import script
from openprogram.host.runs.prepare import prepare_resume, prepare_task
from openprogram.journal import open_journal


def fenced(body, parameters="", top=""):
    return f"Here it is:\n```python\n{top}\ndef workflow({parameters}):\n    {body}\n```\nDone."


@dataclass
class Planning:
    """The Planner gives `replies` in turn. `told` has the text of its requests, and `worked` the other prompts."""

    replies: list = field(default_factory=list)
    work: object = str.upper
    asker: object = None
    requests: list = field(default_factory=list)
    worked: list = field(default_factory=list)
    events: list = field(default_factory=list)
    info = ModelInfo("scripted", 200_000)

    @property
    def told(self):
        return ["\n".join(message.text for message in request.messages) for request in self.requests]

    def complete(self, request, control):
        if request.role != "planner":
            self.worked.append(request.messages[-1].text)
            reply = self.work(self.worked[-1])
        else:
            self.requests.append(request)
            reply = self.replies.pop(0)
        if isinstance(reply, BaseException):
            raise reply
        return Reply(tool_calls=(reply,), cost=0.0) if isinstance(reply, ToolCall) else Reply(reply, cost=0.0)

    def check(self):
        pass

    close = check

    def do(self, task, *replies, plan_only=False, **given):
        return self._drive(replies, lambda journal: prepare_task(journal, task, given, "r", plan_only=plan_only))

    def amend(self, instruction, *replies, plan_only=False, **given):
        return self._drive(replies, lambda it: prepare_amend(it, "r", instruction, given, plan_only=plan_only))

    def resume(self, *replies, **given):
        return self._drive(replies, lambda journal: prepare_resume(journal, "r", given))

    def _drive(self, replies, prepare):
        self.replies += replies
        with open_journal() as journal:
            journal.runs_here = False  # so that no real model is looked for
            claim = prepare(journal)
            return drive(journal, claim, self.events.append, self.asker, stand_in=self)

    def __enter__(self):
        self._token = script.set((self, None))
        return self

    def __exit__(self, *exception):
        script.reset(self._token)

"""What the judge of a `goal` needs besides the tool results, since a small model believes the agent's own claims."""

from openprogram.agentic_programming.calls.results import cut
from openprogram.agentic_programming.judging.evidence import READERS, Evidence, commands_in
from openprogram.embedded.judge.questions import weigh

_KINDS = ("pass", "fail", "other")


def objection(evidence: Evidence, condition: str, model: str | None) -> str | None:
    """Why the condition cannot hold: a command failed and has not passed since, or none was run to show a pass."""
    failing = evidence.failing(condition)
    file_tools = (*READERS, "write_file", "edit_file")
    ran_nothing = evidence.could_run and all(call.name in file_tools for call, _ in evidence.steps)
    if not (failing or ran_nothing):
        return None
    chances = weigh("command", condition, _KINDS, model)
    wanted = max(chances, key=chances.__getitem__)
    if failing and wanted != "fail":
        return failing[-1].complaint()
    return "No command was run that would show it." if ran_nothing and wanted != "other" else None


def last_success(evidence: Evidence) -> str:
    """A sentence, if the last thing done was a command that passed. A small model overlooks an exit code of 0."""
    last = [step for step in evidence.steps if step[0].name not in READERS][-1:]
    return "".join(f"\n`{cut(ran.line, 200)}` ran and passed." for ran in commands_in(last) if ran.exit_code == 0)

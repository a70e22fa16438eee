"""`goal`: an agent that works in rounds until a judge is satisfied by the evidence."""

from openprogram.agentic_programming._agent import work
from openprogram.agentic_programming._arguments import require_check, require_count, require_text
from openprogram.agentic_programming._output import Output
from openprogram.agentic_programming._results import cut
from openprogram.agentic_programming._scope import Node, ambient
from openprogram.agentic_programming._toolbox import Toolbox, Tools
from openprogram.agentic_programming.judging import Check, judge
from openprogram.errors import GoalNotMet
from openprogram.protocol import Message, ToolCall

_EVIDENCE = 12_000  # characters
_LISTED = 20


@ambient
def goal(prompt: str, condition: Check, *, tools: Tools = None, model: str | None = None, max_rounds: int = 5) -> str:
    """Work on `prompt` until `condition` holds, and return the last answer. Out of rounds, raise `GoalNotMet`."""
    require_text("prompt", prompt)
    require_check("condition", condition)
    require_count("max_rounds", max_rounds, 1)
    toolbox, task = Toolbox(tools), prompt
    steps: list[tuple[ToolCall, Message]] = []  # of every round: a failed command still counts in the next one
    with Node("goal", "goal", prompt) as node:
        for _ in range(max_rounds):
            done = work(Message("user", task), toolbox, model, Output(None))
            result: str = done.result
            steps += done.evidence
            verdict = judge(condition, result, evidence=_evidence(steps, toolbox), model=model)
            if verdict.holds:
                return node.shows(result, verdict.reason)
            task = f"{prompt}\n\nYour last answer was:\n{result}\n\nThat is not enough: {verdict.reason}\nCarry on."
        raise GoalNotMet(f"The goal was not met in {max_rounds} rounds: {verdict.reason}", result, verdict.reason)


def _evidence(steps: list[tuple[ToolCall, Message]], toolbox: Toolbox) -> str:
    """The latest tool calls with their results, and the latest command however long ago it ran."""
    if not steps:
        return "No command was run." if any(spec.name == "run_command" for spec in toolbox.specs) else ""
    earlier, listed = steps[:-_LISTED], steps[-_LISTED:]
    if all(call.name != "run_command" for call, _ in listed):
        listed = [step for step in earlier if step[0].name == "run_command"][-1:] + listed
    lines, left = [], _EVIDENCE
    for waiting, (call, result) in zip(range(len(listed) - 1, -1, -1), reversed(listed), strict=True):
        share = max(250, (left - 400 * waiting) // min(2, waiting + 1))  # the later the step, the more it shows
        lines.append(f"{cut(call.name, 100)}({cut(call.arguments, 200)}) -> {cut(result.text, share)}")
        left -= len(lines[-1])
    omitted = [f"({len(steps) - len(listed)} earlier calls are left out.)"] if len(steps) > len(listed) else []
    return "\n".join([*omitted, *reversed(lines)])

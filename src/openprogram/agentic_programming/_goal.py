"""`goal`: an agent that works in rounds until a judge is satisfied by the evidence."""

from openprogram.agentic_programming._agent import Work, work
from openprogram.agentic_programming._arguments import require_check, require_count, require_text
from openprogram.agentic_programming._output import Output
from openprogram.agentic_programming._scope import Node, ambient
from openprogram.agentic_programming._toolbox import Toolbox, Tools, cut
from openprogram.agentic_programming.judging import Check, judge
from openprogram.errors import GoalNotMet
from openprogram.protocol import Message

_EVIDENCE = 12_000


@ambient
def goal(prompt: str, condition: Check, *, tools: Tools = None, model: str | None = None, max_rounds: int = 5) -> str:
    """Work on `prompt` until `condition` holds, and return the last answer. Out of rounds, raise `GoalNotMet`."""
    require_text("prompt", prompt)
    require_check("condition", condition)
    require_count("max_rounds", max_rounds, 1)
    toolbox, task = Toolbox(tools), prompt
    with Node("goal", "goal", prompt) as node:
        for _ in range(max_rounds):
            done = work(Message("user", task), toolbox, model, Output(None))
            result: str = done.result
            verdict = judge(condition, result, evidence=_evidence(done), model=model)
            if verdict.holds:
                return node.shows(result, verdict.reason)
            task = f"{prompt}\n\nYour last answer was:\n{result}\n\nThat is not enough: {verdict.reason}\nCarry on."
        raise GoalNotMet(f"The goal was not met in {max_rounds} rounds: {verdict.reason}", result, verdict.reason)


def _evidence(done: Work) -> str:
    share = max(400, _EVIDENCE // max(1, len(done.evidence)))
    return "\n".join(
        f"{call.name}({cut(call.arguments, 300)}) -> {cut(result.text, share)}" for call, result in done.evidence
    )

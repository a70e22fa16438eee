"""`goal`: an agent that works in rounds until a judge is satisfied by the evidence."""

from openprogram.agentic_programming.calls.agent import AgentLoop
from openprogram.agentic_programming.calls.arguments import require_check, require_count, require_text
from openprogram.agentic_programming.calls.asking import require_model
from openprogram.agentic_programming.calls.toolbox import Toolbox, Tools
from openprogram.agentic_programming.context.ambient import ambient
from openprogram.agentic_programming.context.scope import CallGroup
from openprogram.agentic_programming.judging import Check, Evidence, judge
from openprogram.core.protocol import Message
from openprogram.errors import GoalNotMet


@ambient
def goal(prompt: str, condition: Check, *, tools: Tools = None, model: str | None = None, max_rounds: int = 5) -> str:
    """Work on `prompt` until `condition` holds, and return the last answer. Out of rounds, raise `GoalNotMet`."""
    require_text("prompt", prompt)
    require_check("condition", condition)
    require_count("max_rounds", max_rounds, 1)
    require_model(model)
    toolbox = Toolbox(tools)
    task = prompt
    loop = AgentLoop(toolbox, model)  # its evidence spans the rounds: a failed command still counts in the next one
    with CallGroup("goal", "goal", prompt, asked=(prompt, condition if isinstance(condition, str) else "")) as node:
        if node.correction:
            return node.shows(str(node.correction.value))
        for _ in range(max_rounds):
            result: str = loop.run(Message("user", task))
            evidence = Evidence(loop.evidence, could_run=any(spec.name == "run_command" for spec in toolbox.specs))
            verdict = judge(condition, result, evidence=evidence, model=model)
            if verdict.holds:
                return node.shows(result, verdict.reason)
            task = f"{prompt}\n\nYour last answer was:\n{result}\n\nThat is not enough: {verdict.reason}\nCarry on."
        raise GoalNotMet(f"The goal was not met in {max_rounds} rounds: {verdict.reason}", result, verdict.reason)

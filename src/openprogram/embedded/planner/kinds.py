"""What kind of task it is. The model decides that first, so that it then sees only examples of the right kind."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from openprogram.agentic_programming.asking import ask
from openprogram.agentic_programming.judging.openings import opening
from openprogram.core.protocol import Message, ModelRequest
from openprogram.embedded.planner import mentions
from openprogram.embedded.planner.sources import Source, are_short, is_code, main_sources


def shapes_for(task: str, sources: Sequence[Source], *, may_run: bool) -> list[tuple[str, float]]:
    """The shapes of plan that may fit, each with its probability, the likeliest first."""
    fixed, possible = opening(Path(__file__).with_suffix(".toml")), _possible(task, sources, may_run)
    listed = ", ".join(f"{source.location} ({source.form})" for source in main_sources(sources)) or "none"
    messages = (*fixed, Message("user", f"Files: {listed}\nTask: {task}"))
    reply = ask(ModelRequest(messages, role="planner", choices=tuple(possible), fixed_messages=len(fixed))).reply
    shapes: dict[str, float] = Counter()
    for kind, chance in (reply.probabilities or {reply.text.strip(): 1.0}).items():
        shapes[possible[kind]] += chance
    if shapes["choose"] > shapes["if"] / 2:  # a choice can have two options, but an "if" cannot have three
        shapes["choose"] += shapes.pop("if", 0)
    return sorted(shapes.items(), key=lambda item: -item[1])


def _possible(task: str, sources: Sequence[Source], may_run: bool) -> dict[str, str]:
    """The kinds of task that such sources allow, each with its shape. Tables are queried, and prose has no rows."""
    main = main_sources(sources)
    forms = {source.form for source in main}
    has_rows = bool(forms & {"table", "log"}) and "text" not in forms
    is_prose = forms == {"text"} and len(sources) == len(main) < 3
    is_read_whole = not has_rows and "folder" not in forms
    shapes = {
        **dict.fromkeys(("filter", "calculate", "sort"), not is_prose and "query"),
        "extract": "write" if is_prose and not any(map(mentions.is_table, mentions.paths(task))) else "query",
        "question": "query" if has_rows else "answer",
        "lookup": is_read_whole and len(main) > 1 and ("lookup" if are_short(main) else "answer"),
        "choose": is_read_whole and "choose",
        "if": (len(main) == 1 or "folder" not in forms) and "if",
        "replace": "replace",
        "fix": bool(mentions.commands(task)) and any(is_code(source.paths) for source in sources) and "fix",
    }
    anywhere = dict.fromkeys(("translate", "summarise", "write"), "write") | ({"other": "agent"} if may_run else {})
    return {kind: shape for kind, shape in shapes.items() if isinstance(shape, str) and main} | anywhere

"""What kind of task it is. The model decides that first, so that it then sees only examples of the right kind."""

from collections import defaultdict
from collections.abc import Sequence

from openprogram.embedded.planner import mentions
from openprogram.embedded.planner.examples import ask_planner
from openprogram.embedded.planner.sources import Source, are_short, is_code, main_sources


def shapes_for(task: str, sources: Sequence[Source], *, may_run: bool) -> list[tuple[str, float]]:
    """The shapes of plan that may fit, each with its probability, the likeliest first."""
    shape_of = _shapes(task, sources, may_run)
    listed = ", ".join(f"{source.location} ({source.form})" for source in main_sources(sources)) or "none"
    reply = ask_planner("kinds", f"Files: {listed}\nTask: {task}", choices=tuple(shape_of))
    shapes: dict[str, float] = defaultdict(float)
    for kind, chance in (reply.probabilities or {reply.text.strip(): 1.0}).items():
        shapes[shape_of[kind]] += chance
    if shapes["choose"] > shapes["if"] / 2:  # a choice can have two options, but an "if" cannot have three
        shapes["choose"] += shapes.pop("if", 0)
    return sorted(shapes.items(), key=lambda item: -item[1])


def _shapes(task: str, sources: Sequence[Source], may_run: bool) -> dict[str, str]:
    """The shape that each kind of task takes on such sources. Tables are queried, and prose has no rows."""
    writing = dict.fromkeys(("translate", "summarise", "write"), "write")
    if not (main := main_sources(sources)):
        return writing | ({"other": "agent"} if may_run else {})
    forms = {source.form for source in main}
    has_rows = bool(forms & {"table", "log"}) and "text" not in forms
    is_prose = forms == {"text"} and len(sources) == len(main) < 3
    is_read_whole = not has_rows and "folder" not in forms
    question = "query" if has_rows else "answer"
    can_fix = mentions.commands(task) and any(is_code(source.paths) for source in sources)
    return writing | {
        **dict.fromkeys(("filter", "calculate"), "answer" if is_prose else "query"),
        "sort": "choose" if is_prose else "query",
        "extract": "write" if is_prose and not any(map(mentions.is_table, mentions.paths(task))) else "query",
        "question": question,
        "lookup": "lookup" if is_read_whole and len(main) > 1 and are_short(main) else question,
        "choose": "choose" if is_read_whole else "query",
        "if": "if" if len(main) == 1 or "folder" not in forms else "query",
        "replace": "replace",
        "fix": "fix" if can_fix else "replace",
        "other": "agent" if may_run else "replace",
    }

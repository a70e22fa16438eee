"""What kind of task it is. The model decides that first, so that it then sees only examples of the right kind."""

import math
from collections.abc import Sequence

from openprogram.embedded.planner import mentions
from openprogram.embedded.planner.examples import ask_planner, data
from openprogram.embedded.planner.sources import Source, are_short, is_code, main_sources
from openprogram.embedded.similarity import similarities

_NOISE = 0.3  # a cosine below this says nothing
_SURE = 0.7


def shapes_for(task: str, sources: Sequence[Source], may_run: bool, has_target: bool) -> list[tuple[str, float]]:
    """The shapes of plan that may fit, each with its probability, the likeliest first. A target is a folder to fill."""
    shape_of = _shapes(task, sources, may_run, has_target)
    listed = ", ".join(f"{source.location} ({source.form})" for source in main_sources(sources)) or "none"
    reply = ask_planner("kinds", f"Files: {listed}\nTask: {task}", choices=tuple(shape_of))
    weights = dict(reply.probabilities or {reply.text.strip(): 1.0})
    if len({shape_of[kind] for kind, chance in weights.items() if chance > 0.01}) > 1:
        examples = data("kinds")["tasks"]
        alike = similarities(mentions.masked(task), (text for kind in weights for text in examples[kind]), "planner")
        for kind, chance in weights.items():
            nearest = [max(score, _NOISE) for text, score in alike.items() if text in examples[kind]][:2]
            weights[kind] = (chance + 0.01) * math.exp(10 * sum(nearest))
    shapes = dict.fromkeys(("choose", "if", *shape_of.values()), 0.0)
    for kind, weight in weights.items():
        shapes[shape_of[kind]] += weight / sum(weights.values())
    if shapes["choose"] > shapes["if"] / 2:  # a choice can have two options, but an "if" cannot have three
        shapes["choose"] += shapes.pop("if")
    if shapes.get("delete", 1) < _SURE:
        shapes["query"] = shapes.get("query", 0) + shapes.pop("delete")
    return sorted(shapes.items(), key=lambda item: -item[1])


def _shapes(task: str, sources: Sequence[Source], may_run: bool, has_target: bool) -> dict[str, str]:
    """The shape that each possible kind of task takes on such sources. Tables are queried, and prose has no rows."""
    shapes = dict.fromkeys(("translate", "summarise", "write"), "write")
    if may_run:
        shapes["other"] = "agent"
    main = main_sources(sources)
    if not main:
        return shapes
    forms = {source.form for source in main}
    has_rows = bool(forms & {"table", "log"}) and "text" not in forms
    are_few_texts = forms == {"text"} and len(sources) == len(main) < 3
    is_prose = are_few_texts or (forms == {"text", "list"} and are_short(main))
    is_read_whole = not has_rows and "folder" not in forms
    names_a_table = any(map(mentions.is_table, mentions.paths(task)))
    shapes["filter"] = "answer" if is_prose else "query"
    shapes["calculate"] = shapes["filter"]
    shapes["sort"] = "choose" if is_prose else "query"
    shapes["extract"] = "write" if is_prose and not names_a_table else "query"
    shapes["question"] = "query" if has_rows else "answer"
    if len(main) > 1:
        shapes["lookup"] = "lookup" if is_read_whole and are_short(main) else shapes["question"]
    shapes["choose"] = "choose" if is_read_whole else "query"
    if len(main) == 1 or "folder" not in forms:
        shapes["if"] = "if"
    shapes["replace"] = "replace"
    if mentions.commands(task) and any(is_code(source.paths) for source in sources):
        shapes["fix"] = "fix"
    if "folder" in forms:
        shapes["delete"] = "delete"
        if has_target:
            shapes |= {"move": "move", "copy": "copy"}
    return shapes

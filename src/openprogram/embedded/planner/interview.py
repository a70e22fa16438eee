"""From a task to its outline: the likeliest kind of task whose details bear checking."""

import re
from dataclasses import replace

from openprogram.core.advice import denied
from openprogram.core.protocol import RunInfo
from openprogram.embedded.planner import details
from openprogram.embedded.planner.changes import replacement
from openprogram.embedded.planner.outline import (
    Answer,
    Count,
    Describe,
    Fix,
    Outline,
    Pursue,
    Replace,
    Rewrite,
    Select,
    Source,
    Step,
    Target,
    Total,
)
from openprogram.embedded.planner.places import Places
from openprogram.embedded.planner.questions import PlanRejected, weigh
from openprogram.errors import OpenProgramError

KINDS = (
    *("filter", "count", "sum", "rank", "extract", "classify", "describe"),
    *("rewrite", "replace", "if", "lookup", "answer", "fix", "other"),
)

# A task of such a kind nearly always has one of these words. The model alone confuses these kinds with others.
_CUES = {
    "count": r"how (?:many|often)|count|number of|多少|几|数",
    "rank": r"\west\b|\b(?:most|least|top|worst|first|last|max|min|sort|order|rank)|\wer\b.* or |最|排",
    "if": r"\b(?:if|when|whether|otherwise|unless|should|else|or|depending|in case)\b|如果|若|否则|是否|就",
}
_SUPERLATIVE = re.compile(
    r"\b(?:the|is|was) (?:(?!inter|[cp]\w+test|manif|dig)\w{2,}[^u\W]est|best|worst|most|least)\b"
    r"|最(?!少|多\s*\d|后|近|终)",
    re.IGNORECASE,
)
_EACH = re.compile(r"\b(?:each|every|all|list|table|rows?)\b|\.csv|每|逐|所有", re.IGNORECASE)
_ALTERNATIVES = re.compile(r"\b(?:either|whether|as|label\w*)\b[^.]+\bor\b|还是", re.IGNORECASE)
_ONE_FACT = re.compile(r"(?:what|when|where|why)\b(?! (?:\w+s|are|were)\b(?<! is)(?<! was)(?<! does))", re.IGNORECASE)
_GROUPED = re.compile(r"\b(?:grouped by|per|(?:for|of|in) each) \w|分别", re.IGNORECASE)
_ONE_BY_ONE = re.compile(r"\b(?:each|every|per)\b|每|各|逐", re.IGNORECASE)
_SUMMARY = re.compile(
    r"summar|gist|digest|description|main (?:point|idea)|\b(?:bullet|sentence)\b|概括|总结|摘要|简介", re.IGNORECASE
)
_TABLE = re.compile(r"csv|json|column|table", re.IGNORECASE)
_WITHOUT_CUE = 0.1
_WORTH_A_TRY = 0.1  # of the likeliest kind's weight
_LONGEST_TASK = 4000
_LARGER = "Reword or split the task, or choose a larger model with --planner-model"


def outline_of(task: str, around: RunInfo) -> Outline:
    if len(task) > _LONGEST_TASK:
        raise OpenProgramError(
            f"The task has {len(task):,} characters, and the embedded model plans those of up to {_LONGEST_TASK:,}. "
            "Put its material in a file and name that, or choose a larger model with --planner-model"
        )
    places = Places(task, around)
    weights = {kind: weight * _prior(kind, places) for kind, weight in weigh("kind", task, KINDS).items()}
    waiting = [kind for kind in weights if weights[kind] >= _WORTH_A_TRY * max(weights.values())]
    waiting.sort(key=lambda kind: -weights[kind])
    reasons: dict[str, str] = {}
    while waiting:
        if (kind := waiting.pop(0)) in reasons:
            continue
        try:
            return _permitted(_outline(kind, places, around), places, around)
        except PlanRejected as misfit:
            reasons[kind] = str(misfit)
            waiting[:0] = [misfit.instead] if misfit.instead else []
    raise OpenProgramError(f"The embedded model cannot plan this task: {next(iter(reasons.values()))}. {_LARGER}")


def _prior(kind: str, places: Places) -> float:
    task, mentions = places.task, places.mentions
    prior = 1.0 if re.search(_CUES.get(kind, ""), task, re.IGNORECASE) else _WITHOUT_CUE
    if kind == "fix" and mentions.command:
        return 5.0
    if kind == "rank" and _SUPERLATIVE.search(task):
        return 4.0
    if kind == "describe" and _ONE_BY_ONE.search(task) and _SUMMARY.search(task) and not _TABLE.search(task):
        return 15.0
    if kind == "replace" and places.may_write and any(map(places.is_guide_to_code, mentions.named)):
        return 8.0
    if kind == "classify" and _ALTERNATIVES.search(task) and _EACH.search(task):
        return 4.0
    if kind in ("filter", "extract") and _ONE_FACT.match(task) and not _EACH.search(task):
        return _WITHOUT_CUE
    if kind == "if" and any(path.endswith("/") for path in mentions.named):
        return prior * 0.3
    return prior * (0.3 if kind == "other" else 1.0)


def _outline(kind: str, places: Places, around: RunInfo) -> Outline:
    task = places.task
    if kind == "other":
        if "shell" not in around.grants and not around.grants.values("mcp"):
            raise PlanRejected("it is none of the kinds that it knows, and an agent would need --allow shell")
        return Outline(task, Source(), Pursue(), Target())
    if kind == "fix":
        try:
            command, source = places.repair()
        except PlanRejected as misfit:
            raise PlanRejected(str(misfit), instead="rewrite") from None
        return Outline(task, source, Fix(command), Target("edit"))
    target = places.target(kind)
    source = places.source(kind, target)
    are_two_apart = len(source.files) == 2 and len(places.mentions.groups) == 2 and not source.folders
    if kind in ("filter", "extract") and are_two_apart and not target.is_per_file and not _TABLE.search(task):
        raise PlanRejected("its two files play different parts", instead="lookup")
    if kind == "count" and (measure := details.measure(places, source)):
        return Outline(task, source, Total(measure, average=False), target)
    if kind in ("filter", "count", "sum", "rank") or (kind in ("classify", "extract") and _EACH.search(task)):
        source = source if target.is_per_file else places.in_parts(source)
    if (kind == "count" or (kind == "sum" and source.columns)) and _GROUPED.search(task):
        raise OpenProgramError(f"The embedded model cannot plan a figure for each group. {_LARGER}")
    if kind == "replace":
        return replacement(places, source, target)
    _require_fit(kind, source, target)
    if kind == "answer" and target.effect == "reply" and places.wants_changes():
        raise PlanRejected("it asks for changes to files, but none of a kind that it knows", instead="other")
    if target.path.endswith("/"):
        others = [end for end in places.mentions.suffixes if not any(path.endswith(end) for path in source.paths)]
        target = replace(target, suffix="".join(others[:1]))
    step, target = _step(kind, places, source, target)
    selects = source.is_many and kind not in ("classify", "if", "lookup", "answer")
    conditions = details.conditions(places, source, kind) if selects else ()
    return Outline(task, source, step, target, conditions)


def _require_fit(kind: str, source: Source, target: Target) -> None:
    """Neighbouring kinds differ only in whether there are many items, and many results."""
    if target.is_per_file and not source.paths:
        raise PlanRejected("it names no files to work on")
    if kind == "rewrite" and source.is_many and not target.is_per_file:
        raise PlanRejected("it does not say where each file's result goes", instead="describe")
    if target.is_per_file and kind not in ("rewrite", "filter", "classify"):
        raise PlanRejected(
            "it has one result, but names a folder for it", instead="rewrite" * (kind in ("describe", "answer"))
        )
    if target.effect == "delete" and kind != "filter":
        raise PlanRejected("it does not say which files are to be deleted", instead="filter")
    if kind == "filter" and target.effect in ("copy", "move") and not target.path:
        raise PlanRejected("it does not say where the files go", instead="classify")
    needs_many = kind in ("filter", "count", "rank", "describe") and not target.is_per_file
    if (needs_many and not source.is_many) or (kind in ("sum", "extract", "rewrite") and not source.paths):
        raise PlanRejected("it names no files to go through", instead="answer")
    if kind == "lookup" and (source.folders or len(source.files) != 2):
        raise PlanRejected("it does not name two files", instead="answer")


def _step(kind: str, places: Places, source: Source, target: Target) -> tuple[Step, Target]:
    task = places.task
    step: Step
    match kind:
        case "filter":
            step = Select() if target.is_per_file else Select(details.fields(task, source))
        case "extract":
            is_one = not source.is_many and not _EACH.search(task)
            if is_one and not re.search("csv|json", task, re.IGNORECASE):
                raise PlanRejected("it asks for no table", instead="answer")
            step = Select(details.fields(task, source, at_least_one=True), is_table=True, is_one_record=is_one)
        case "count":
            step = Count()
        case "sum" | "rank":
            step = details.calculation(task, source)
        case "classify":
            return details.classification(places, source, target)
        case "describe":
            step = Describe(details.instruction(task, source))
        case "rewrite":
            step = Rewrite(details.instruction(task, source))
        case "if":
            step = details.decision(task, source)
        case "lookup":
            step = details.lookup(task, source)
        case _:
            step = Answer(details.length(task))
    return step, target


def _permitted(outline: Outline, places: Places, around: RunInfo) -> Outline:
    """Name every missing permission now, not after minutes of work."""
    source, target = outline.source, outline.target
    is_used = isinstance(outline.step, Replace | Fix | Pursue) or target.is_per_file or source.command
    if unused := [path for path in places.mentions.new if path != target.path and not is_used]:
        raise OpenProgramError(
            f"The task names {unused[0]}, which is not in the workspace, and the embedded model plans only one "
            f"result ({target.path}). {_LARGER}"
        )
    needs = []
    if target.effect != "reply" and not places.may_write:
        needs.append("write")
    if (source.command or isinstance(outline.step, Fix)) and "shell" not in around.grants:
        needs.append("shell")
    if source.url and "http" not in around.grants and not around.grants.values("http"):
        needs.append("http")
    if needs:
        raise denied("This task needs more than the run permits", *needs)
    for path in (*source.files, *source.guides):
        places.workspace.resolve(path)
    if target.path:
        places.workspace.resolve(target.path, write=True)
    return outline

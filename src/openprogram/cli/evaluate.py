"""`eval`."""

from json import dumps
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from openprogram.cli.options import Json
from openprogram.cli.output import print_json, print_text, say
from openprogram.core.model import Model
from openprogram.core.text import one_line
from openprogram.errors import Cancelled, Stop
from openprogram.evaluation import Report, Result, evaluate_rows, load_rows, undecided_model
from openprogram.host.state.events import Event

_Set = Literal["checks", "routes", "tasks", "jobs", "table-questions"]

_RESUME_HINT = "The same command goes on from here."
_HEADINGS = (
    "set",
    "kind",
    "right",
    "(warned)",
    "wrong",
    "(silently)",
    "failed",
    "requests",
    "tokens",
    "median s",
    "median CPU s",
)


def evaluate(
    folder: Path,
    /,
    *,
    sets: Annotated[list[_Set] | None, Parameter(name="--set")] = None,
    kind: Annotated[list[str] | None, Parameter(json_list=False)] = None,
    rows: str = "",
    baseline: bool = False,
    fresh: bool = False,
    model: str | None = None,
    judge_model: str | None = None,
    planner_model: str | None = None,
    second_judge: str | None = None,
    timeout: Annotated[float, Parameter(validator=validators.Number(gt=0, lte=86_400))] = 600,
    no_sandbox: bool | None = None,
    json: Json = False,
) -> int:
    """Measure a model on labelled checks, routes and tasks. An interrupted evaluation goes on where it stopped.

    Args:
        folder: Holds checks.jsonl, routes.jsonl, tasks.jsonl, jobs.jsonl or table-questions.jsonl. Or one such file.
        sets: Only this set. Repeatable.
        kind: Only rows of this kind. Repeatable.
        rows: Only these rows of each set, counted from 0: 0,3-5,20- or 2-/3 for every third from row 2.
        baseline: Use the plain method, one short prompt for each check or route. Tasks are left out.
        fresh: Start again rather than go on.
        model: local, local:FILE.gguf, local:OWNER/REPO/FILE.gguf, openai:NAME, anthropic:NAME or ollama:NAME.
        judge_model: The model that gives verdicts, if not --model.
        planner_model: The model that writes drafts, if not --model.
        second_judge: The model that decides the verdicts and routes that were close.
        timeout: Seconds for each task, over all its attempts.
        no_sandbox: Run tasks unconfined, with all your own rights.
    """
    chosen = load_rows(folder, sets or (), kind or (), rows)
    given = {
        "model": model,
        "judge_model": judge_model,
        "planner_model": planner_model,
        "no_sandbox": no_sandbox,
        "second_judge": second_judge,
    }
    undecided = None if baseline else undecided_model(given)
    ways = [given, given | {"model": Model(undecided, general=True)}] if undecided else [given]
    try:
        report, *others = evaluate_rows(
            chosen,
            ways,
            on_way=_print_way,
            on_result=_print_result,
            listener=_print_notice,
            baseline=baseline,
            fresh=fresh,
            task_seconds=timeout,
        )
    except (Stop, KeyboardInterrupt) as stop:
        interrupted = isinstance(stop, Cancelled | KeyboardInterrupt)
        say(f"Interrupted. {_RESUME_HINT}" if interrupted else f"error: {stop}\n{_RESUME_HINT}")
        if json:
            print_json({"error": {"type": "Cancelled" if interrupted else type(stop).__name__, "message": str(stop)}})
        return 130 if interrupted else 1
    if json:
        compared = {"general": others[0].to_json(), "suits": _suits(report, others[0])} if others else {}
        print_json(report.to_json() | compared)
    else:
        comparison = _comparison(Model(undecided).name, report, others[0]) if undecided else []
        print_text("\n".join([*_report_lines(report), *comparison]))
    return 0


def _print_way(number: int) -> None:
    if number:
        say("Again, with the general Planner and judge")


def _print_notice(event: Event) -> None:
    if event.type == "notice":
        say(event.text)


def _print_result(result: Result) -> None:
    say(f"{result.set} {result.row}: {result.outcome}, {result.seconds:.1f} s. {one_line(result.detail, 160)}".strip())


def _report_lines(report: Report) -> list[str]:
    lines = [f"{miss.set} {miss.row}, {miss.outcome}: {_describe_miss(miss)}" for miss in report.misses]
    if lines:
        lines.append("")
    lines.append(f"{report.model}, plain method" if report.baseline else report.model)
    lines += _totals_table(report)
    if report.escalations:
        lines += ["", "With a second judge that is always right:"]
    for each in report.escalations:
        lines.append(f"{each.set}: {each.accuracy:.0%} right, if it decides the {each.rule} {each.share:.0%}")
    return lines


def _suits(small: Report, general: Report) -> str:
    """The small Planner and judge win a tie, since they read far fewer tokens."""
    return "general" if general.score > small.score else "small"


def _comparison(model: str, small: Report, general: Report) -> list[str]:
    """`model` is the name as the user gave it, by which its table is found."""
    lines = ["", "With the general Planner and judge:", *_totals_table(general), ""]
    if _suits(small, general) == "small":
        return [*lines, "The small Planner and judge suit this model, and it gets them with no setting."]
    return [
        *lines,
        "The general Planner and judge suit this model. To use them, put this in config.toml:",
        f"[models.{dumps(model, ensure_ascii=False)}]",
        "general = true",
    ]


def _totals_table(report: Report) -> list[str]:
    table = [list(_HEADINGS)]
    for total in report.totals:
        right = f"{total.right}/{total.rows} {total.accuracy:4.0%}"
        cpu = "" if total.median_cpu_seconds is None else f"{total.median_cpu_seconds:.1f}"
        counts = (total.right_but_warned, total.wrong, total.silent, total.failed, total.requests, total.tokens)
        table.append(
            [total.set, one_line(total.kind, 30), right, *map(str, counts), f"{total.median_seconds:.1f}", cpu]
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _describe_miss(miss: Result) -> str:
    show = f" (openprogram show {miss.run})" if miss.run else ""
    return f"{one_line(miss.asked, 160)}\n    {one_line(miss.detail, 300)}{show}"

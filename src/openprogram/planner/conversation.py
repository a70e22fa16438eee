"""The one conversation with a capable model: it plans, revises, amends, and writes packages."""

import inspect
from pathlib import Path
from string import Template
from typing import Any

from openprogram.agentic_programming import agent, llm
from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.core.grants import Grants
from openprogram.core.text import one_line
from openprogram.errors import AgentLimitReached
from openprogram.planner.blobs import without_blobs
from openprogram.planner.lint import plain_signature
from openprogram.planner.plan import PackageInfo, Plan, PlanRequest, PreviousAttempt
from openprogram.planner.profile import describe_workspace
from openprogram.planner.querying import query
from openprogram.planner.reply import read_plan
from openprogram.tools import find_passages, list_files, read_file, read_pages, read_table, search_files

_READING_TOOLS = (list_files, read_file, search_files, read_pages, find_passages, read_table, query)
_MAX_TURNS = 12
_ERROR_CHARACTERS = 6000
_RESULT_CHARACTERS = 4000
_CHECKPOINT_CHARACTERS = 24_000
_FIRST_CHECKPOINTS = 20
_LAST_CHECKPOINTS = 35
_FAILED_CHECKPOINTS = 5


def plan(request: PlanRequest) -> Plan:
    try:
        reply = _ask(request, may_read=request.look)
    except AgentLimitReached:
        reply = _ask(request, may_read=False)
    return read_plan(reply, request)


def _ask(request: PlanRequest, *, may_read: bool) -> str:
    prompt = "\n\n".join([*_sections(request), prompt_file("look" if may_read else "no_look")])
    return str(agent(prompt, _READING_TOOLS if may_read else (), system=instructions(), max_iterations=_MAX_TURNS))


def answer_briefly(request: PlanRequest) -> Plan:
    """For a small model, which answers a question from what it is shown, and writes no program for it."""
    assert request.subject is not None
    sections = [f"# Task\n{request.task}", *_program(request.subject), f"# Question\n{request.question}"]
    return Plan("", answer=llm("\n\n".join(sections), system=prompt_file("brief_answer")))


def instructions() -> str:
    """`$llm` in the file stands for that function's signature, so the two cannot drift apart."""
    functions = {name: value for name, value in draft_namespace().items() if inspect.isfunction(value)}
    signatures = {name: f"`{name}{plain_signature(function)}`" for name, function in functions.items()}
    return prompt_file("instructions", **signatures)


def prompt_file(file: str, /, **values: str) -> str:
    text = (Path(__file__).parent / "prompts" / f"{file}.md").read_text(encoding="utf-8")
    return Template(text).substitute(values).strip()


def _sections(request: PlanRequest) -> list[str]:
    sections = [f"# This run\n{_granted(request.run_info.grants)}\n{request.budgets}"]
    if request.sandbox_breaks:
        sections.append(f"In this machine's sandbox, these do not work: {'; '.join(request.sandbox_breaks)}.")
    if request.packages:
        sections.append(prompt_file("packages", packages="\n".join(map(_package, request.packages))))
    sections.insert(0, describe_workspace(request, sum(map(len, sections))))
    if request.package:
        sections.append(prompt_file("package", name=request.package.name, files=request.package.files))
    if request.task:
        sections.append(f"# Task\n{request.task}")
    sections += [f"# Follow-up {number}\n{text}" for number, text in enumerate(request.follow_ups, 1)]
    if request.subject:
        sections += [*_program(request.subject), prompt_file("question", question=request.question)]
    if request.previous:
        sections += [*_program(request.previous), prompt_file("amend" if request.previous.amending else "failed")]
    return sections


def _granted(grants: Grants) -> str:
    return f"Permissions already granted: {', '.join(grants.permissions) or 'none beyond reading the workspace'}."


def _package(package: PackageInfo) -> str:
    lines = [
        f"from workflows.{package.name} import {package.name}",
        one_line(package.signature, 600),
        one_line(package.description, 400),
    ]
    facts = {
        "It was made for this task only": package.first_task,
        "Its limits": "; ".join(package.limits),
        "It returns": package.returns,
        "It needs": ", ".join(package.permissions),
        "Its dependencies": ", ".join(package.dependencies),
    }
    lines += [f"{label}: {one_line(text, 1000)}" for label, text in facts.items() if text]
    return "\n    ".join(lines)


def _program(previous: PreviousAttempt) -> list[str]:
    code = previous.code.strip() or "# Your reply had no code in it."
    sections = [f"# The program so far\n````python\n{code}\n````"]
    if previous.result:
        sections.append(f"## Its result\n{_shorten(previous.result, _RESULT_CHARACTERS)}")
    if previous.items:
        sections.append(f"## Its items\n{_shorten(previous.items, _RESULT_CHARACTERS)}")
    if previous.corrections:
        sections.append(prompt_file("corrections", corrections=_shorten(previous.corrections, _RESULT_CHARACTERS)))
    if previous.error:
        sections.append(f"## Its error\n{_shorten(previous.error, _ERROR_CHARACTERS)}")
    if previous.checkpoints:
        sections.append(f"## Checkpoints of the latest attempt that ran\n{_checkpoints(previous.checkpoints)}")
    return sections


def _checkpoints(entries: tuple[dict[str, Any], ...]) -> str:
    failed = [entry for entry in entries if "error" in entry][:_FAILED_CHECKPOINTS]
    chosen = (*entries[:_FIRST_CHECKPOINTS], *failed, *entries[-_LAST_CHECKPOINTS:])
    kept = {entry["call_index"]: entry for entry in chosen}
    room = min(2000, _CHECKPOINT_CHARACTERS // (2 * len(kept)))
    lines = []
    for index, entry in sorted(kept.items()):
        ending = f"raised {entry['error']}" if "error" in entry else f"-> {entry['result']!r}"
        lines.append(f"{index}. {entry['fn']}({_shorten(entry['prompt'], room)!r}) {_shorten(ending, room)}")
    if len(kept) < len(entries):
        lines.append(f"({len(entries) - len(kept)} more are not shown.)")
    return "\n".join(lines)


def _shorten(text: str, room: int) -> str:
    text = without_blobs(text)
    if len(text) <= room:
        return text
    return f"{text[: room // 2]} [{len(text) - room} characters left out] {text[-(room // 2) :]}"

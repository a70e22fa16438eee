"""The Planner as author: `create`, `save` and `revise`. Each commits only what has passed."""

import ast
import contextlib
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from openprogram.agentic_programming.namespace import draft_namespace
from openprogram.authoring import scaffold
from openprogram.authoring.conversation import Conversation, Proposal
from openprogram.authoring.lifecycle import Report
from openprogram.authoring.lifting import as_module, lift
from openprogram.authoring.recorded import Solved, first_scene, read_solved
from openprogram.authoring.rehearsal import MAIN_TESTS, Scene, is_generated, sample_scene, tested
from openprogram.authoring.syntax import names_in
from openprogram.core.grants import Grants
from openprogram.core.settings import Settings
from openprogram.core.text import one_line
from openprogram.errors import ModelError, Refused, Stop
from openprogram.host.events import Listener
from openprogram.host.in_process import command_runtime
from openprogram.host.model_pool import ModelPool
from openprogram.journal import ErrorInfo, open_journal
from openprogram.packages.manifest import PROVIDED, Manifest, read_manifest
from openprogram.packages.repository import commit_snapshot, create_repository, require_unused
from openprogram.packages.snapshot import Snapshot, catalog_folder, committed, has_uncommitted_edits, package_folder
from openprogram.packages.source import entry, parameters, parse
from openprogram.planner import FailedAttempt, Plan, write_plan
from openprogram.planner.look import look_at
from openprogram.sandbox import backends

Candidate = tuple[Snapshot | None, Report]
Propose = Callable[[str | None], Proposal]

_NEEDS = {"write_file": "write", "edit_file": "write", "run_command": "shell", "fetch_url": "http"}
_WRITES_ITSELF = re.compile(r"""\.write_(text|bytes)\(|\bopen\([^)\n]*,\s*(mode=)?["'][wax]|\bshutil\.(copy|move)""")
_MAX_REQUEST_CHARACTERS = 100_000
_MAX_SHOWN_CHARACTERS = 60_000


def create_package(task: str, name: str | None, given: Mapping[str, Any], on_event: Listener | None = None) -> Report:
    """Have the Planner write a package for tasks like this one. `given` are settings, as flags would give them."""
    _require_text("task", task)
    settings = Settings.load(given)
    chosen = _name_for(task) if name is None else name
    require_unused(chosen)

    def build(proposal: Proposal) -> Candidate:
        return _new_package(proposal, chosen, task, settings)

    with _planner(f"create {chosen}", given, on_event):
        if settings.planner_is_embedded:
            propose = _drafting(task)
        else:
            files = look_at(settings.workspace, task).describe(task)
            request = scaffold.fill("planner_create", task=task, files=files)
            propose = Conversation(chosen, task, request, settings.grants).propose
        candidate = _until_it_passes(chosen, propose, build, settings.max_revisions)
    return _commit_new(candidate, f"Create {chosen}")


def save_run(
    run_id: str, name: str, given: Mapping[str, Any], on_event: Listener | None = None, *, planner: bool = True
) -> Report:
    """Turn a completed run's draft into a package.

    A hosted Planner, if one is set, is asked to generalise it. Without one, or if its version does not pass, Python
    lifts the draft alone.
    """
    require_unused(name)
    with open_journal() as journal:
        solved = read_solved(journal, run_id)
    settings = Settings.load(given)
    approved = [f"dep={dependency}" for dependency in solved.settings.grants.values("dep")]
    settings = settings.changed({"allow": approved})

    def build(proposal: Proposal) -> Candidate:
        return _new_package(proposal, name, solved.task, settings, solved)

    failed = ""
    if planner and not settings.planner_is_embedded:
        request = scaffold.fill("planner_save", task=solved.task or "(not given)", code=solved.code)
        try:
            with _planner(f"save {run_id} {name}", given, on_event):
                propose = Conversation(name, solved.task, request, settings.grants).propose
                candidate = _until_it_passes(name, propose, build, settings.max_revisions)
        except Refused as refusal:
            candidate = None, Report(name, [str(refusal)])
        if candidate[1].ok:
            return _commit_new(candidate, f"Save run {run_id} as {name}")
        failed = f"The run's own draft was saved, since the Planner's version did not pass: {candidate[1].problems[0]}"
    report = _commit_new(_built(name, build, Proposal(solved.code)), f"Save run {run_id} as {name}")
    return replace(report, warnings=[*report.warnings, failed]) if failed and report.ok else report


def revise_package(name: str, request: str, given: Mapping[str, Any], on_event: Listener | None = None) -> Report:
    """Have the Planner change a package. Tests that a person wrote must still pass, unless it replaces them."""
    _require_text("request", request)
    settings = Settings.load(given)
    head = committed(name)
    _require_clean(head)
    listed = Grants.parse(it for it in read_manifest(head).missing(Grants()) if it.startswith("dep="))

    def build(proposal: Proposal) -> Candidate:
        snapshot = _revised(head, proposal)
        if snapshot.files["workflow.py"].split() == head.files.get("workflow.py", b"").split():
            return None, Report(name, ["The Planner's workflow.py is the same as before."])
        return tested(snapshot, [Scene()], settings)

    shown = [
        f"{path}:\n```python\n{content.decode('utf-8-sig', 'replace')}```\n"
        for path, content in sorted(head.files.items(), key=lambda item: item[0] != "workflow.py")
        if path.endswith(".py") and content and not path.endswith("__init__.py") and not is_generated(content)
    ]
    prompt = scaffold.fill("planner_revise", request=request, files="\n".join(shown)[:_MAX_SHOWN_CHARACTERS])
    with _planner(f"revise {name}", given, on_event):
        propose = Conversation(name, request, prompt, listed).propose
        snapshot, report = _until_it_passes(name, propose, build, settings.max_revisions)
    if not (snapshot and report.ok):
        return report
    _require_clean(head)
    folder = package_folder(name)
    changed = [path for path, content in snapshot.files.items() if head.files.get(path) != content]
    if ignored := [path for path in changed if path not in head.files and os.path.lexists(folder / path)]:
        raise Refused(f"{folder / ignored[0]} is not in Git, and the revision would overwrite it. Move it away.")
    commit = commit_snapshot(snapshot, head.commit, f"Revise {name}: {one_line(request, 60)}\n\n{request}")
    snapshot.write(folder, changed)
    for path in head.files.keys() - snapshot.files.keys():
        (folder / path).unlink(missing_ok=True)
    return replace(report, commit=commit, warnings=[*report.warnings, *_lost_parameters(head, snapshot)])


def _lost_parameters(before: Snapshot, after: Snapshot) -> list[str]:
    try:
        old, new = ({parameter.name for parameter in parameters(entry(snapshot))} for snapshot in (before, after))
    except Refused:  # the revision mended a package that had no entry
        return []
    return [
        f"{after.name} no longer takes {name}. Check what calls it: openprogram deps {after.name}"
        for name in sorted(old - new)
    ]


def _until_it_passes(name: str, propose: Propose, build: Callable[[Proposal], Candidate], repairs: int) -> Candidate:
    problems = None
    for _ in range(repairs + 1):
        try:
            proposal = propose(problems)
        except (ModelError, Stop) as error:
            return None, Report(name, [*filter(None, [problems]), f"{type(error).__name__}: {error}"])
        snapshot, report = _built(name, build, proposal)
        if report.ok:
            break
        problems = "\n".join([*report.problems, report.output[-4000:]]).strip()
    return snapshot, report


def _built(name: str, build: Callable[[Proposal], Candidate], proposal: Proposal) -> Candidate:
    if not proposal.code:
        return None, Report(name, [f"The Planner's reply has no code in it. It needs `def {name}(task: str)`."])
    try:
        return build(proposal)
    except Refused as refusal:
        return None, Report(name, [str(refusal)])


def _commit_new(candidate: Candidate, message: str) -> Report:
    snapshot, report = candidate
    return replace(report, commit=create_repository(snapshot, message)) if snapshot and report.ok else report


def _new_package(
    proposal: Proposal, name: str, task: str, settings: Settings, solved: Solved | None = None
) -> Candidate:
    lifted = lift(proposal.code, name, task, _draft_modules())
    docstring = ast.get_docstring(entry(scaffold.package(Manifest(name), lifted, task))) or ""
    is_general = docstring and not any(value.text in docstring for value in lifted.values)
    manifest = Manifest(
        name,
        "0.1.0",
        one_line(docstring.partition("\n")[0] if is_general else lifted.wording or f"The workflow {name}.", 300),
        dependencies=_dependencies(lifted.source, settings.grants),
        permissions=_permissions(lifted.source, solved.settings.grants if solved else settings.grants, solved),
    )
    snapshot = scaffold.package(manifest, lifted, task)
    snapshot = scaffold.with_files(snapshot, {MAIN_TESTS: proposal.tests} if proposal.tests else {})
    snapshot, report = tested(snapshot, [sample_scene(lifted), first_scene(lifted, task, settings, solved)], settings)
    constants = [node.value for node in ast.walk(parse(lifted.source, "workflow.py")) if isinstance(node, ast.Constant)]
    texts = {text for text in constants if isinstance(text, str)} - {docstring, *(v.name for v in lifted.values)}
    left = [v.text for v in lifted.values if v.in_task and any(re.search(v.regex(text), text) for text in texts)]
    warnings = [f"workflow.py still holds {text!r} from the first task. Pass it in as a parameter." for text in left]
    function = entry(snapshot)
    if not any("task" in names_in(node) for node in function.body):
        others = ", ".join(parameter.name for parameter in parameters(function) if parameter.name != "task")
        warnings.append(
            f"{name} does the same whatever its task." + (f" Only --arg changes it: {others}." if others else "")
        )
    return snapshot, replace(report, warnings=[*report.warnings, *warnings])


def _revised(head: Snapshot, proposal: Proposal) -> Snapshot:
    helpers = {"from_task": ".helpers.arguments"} if "helpers/arguments.py" in head.files else {}
    source = as_module(proposal.code, head.name, {**_draft_modules(), **helpers})
    pyproject = head.files["pyproject.toml"].decode("utf-8-sig")
    version = r"""(?m)^(version\s*=\s*["']\d+\.\d+\.)(\d+)"""
    pyproject = re.sub(version, lambda found: f"{found[1]}{int(found[2]) + 1}", pyproject, count=1)
    asked = read_manifest(head).permissions
    before = _permissions(head.files.get("workflow.py", b"").decode(errors="replace"), Grants(), None)
    if more := [it for it in _permissions(source, Grants(), None) if it not in (*asked, *before)]:
        pyproject = scaffold.with_permissions(pyproject, [*asked, *more])
    tests = {MAIN_TESTS: proposal.tests} if proposal.tests else {}
    snapshot = scaffold.with_files(head, {"workflow.py": source, "pyproject.toml": pyproject, **tests})
    if b"## Parameters\n" in head.files.get("README.md", b""):
        table = scaffold.parameter_section(snapshot)
        readme = head.files["README.md"].decode(errors="replace")
        readme = re.sub(
            r"## Parameters\n\n\| Name \| Type \| If left out \|\n(\|.*\n)+", lambda _: table, readme, count=1
        )
        snapshot = scaffold.with_files(snapshot, {"README.md": readme})
    return snapshot


def _permissions(source: str, grants: Grants, solved: Solved | None) -> tuple[str, ...]:
    """What the code is seen to need. A grant of one path belongs to the first task, and is not asked for again."""
    used = {*re.findall(r"\w+", source), *(solved.tools if solved else ())}
    needed = {_NEEDS[tool] for tool in used & _NEEDS.keys()} | ({"write"} if _WRITES_ITSELF.search(source) else set())
    needed |= {"write"} if "shell" in needed and "write" in grants else set()
    needed = {kind for kind in needed if kind in grants or not (solved or grants.values(kind))}
    return tuple(sorted(needed | {it for it in grants.permissions if it.startswith(("http=", "mcp=", "sockets"))}))


def _dependencies(source: str, grants: Grants) -> tuple[str, ...]:
    known = {*sys.stdlib_module_names, "openprogram", "workflows", "pydantic", ""}
    nodes = [node for node in ast.walk(parse(source, "workflow.py")) if isinstance(node, ast.Import | ast.ImportFrom)]
    if all(ast.unparse(node).split()[1].split(".")[0].rstrip(",") in known for node in nodes):
        return ()
    return tuple(name for name in grants.values("dep") if name not in PROVIDED)


def _draft_modules() -> dict[str, str]:
    return {name: ".".join(value.__module__.split(".")[:2]) for name, value in draft_namespace().items()}


def _drafting(task: str) -> Propose:
    """A small model does best at what it is tuned for, which is a draft. Python makes that general."""
    plans: list[Plan] = []

    def propose(problems: str | None) -> Proposal:
        if plans and plans[-1].final:
            raise ModelError("This model cannot repair its draft. Reword the task, or use a larger --planner-model.")
        failed = None if problems is None else FailedAttempt(plans[-1].code, ErrorInfo("CheckFailed", problems), [])
        plans.append(write_plan(task, failed))
        return Proposal(plans[-1].code)

    return propose


@contextlib.contextmanager
def _planner(command: str, given: Mapping[str, Any], on_event: Listener | None) -> Iterator[None]:
    """A run for the Planner's requests. A `Stop` has been reported by the time that the run raises it again."""
    settings = Settings.load(given)
    if not settings.no_sandbox:
        backends.choose()  # no request is paid for if its answer could not be tested
    with contextlib.closing(ModelPool(settings)) as models:
        models.check(models.get(None, "planner"))
    try:
        with command_runtime(command, on_event=on_event, **given):
            yield
    except Stop as stop:
        if stop.status == "cancelled":
            raise KeyboardInterrupt from None


def _name_for(task: str) -> str:
    words = re.findall(r"[a-z]{4,}", re.sub(r"\S*[/.]\w\S*|\S+/", "", task.lower()))
    words = [
        word
        for word in words
        if word not in ("which", "what", "each", "that", "this", "with", "from", "into", "please")
    ]
    stem = "_".join(words[:3])[:48] if len(words) > 1 else "_".join(["new", *words, "package"])[:48]
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(catalog_folder() / name))


def _require_text(what: str, text: str) -> None:
    if not text.strip() or len(text) > _MAX_REQUEST_CHARACTERS:
        raise Refused(f"The {what} must have between 1 and {_MAX_REQUEST_CHARACTERS:,} characters.")


def _require_clean(head: Snapshot) -> None:
    if has_uncommitted_edits(head):
        raise Refused(
            f"{head.name} has uncommitted edits, which a revision could overwrite. "
            f"Commit them with `openprogram publish {head.name}`, or move them away."
        )

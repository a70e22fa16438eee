"""What a finished run tells of the package that it could become."""

import contextlib
import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import PurePath
from typing import Any

from openprogram.authoring.defaults import Defaults, with_arguments
from openprogram.authoring.requests import PathUse
from openprogram.changes import changed_paths
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.host.edits.versions import Versions
from openprogram.host.state.run_secrets import masker_for_stored
from openprogram.journal import Attempt, Journal, Run, StoredCall, views
from openprogram.planner.look import look_at
from openprogram.planner.reply import stated_permissions
from openprogram.saved import CHANGE
from openprogram.secrecy.data import masked_data
from openprogram.secrecy.masker import Masker, known_secrets
from openprogram.testing.stage import Scene, is_inside

_NOT_TEXT = re.compile("^%PDF|[\0\udc80-\udcff]")
_MAX_SCENE_CHARACTERS = 200_000
_MAX_WORKSPACE_FILES = 20


@dataclass(frozen=True)
class CompletedRun:
    """A draft that completed, with masks for secrets. `tools` names all that it or its agents called.

    `declared` are the permissions that its plan stated, and `changed` the paths that it changed with no file tool.
    `paths` are those that it gave to file tools.
    """

    draft: Defaults
    settings: Settings
    tools: frozenset[str]
    scene: Scene
    declared: tuple[str, ...]
    changed: list[str]
    paths: frozenset[PathUse]
    result: Any


def read_completed(journal: Journal, run_id: str) -> CompletedRun:
    run = journal.get(run_id)
    attempts = [attempt for attempt in journal.attempts(run_id) if attempt.version]
    code = _finished_draft(run, attempts)
    scene = Scene(arguments=dict(run.target.arguments))
    tools = set()
    paths = set()
    size = 0
    for call in _calls_of_the_draft(journal, run_id, attempts[-1].number):
        if call.kind == "tool" and (call.key or call.source):
            tools.add(call.name)
            made = journal.call(run_id, call.source) if call.source else call
            if made.path:
                paths.add(PathUse("read" if made.effect == "read" else "write", made.path))
        if call.state != "done" or call.kind not in ("tool", "llm", "agent") or size > _MAX_SCENE_CHARACTERS:
            continue
        size += len(call.input or "") + len(call.outcome or "")
        record = journal.call(run_id, call.source) if call.source else call
        _add_to(scene, views.call_info(call), record)
    if size > _MAX_SCENE_CHARACTERS:
        scene = Scene()
    planned = next((attempt for attempt in reversed(attempts) if attempt.planned and attempt.code == code), None)
    declared = (*(planned.permissions if planned else ()), *stated_permissions(code))
    parts = [_task_of(journal, run), code, asdict(scene), list(run.target.args), run.target.arguments]
    task, code, scene_fields, args, arguments = masked_data(parts, masker_for_stored(journal, run, parts))
    return CompletedRun(
        draft=with_arguments(code.removeprefix("\ufeff"), task, tuple(args), arguments),
        settings=run.settings,
        tools=frozenset(tools),
        scene=Scene(**scene_fields),
        declared=declared,
        changed=_changed_without_tools(journal, run),
        paths=frozenset(paths),
        result=run.result,
    )


def _changed_without_tools(journal: Journal, run: Run) -> list[str]:
    """Any version counts, since a library may find its work done. For file tools, the last version's calls tell."""
    workspace = run.settings.workspace
    changed = changed_paths(journal.run_folder(run.id), workspace)
    if not changed:
        return []
    by_tools = set()
    for call in journal.calls(run.id):
        if call.path and call.effect != "read":
            path = PurePath(workspace, call.path)
            by_tools.update([path, *path.parents])
    return [path for path in changed if PurePath(path) not in by_tools]


def _finished_draft(run: Run, attempts: list[Attempt]) -> str:
    if run.target.kind == "package":
        raise Refused(f"Run {run.id} ran the package {run.target.name}. Change that with `openprogram revise`.")
    if run.target.kind == "python":
        raise Refused(f"Run {run.id} ran inside a Python program, so it has no draft. Start with `openprogram init`.")
    last = attempts[-1]
    if run.has_returned and last.code and last.number == views.latest_executed(attempts):
        return last.code
    state = "only planned" if run.status == "completed" else run.status
    raise Refused(f"Run {run.id} is {state}, and only a finished draft is saved. Try `openprogram resume {run.id}`.")


def _task_of(journal: Journal, run: Run) -> str:
    """The task with its follow-ups, since the draft's defaults are the values of them all. It may have none."""
    task = run.target.name
    if run.target.kind != "task":
        given = [*run.target.args, run.target.arguments.get("task")]
        task = next((str(value) for value in given if value), "")
    return CHANGE.join([task, *Versions(journal, run).current.follow_ups]).strip() if task else ""


def _calls_of_the_draft(journal: Journal, run_id: str, attempt: int) -> Iterator[StoredCall]:
    planner_calls = set()
    for call in journal.calls(run_id, attempt, bodies=True):
        if call.kind == "plan" or call.parent in planner_calls:
            planner_calls.add(call.id)
        else:
            yield call


def _add_to(scene: Scene, call: views.CallInfo, record: StoredCall) -> None:
    if call.trait == "verdict":
        return
    if call.kind != "tool":
        scene.replies[str(call.prompt)] = call.result if isinstance(call.result, str) else json.dumps(call.result)
    elif record.path is None:
        scene.returns[call.name] = call.result
    elif _gives_a_files_text(call, record) and is_inside(call.prompt["path"]):
        scene.files.setdefault(call.prompt["path"], call.result)


def _gives_a_files_text(call: views.CallInfo, record: StoredCall) -> bool:
    """Not its rows or its pages, and not a part of it that starts further on."""
    if record.effect != "read" or record.is_glob or not isinstance(call.result, str):
        return False
    return set(call.prompt) <= {"path", "encoding"}


def real_scene(source: str, task: str, settings: Settings, completed: CompletedRun | None) -> Scene:
    """The first task as it really was, for a workflow that made-up text does not satisfy."""
    scene = completed.scene if completed else Scene()
    workspace = completed.settings.workspace if completed else settings.workspace
    on_disk = _named_files(workspace, f"{task} {source}")
    on_disk = masked_data(on_disk, Masker(known_secrets(completed.settings if completed else settings)))
    # What the run read counts, since it may have changed the file since. But it read a document only as text.
    documents = {path: content for path, content in on_disk.items() if _NOT_TEXT.search(content)}
    files = on_disk | scene.files | documents
    return replace(scene, arguments={"task": task, **scene.arguments}, files=files, is_private=True)


def _named_files(folder: str, text: str) -> dict[str, str]:
    """A few files that the text names, or whose folder it names: plain Python's reads leave no record."""
    if not posixpath.isdir(folder):
        return {}
    found = look_at(folder, text).files
    named = [path for path in found if path in text]
    named += [path for path in found if path not in text and _group_of(path) in text]
    files = {}
    room = _MAX_SCENE_CHARACTERS
    for path in named[:_MAX_WORKSPACE_FILES]:
        with contextlib.suppress(OSError):
            content = _content_that_fits(posixpath.join(folder, path), room)
            if content:
                files[path] = content
                room -= len(content)
    return files


def _group_of(path: str) -> str:
    """A file's folder, or a glob such as `*.csv` for one at the top."""
    return posixpath.dirname(path) or f"*{posixpath.splitext(path)[1]}"


def _content_that_fits(path: str, room: int) -> str:
    """All of a file, or the first lines of a text that is too long, or nothing."""
    with open(path, "rb") as file:
        start = file.read(room + 1)
    content = start.decode(errors="surrogateescape")
    if len(start) <= room:
        return content
    if _NOT_TEXT.search(content):
        return ""
    last_line_end = content.rfind("\n", 0, room // 10)
    return content[: last_line_end + 1]

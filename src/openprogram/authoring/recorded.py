"""What a finished run tells of the package that it could become."""

import contextlib
import json
import posixpath
import re
from dataclasses import dataclass, replace

from openprogram.authoring.rehearsal import Scene
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.host.runs.planning import follow_ups
from openprogram.journal import Journal, views
from openprogram.planner.look import look_at

_FILE_TOOLS = (
    *("list_files", "read_file", "read_pages", "read_table", "search_files", "find_passages", "query"),
    *("write_file", "write_table", "edit_file"),
)
_NOT_TEXT = re.compile("^%PDF|[\0\udc80-\udcff]")
_MAX_SCENE_CHARACTERS = 200_000
_MAX_WORKSPACE_FILES = 20


@dataclass(frozen=True)
class CompletedRun:
    """A draft that completed. `tools` are the names of all that it called, its agents' calls included.

    `given_task` says that the run passed the task to the draft, as its first argument.
    """

    task: str
    code: str
    settings: Settings
    tools: frozenset[str]
    scene: Scene
    given_task: bool


def read_completed(journal: Journal, run_id: str) -> CompletedRun:
    run = journal.get(run_id)
    if run.target.kind == "package":
        raise Refused(f"Run {run_id} ran the package {run.target.name}. Change that with `openprogram revise`.")
    if run.target.kind == "python":
        raise Refused(f"Run {run_id} ran inside a Python program, so it has no draft. Start with `openprogram init`.")
    attempts = journal.attempts(run_id)
    number = views.latest_executed(attempts)
    code = attempts[-1].code if attempts[-1].number == number else None
    if run.status != "completed" or not code:
        state = "only planned" if run.status == "completed" else run.status
        raise Refused(
            f"Run {run_id} is {state}, and only a finished draft is saved. Try `openprogram resume {run_id}`."
        )
    first_argument = next((value for value in [*run.target.args, run.target.arguments.get("task")] if value), "")
    task = run.target.name if run.target.kind == "task" else str(first_argument)
    task = " ".join([task, *follow_ups(attempts)[0]]).strip()  # the defaults are the values of all these
    scene, tools, size = Scene(), set(), 0
    planning = set()  # the ids of the Planner's own calls
    for call in journal.calls(run_id, number, bodies=True):
        if call.kind == "plan" or call.parent in planning:
            planning.add(call.id)
            continue
        tools |= {call.name} if call.kind == "tool" and (call.key or call.source) else set()
        if call.state != "done" or call.kind not in ("tool", "llm", "agent") or size > _MAX_SCENE_CHARACTERS:
            continue
        size += len(call.input or "") + len(call.outcome or "")
        _add_to(scene, views.call_info(call))
    scene.arguments.update(run.target.arguments)
    return CompletedRun(
        task,
        code,
        run.settings,
        frozenset(tools),
        scene if size <= _MAX_SCENE_CHARACTERS else Scene(),
        bool(run.target.args),
    )


def real_scene(source: str, task: str, settings: Settings, completed: CompletedRun | None) -> Scene:
    """The first task as it really was, for a workflow that made-up text does not satisfy."""
    scene = completed.scene if completed else Scene()
    on_disk = _named_files((completed.settings if completed else settings).workspace, f"{task} {source}")
    # What the run read counts, since it may have changed the file since. But it read a document only as text.
    documents = {path: content for path, content in on_disk.items() if _NOT_TEXT.search(content)}
    files = on_disk | scene.files | documents
    return replace(scene, arguments={"task": task, **scene.arguments}, files=files, is_private=True)


def _named_files(folder: str, text: str) -> dict[str, str]:
    """A few files that the text names, or whose folder it names: plain Python's reads leave no record."""
    files, room = {}, _MAX_SCENE_CHARACTERS
    found = look_at(folder, text).files if posixpath.isdir(folder) else []
    named = [
        path for path in found if path in text or (posixpath.dirname(path) or f"*{posixpath.splitext(path)[1]}") in text
    ]
    for path in sorted(named, key=lambda path: path not in text)[:_MAX_WORKSPACE_FILES]:
        with contextlib.suppress(OSError), open(posixpath.join(folder, path), "rb") as file:
            content = file.read(room + 1).decode(errors="surrogateescape")
            if len(content) > room or file.read(1):
                content = "" if _NOT_TEXT.search(content) else content[: content.rfind("\n", 0, room // 10) + 1]
            if content:
                files[path] = content
                room -= len(content)
    return files


def _add_to(scene: Scene, call: views.CallInfo) -> None:
    if call.kind != "tool":
        if call.trait != "verdict":
            scene.replies[str(call.prompt)] = call.result if isinstance(call.result, str) else json.dumps(call.result)
    elif call.name not in _FILE_TOOLS:
        scene.returns[call.name] = call.result
    elif call.name == "read_file" and not (path := str(call.prompt["path"])).startswith(("/", "..")):
        scene.files.setdefault(path, str(call.result))

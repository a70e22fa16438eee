"""Write a package's tests by playing it against a stand-in model, and see that they fail when it is broken."""

import ast
import copy
import os
import pprint
import re
import zlib
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from openprogram.authoring.checks import check_snapshot
from openprogram.authoring.confinement import run_confined
from openprogram.authoring.lifecycle import Report, bundle_for_tests, run_tests, verify
from openprogram.authoring.lifting import Lifted
from openprogram.authoring.scaffold import fill, with_files
from openprogram.authoring.values import Value
from openprogram.core.settings import Settings
from openprogram.packages.snapshot import Snapshot
from openprogram.packages.source import is_test, parse

MAIN_TESTS = "tests/test_workflow.py"
_SECOND_TESTS = "tests/test_rehearsal.py"
_STAMP = b"# Generated. `openprogram revise` writes this file anew, unless you have edited it. %08x\n"


@dataclass(frozen=True)
class Scene:
    """What a workflow is played with. Whatever else it asks for is made up.

    `replies` are by prompt and `returns` by tool. `task_alone` are arguments that leave the others to the task.
    """

    arguments: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    replies: dict[str, Any] = field(default_factory=dict)
    returns: dict[str, Any] = field(default_factory=dict)
    task_alone: dict[str, Any] = field(default_factory=dict)


def sample_scene(lifted: Lifted) -> Scene:
    """Values that the first task did not have, so a literal left behind would show."""
    samples = {value.name: _sample(value) for value in lifted.values if value.in_task}
    if not samples:
        return Scene()
    task = re.sub(r"<(\w+)>", lambda slot: str(samples.get(slot[1], slot[0])), lifted.wording)
    ending = next((os.path.splitext(value.text)[1] for value in lifted.values if value.kind == "pattern"), "") or ".txt"
    inputs = [samples[value.name] for value in lifted.values if value.kind == "folder" and value.name != "output_dir"]
    paths = [f"{folder}/{stem}{ending}" for folder in inputs for stem in ("first", "second")]
    files = {} if "list_files" in lifted.source else {path: f"The text of {path}.\n" for path in paths}
    return Scene({"task": task, **samples}, files, task_alone={"task": task})


def tested(snapshot: Snapshot, scenes: list[Scene], settings: Settings) -> tuple[Snapshot, Report]:
    """The package with fresh generated tests beside any others, and whether the whole is fit to commit."""
    kept = {path: content for path, content in snapshot.files.items() if not is_generated(content)}
    snapshot = replace(snapshot, files=kept)
    if problems := check_snapshot(snapshot).problems:
        return snapshot, Report(snapshot.name, problems)
    path = next(path for path in (MAIN_TESTS, _SECOND_TESTS, "tests/test_generated.py") if path not in kept)
    blank = with_files(snapshot, {path: _test_file(snapshot.name, Scene(), "", "")})
    module = f"workflows.{snapshot.name}.{path.removesuffix('.py').replace('/', '.')}"
    job = {"module": module, "scenes": [asdict(scene) for scene in scenes]}
    ending = run_confined("rehearse", bundle_for_tests(blank, settings), snapshot.name, settings, job)
    played, warnings = ending.report, []
    if "cases" in played:
        scene = replace(scenes[played["scene"]], files=played["files"], returns=played["returns"])
        text = _test_file(snapshot.name, scene, played["other_reply"], _test_methods(played["cases"]))
        snapshot = with_files(snapshot, {path: (_STAMP % zlib.crc32(text.encode(errors="replace"))).decode() + text})
        if played["scene"]:
            warnings = [f"{path} holds your own files or replies. Read it before you share the package."]
    elif not any(is_test(other) and "/test" in other and other.endswith(".py") for other in kept):
        problem = f"{snapshot.name} fails when it is played on sample files against a stand-in model."
        return snapshot, Report(snapshot.name, [problem], output=str(played.get("error") or ending.output))
    report = verify(snapshot, settings)
    if report.ok and run_tests(_broken(snapshot), settings).ok:
        problem = f"The tests of {snapshot.name} still pass when its entry does nothing, so they prove nothing."
        report = Report(snapshot.name, [problem])
    return snapshot, replace(report, warnings=[*report.warnings, *warnings])


def _sample(value: Value) -> str | int:
    if value.kind == "number":
        return int(value.text) + 1
    ending = os.path.splitext(value.text)[1]
    samples = {
        "folder": f"sample_{value.name}",
        "path": f"sample_{value.name}{ending}",
        "url": "https://sample.example/",
    }
    return samples.get(value.kind, f"sample {value.name}")


def is_generated(content: bytes) -> bool:
    first, _, rest = content.replace(b"\r\n", b"\n").partition(b"\n")
    return first + b"\n" == _STAMP % zlib.crc32(rest)


def _broken(snapshot: Snapshot) -> Snapshot:
    """The package with an entry that does nothing."""
    tree = copy.deepcopy(parse(snapshot.files["workflow.py"], "workflow.py"))
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name == snapshot.name:
            node.body = [ast.Return(ast.Constant(""))]
    return with_files(snapshot, {"workflow.py": ast.unparse(tree)})


def _test_file(name: str, scene: Scene, other_reply: str, methods: str) -> str:
    data = {"files": scene.files, "replies": scene.replies, "returns": scene.returns, "other_reply": other_reply}
    return fill("test_workflow", name=name, tests=methods, **{key: _source(value, 4) for key, value in data.items()})


def _test_methods(cases: dict[str, Any]) -> str:
    lines: list[str] = []
    seen = []
    for title, (arguments, agree, outcome) in cases.items():
        if outcome and (arguments, outcome) not in seen:
            seen.append((arguments, outcome))
            lines += ["", f"    def test_{title}(self):", f"        arguments = {_source(arguments, 12)}"]
            lines.append(f"        did = play(arguments{'' if agree else ', agree=False'})")
            lines += [f'        self.assertEqual(did["{key}"], {_source(value, 12)})' for key, value in outcome.items()]
    return "\n".join([*lines, ""])


def _source(value: object, indent: int) -> str:
    """A literal, on lines of its own if it is long."""
    text = pprint.pformat(value, width=116 - indent, sort_dicts=False)
    if len(text) < 70:
        return text
    return "(\n" + "".join(f"{' ' * indent}{line}\n" for line in text.split("\n")) + " " * (indent - 4) + ")"

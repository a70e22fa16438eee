"""Write a package's tests by running it against a stand-in model."""

import ast
import contextlib
import copy
import pprint
import zlib
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from openprogram.authoring.checks import check_snapshot
from openprogram.authoring.confinement import run_confined
from openprogram.authoring.lifecycle import Report, bundle_for_tests, run_tests, verify
from openprogram.authoring.scaffold import fill, with_files
from openprogram.authoring.wrapping import names_in
from openprogram.core.settings import Settings
from openprogram.core.text import one_line
from openprogram.packages.snapshot import Snapshot
from openprogram.packages.source import entry, is_test, parse

MAIN_TESTS = "tests/test_workflow.py"
_SECOND_TESTS = "tests/test_rehearsal.py"
_STAMP = b"# Generated. `openprogram revise` writes this file anew, unless you have edited it. %08x\n"


@dataclass(frozen=True)
class Scene:
    """The data that a workflow is run on, with `replies` by prompt and `returns` by tool. All else is made up.

    A scene that `is_private` holds the user's own data.
    """

    arguments: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    replies: dict[str, Any] = field(default_factory=dict)
    returns: dict[str, Any] = field(default_factory=dict)
    is_private: bool = False


def tested(
    snapshot: Snapshot,
    scenes: list[Scene],
    settings: Settings,
    *,
    with_data: bool = False,
    may_be_unplayable: bool = False,
) -> tuple[Snapshot, Report]:
    """The package with fresh generated tests beside any others, and whether the whole is fit to commit.

    The first scene that works is used, but a private one enters a test only `with_data`. Code that fits no scene
    passes only if it has other tests, or `may_be_unplayable` because it is known to have worked.
    """
    name = snapshot.name
    kept = {path: content for path, content in snapshot.files.items() if not is_generated(content)}
    snapshot = replace(snapshot, files=kept)
    if problems := check_snapshot(snapshot).problems:
        return snapshot, Report(name, problems)
    path = next(path for path in (MAIN_TESTS, _SECOND_TESTS, "tests/test_generated.py") if path not in kept)
    played = _play(snapshot, path, scenes, settings)
    if crash := played.get("crash"):
        return snapshot, Report(name, [f"{name} crashes when every judgment is NO: {_last_line(crash)}"], output=crash)
    text, error, warnings = "", str(played.get("error", "")), []
    if raised := played.get("raises"):
        warnings.append(f"{name} raises {raised} when every judgment is NO.")
    if "cases" in played and (with_data or not scenes[played["scene"]].is_private):
        scene = replace(scenes[played["scene"]], files=played["files"], returns=played["returns"])
        text = _test_file(name, scene, played["other_reply"], _test_methods(played["cases"]))
        if scene.is_private:
            warnings.append(f"{path} holds your own files or replies. Read it before you share the package.")
    elif any(is_test(other) and "/test" in other and other.endswith(".py") for other in kept):
        warnings.append(f"No tests were generated, since {name} fails on made-up data: {_last_line(error)}")
    elif ("cases" in played or may_be_unplayable) and _wraps_a_draft(snapshot):
        text = fill("test_entry", name=name)
        hint = " With --with-data, tests hold your own files and replies instead." if "cases" in played else ""
        warnings.append(f"{name} fails on made-up data ({_last_line(error)}), so only its entry is tested.{hint}")
    else:
        problem = f"{name} fails when it is run on made-up files against a stand-in model."
        return snapshot, Report(name, [problem], output=error)
    if text:
        snapshot = with_files(snapshot, {path: (_STAMP % zlib.crc32(text.encode(errors="replace"))).decode() + text})
    report = verify(snapshot, settings)
    if report.ok and not text and run_tests(_broken(snapshot), settings).ok:
        report = Report(name, [f"The tests of {name} still pass when its entry does nothing, so they prove nothing."])
    return snapshot, replace(report, warnings=[*report.warnings, *warnings])


def has_only_entry_test(snapshot: Snapshot) -> bool:
    return any(is_generated(content) and b"class EntryTest" in content for content in snapshot.files.values())


def tested_scene(snapshot: Snapshot) -> Scene:
    """The data in the package's generated tests, which a revision is likely to work on too."""
    values: dict[str, Any] = {}
    for path, content in snapshot.files.items():
        for node in ast.walk(parse(content, path)) if is_generated(content) else ():
            match node:
                case ast.Assign([ast.Name("arguments" | "FILES" | "REPLIES" | "RETURNS" as name)], ast.Dict() as data):
                    with contextlib.suppress(ValueError):
                        values.setdefault(name.lower(), ast.literal_eval(data))
    return Scene(**values)


def _play(snapshot: Snapshot, path: str, scenes: list[Scene], settings: Settings) -> dict[str, Any]:
    """The report of `confined/rehearse.py`."""
    blank = with_files(snapshot, {path: _test_file(snapshot.name, Scene(), "", "")})
    module = f"workflows.{snapshot.name}.{path.removesuffix('.py').replace('/', '.')}"
    job = {"module": module, "scenes": [asdict(scene) for scene in scenes]}
    ending = run_confined("rehearse", bundle_for_tests(blank, settings), snapshot.name, settings, job)
    return ending.report or {"error": ending.output}


def _wraps_a_draft(snapshot: Snapshot) -> bool:
    return "workflow" in names_in(entry(snapshot))


def _last_line(text: str) -> str:
    return one_line(text.strip().rpartition("\n")[2], 200)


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
    for title, (arguments, agree, outcome) in cases.items():
        play = f"play(arguments{'' if agree else ', agree=False'})"
        lines += ["", f"    def test_{title}(self):", f"        arguments = {_source(arguments, 12)}"]
        if isinstance(outcome, str):
            lines += ["        with self.assertRaises(BaseException) as caught:", f"            {play}"]
            lines.append(f"        self.assertEqual(type(caught.exception).__name__, {outcome!r})")
        else:
            lines.append(f"        did = {play}")
            lines += [f'        self.assertEqual(did["{key}"], {_source(value, 12)})' for key, value in outcome.items()]
    return "\n".join([*lines, ""])


def _source(value: object, indent: int) -> str:
    """A literal, on lines of its own if it is long."""
    text = pprint.pformat(value, width=116 - indent, sort_dicts=False)
    if len(text) < 70:
        return text
    return "(\n" + "".join(f"{' ' * indent}{line}\n" for line in text.split("\n")) + " " * (indent - 4) + ")"

"""A package's generated tests: their text, their recordings, and the stamp that shows whether they were edited."""

import pprint
import zlib
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from openprogram.authoring.scaffold import fill, with_files
from openprogram.packages.snapshot import Snapshot
from openprogram.testing.export import parse_export
from openprogram.testing.stage import Scene

MAIN_TESTS = "tests/test_workflow.py"
_TEST_PATHS = (MAIN_TESTS, "tests/test_rehearsal.py", "tests/test_generated.py")
_STAMP = "# Generated. `openprogram revise` writes this file anew, unless you have edited it. {:08x}\n"
_TITLES = {"yes": "does_its_work_on_the_given_arguments", "no": "when_every_judgment_goes_the_other_way"}
_WIDTH = 120


@dataclass(frozen=True)
class Case:
    """One rehearsed run, as `confined/rehearse.py` reports it. `result` is `...` if it differs from run to run.

    The arguments and the result are JSON data. A test `converts` them if the entry takes or gives other types.
    """

    recording: str
    arguments: dict[str, Any]
    converts_arguments: bool
    result: Any = ...
    converts_result: bool = False
    raises: str = ""
    stops_the_run: bool = False


def generated_tests(snapshot: Snapshot) -> list[str]:
    """The paths of the generated test files that are unedited, and whose recordings are too."""
    found = []
    for path, content in snapshot.files.items():
        first_line, newline, rest = content.replace(b"\r\n", b"\n").partition(b"\n")
        if first_line + newline == _stamp(snapshot, path, rest).encode():
            found.append(path)
    return found


def without_generated_tests(snapshot: Snapshot) -> Snapshot:
    for path in generated_tests(snapshot):
        snapshot = _without_test(snapshot, path)
    return snapshot


def recorded_scenes(snapshot: Snapshot) -> list[Scene]:
    """The data in the generated tests, which a revision is likely to work on too."""
    scenes = []
    for test in generated_tests(snapshot):
        path = _recording_path(test, "yes")
        rehearsal = parse_export(snapshot.files[path], path).rehearsal if path in snapshot.files else None
        if rehearsal:
            scenes.append(rehearsal.scene)
    return scenes


def with_replay_tests(snapshot: Snapshot, cases: dict[str, Case]) -> Snapshot:
    path = _free_path(snapshot)
    imports = []
    if any(case.converts_arguments for case in cases.values()):
        imports.append("from pydantic import validate_call\n")
    if any(case.converts_result for case in cases.values()):
        imports.append("from pydantic_core import to_jsonable_python\n")
    methods = [_test_method(path, verdict, case) for verdict, case in cases.items()]
    text = fill("test_replay", name=snapshot.name, imports="".join(imports), tests="\n\n".join(methods))
    recordings = {_recording_path(path, verdict): case.recording for verdict, case in cases.items()}
    return _with_test(snapshot, path, text, recordings)


def with_entry_test(snapshot: Snapshot) -> Snapshot:
    return _with_test(snapshot, _free_path(snapshot), fill("test_entry", name=snapshot.name), {})


def _free_path(snapshot: Snapshot) -> str:
    return next(path for path in _TEST_PATHS if path not in snapshot.files)


def _recording_path(test: str, verdict: str) -> str:
    return f"{test.removesuffix('.py')}.{verdict}.json"


def _with_test(snapshot: Snapshot, path: str, text: str, recordings: dict[str, str]) -> Snapshot:
    snapshot = with_files(_without_test(snapshot, path), recordings)
    stamp = _stamp(snapshot, path, text.encode(errors="replace"))
    return with_files(snapshot, {path: stamp + text})


def _without_test(snapshot: Snapshot, test: str) -> Snapshot:
    dropped = {test, *(_recording_path(test, verdict) for verdict in _TITLES)}
    return replace(snapshot, files={path: content for path, content in snapshot.files.items() if path not in dropped})


def _stamp(snapshot: Snapshot, test: str, text: bytes) -> str:
    """The first line of a generated test. Its checksum covers the `text` below it, and the test's recordings."""
    recordings = [snapshot.files.get(_recording_path(test, verdict), b"") for verdict in _TITLES]
    covered = b"".join([text, *recordings]).replace(b"\r\n", b"\n")
    return _STAMP.format(zlib.crc32(covered))


def _test_method(test: str, verdict: str, case: Case) -> str:
    recording = PurePosixPath(_recording_path(test, verdict)).name
    entry = "validate_call(entry)" if case.converts_arguments else "entry"
    call = f"{entry}(**arguments)"
    if case.converts_result:
        call = f"to_jsonable_python({call}, fallback=repr)"
    replay = f'replayed(HERE / "{recording}")'
    lines = [f"    def test_{_TITLES[verdict]}(self):", _assignment("arguments", case.arguments)]
    if case.raises:
        catch = "self.assertRaises(BaseException) as caught"
        blocks = f"{catch}, {replay}" if case.stops_the_run else f"{replay}, {catch}"  # `replayed` raises a Stop too
        lines.append(f"        with {blocks}:")
        lines.append(f"            {call}")
        lines.append(f"        self.assertEqual(type(caught.exception).__name__, {case.raises!r})")
    elif case.result is ...:
        lines.append(f"        with {replay}:")
        lines.append(f"            {call}  # its result differs from run to run")
    else:
        lines.append(_assignment("expected", case.result))
        lines.append(f"        with {replay}:")
        lines.append(f"            self.assertEqual({call}, expected)")
    return "\n".join(lines)


def _assignment(name: str, value: object) -> str:
    """A statement of a test method, over several lines if the value is long."""
    start = f"        {name} = "
    literal = pprint.pformat(value, width=_WIDTH - len(start), sort_dicts=False)
    return start + literal.replace("\n", "\n" + " " * len(start))

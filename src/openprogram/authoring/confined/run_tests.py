"""Run one package's `unittest` tests, each in a temporary Runtime with no model. Runs inside a worker."""

import contextlib
import importlib.util
import io
import json
import os
import re
import sys
import traceback
import unittest
from pathlib import Path

from openprogram.core.failures import OWN_FOLDER
from openprogram.testing import scripted

_OWN_FRAME = re.compile(rf'^  File "{re.escape(OWN_FOLDER)}.*\n(?:    .*\n)*', re.MULTILINE)


class _Result(unittest.TextTestResult):
    passed = 0

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        self._runtime = contextlib.ExitStack()
        self._runtime.enter_context(scripted([], allow=["write"]))

    def stopTest(self, test: unittest.TestCase) -> None:
        with getattr(self, "_runtime", contextlib.ExitStack()):  # Python 3.12.1 stops skipped tests that never started
            super().stopTest(test)

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.passed += 1

    def printErrors(self) -> None:
        for found in (self.errors, self.failures):
            found[:] = [(test, _OWN_FRAME.sub("", text)) for test, text in found]
        super().printErrors()


def _explain(error: Exception, name: str, folder: Path) -> None:
    """Why a test module did not load, in the packages' own lines."""
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if Path(frame.filename).is_relative_to(folder.parent)]
    print(*traceback.format_list(frames), *traceback.format_exception_only(error), sep="", end="")
    if isinstance(error, ModuleNotFoundError) and error.name == name:
        print(f"Import the package as: from workflows.{name} import {name}")


def main(name: str) -> None:
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    spec = importlib.util.find_spec(f"workflows.{name}")
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    sys.path += [str(folder / "tests"), str(folder)]
    paths = [path.relative_to(folder).with_suffix("") for path in sorted(folder.glob("tests/**/test*.py"))]
    with scripted([], allow=["write"]):
        suite = unittest.TestSuite()
        unloadable = 0
        for path in paths:
            try:
                module = importlib.import_module(".".join(["workflows", name, *path.parts]))
            except unittest.SkipTest:
                continue
            except Exception as error:
                _explain(error, name, folder)
                unloadable += 1
            else:
                suite.addTest(unittest.defaultTestLoader.loadTestsFromModule(module))
        silence = None if suite.countTestCases() else io.StringIO()  # unittest would call no tests OK
        result = unittest.TextTestRunner(silence, resultclass=_Result).run(suite)  # type: ignore[arg-type]
    assert isinstance(result, _Result)
    failed = unloadable + len(result.failures) + len(result.errors) + len(result.unexpectedSuccesses)
    sys.stdout.flush()
    with report:
        json.dump({"passed": result.passed, "failed": failed}, report)
    os._exit(0)  # a thread that a test left running must not hold up the answer


if __name__ == "__main__":
    main(sys.argv[1])

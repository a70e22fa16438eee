import inspect
import json
import subprocess
import sys
from pathlib import Path

import openprogram
from openprogram import aio

CALLER = Path(__file__).with_name("typed_caller.py")


def check(*command, cwd):
    done = subprocess.run([sys.executable, "-m", *command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_mypy_knows_what_calls_return():
    check("mypy", "--strict", "--follow-imports=silent", CALLER, cwd=CALLER.parents[2])


def test_pyright_knows_what_calls_return(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER.read_text())
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"reportUnnecessaryTypeIgnoreComment": "error"}))
    assert "0 errors" in check("pyright", "--pythonpath", sys.executable, cwd=tmp_path)


def test_the_stub_names_every_twin_and_its_parameters():
    stub = Path(aio.__file__).with_suffix(".pyi").read_text()
    stub += "".join(
        inspect.getsource(inspect.getmodule(call)).partition("@overload")[0]
        for call in (openprogram.llm, openprogram.agent)
    )
    for name in aio.__all__:
        assert f"async def {name}(" in stub
        assert [p for p in inspect.signature(getattr(aio, name)).parameters if f"{p}: " not in stub] == []

"""Install OpenProgram into a clean environment outside the checkout, and use it there against a mock provider.

python scripts/check_install.py wheel|git PYTHON
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support.provider import MockProvider  # noqa: E402

MAX_PACKAGES = 52  # raise it only on purpose
PLAN = "```python\ndef workflow():\n    return llm('Shorten this: ' + read_file('note.txt'))\n```"
UV = Path(sys.executable).with_name("uv")


def output_of(*command, status=0, **options):
    ended = subprocess.run(command, capture_output=True, text=True, **options)
    if ended.returncode != status:
        sys.exit(f"{' '.join(map(str, command))} exited with {ended.returncode}:\n{ended.stdout}{ended.stderr}")
    return ended.stdout


def install(source, python, folder):
    """Gives the environment's `bin` folder."""
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        output_of(UV, "build", "--wheel", "--out-dir", folder, ROOT)
        [requirement] = folder.glob("*.whl")
    output_of(UV, "venv", "--python", os.path.abspath(python), folder / "venv", cwd=folder)
    output_of(UV, "pip", "install", "--python", folder / "venv", requirement, cwd=folder)
    return folder / "venv" / "bin"


def check_files(folder):
    [installed] = folder.glob("venv/lib/*/site-packages/openprogram")
    tracked = output_of("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=ROOT / "src" / "openprogram").splitlines()
    assert "py.typed" in tracked
    missing = [name for name in tracked if not (installed / name).is_file()]
    assert not missing, f"The install lacks {missing}"
    count = len(list(installed.parent.glob("*.dist-info")))
    assert count <= MAX_PACKAGES, f"The core install has {count} packages"
    return count


def check_main_job(programs, folder):
    workspace = folder / "workspace"
    workspace.mkdir()
    (workspace / "note.txt").write_text("The launch has moved to October.")
    with MockProvider([PLAN, "October launch"]) as mock:
        env = {"PATH": os.environ["PATH"], "HOME": str(folder / "user"), **mock.env}

        def openprogram(*arguments, status=0):
            command = (programs / "openprogram", *arguments, "--json")
            return json.loads(output_of(*command, status=status, cwd=workspace, env=env))

        assert openprogram("do", "Shorten the note", "--id", "first")["result"] == "October launch"
        assert "moved to October" in mock.prompts[1]
        assert openprogram("resume", "first")["result"] == "October launch"
        assert len(mock.requests) == 2
        openprogram("init", "starter")
        openprogram("publish", "starter")
        assert "[local]" in openprogram("do", "Anything", "--model", "local", status=2)["error"]["message"]


def main(source, python):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        programs = install(source, python, folder)
        count = check_files(folder)
        check_main_job(programs, folder)
    print(f"The {source} install has {count} packages, and ran the main job")


if __name__ == "__main__":
    main(*sys.argv[1:])

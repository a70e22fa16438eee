"""What a run is given to import, and what is refused before it starts."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.packages import commit, entry, git, make_package, write

from openprogram.core.grants import Grants
from openprogram.errors import Refused
from openprogram.packages import Bundle, bundle_draft, bundle_package, commit_log, list_packages

NONE = Grants()


def refusal(target="a", *allow):
    with pytest.raises(Refused) as caught:
        bundle_package(target, Grants.parse(allow))
    return str(caught.value)


def test_a_bundle_holds_what_any_module_reaches_and_nothing_else():
    make_package("a", files={"goals/x.py": "def f():\n    from workflows.b import b\n"})
    make_package("b", top="from workflows.c import c", files={"tests/test_x.py": "from workflows.gone import gone"})
    last = make_package("c")
    make_package("unrelated", toml="broken =")
    bundle = bundle_package("a", NONE)
    assert sorted(bundle.commits) == ["a", "b", "c"]
    assert bundle.commits["c"] == git(last, "rev-parse", "HEAD")
    assert bundle.warnings == []


def test_a_stored_bundle_needs_no_home_and_shadows_another_workflows(tmp_path, home):
    make_package("a", "return 'ours'", files={"数据 1.txt": "text"})
    stored = bundle_package("a", NONE).to_bytes()
    home.rename(tmp_path / "gone")
    write(tmp_path, {"other/workflows/__init__.py": "raise SystemExit('theirs')"})
    [root] = Bundle.from_bytes(stored).unpack(tmp_path / "root")
    code = "from workflows.a import a; print(a.__wrapped__.__name__)"
    env = {"PYTHONPATH": f"{root}:{tmp_path / 'other'}"}
    assert subprocess.run([sys.executable, "-c", code], env=env, capture_output=True).stdout == b"a\n"
    assert (root / "workflows/a/数据 1.txt").read_text() == "text"
    with pytest.raises(Refused, match="Upgrade"):
        Bundle.from_bytes(stored.replace(b"bundle 1", b"bundle 9"))


def test_uncommitted_edits_stay_out_with_a_warning():
    folder = make_package("a", "return 'old'")
    write(folder, {"__pycache__/x.pyc": b"cached"})
    assert bundle_package("a", NONE).warnings == []
    write(folder, {"workflow.py": entry("a", "return 'new'")})
    bundle = bundle_package("a", NONE)
    assert b"'old'" in bundle.snapshots["a"].files["workflow.py"]
    assert "uncommitted" in bundle.warnings[0]


def test_a_revision_is_a_commit_or_a_tag():
    folder = make_package("a")
    first = git(folder, "rev-parse", "HEAD")
    git(folder, "tag", "v1.0")
    commit(folder)
    for revision in (first[:8], "HEAD~1", "v1.0", "1.0"):
        assert bundle_package(f"a@{revision}", NONE).commits == {"a": first}
    for revision in ("nope", "--all", "HEAD:README.md"):
        assert "has no revision" in refusal(f"a@{revision}")


def test_a_revised_draft_keeps_its_pins_and_gains_new_ones():
    folder, _ = make_package("a"), make_package("b", top="from workflows.a import a")
    first = bundle_draft("from workflows.a import a", NONE, None)
    commit(folder)
    second = bundle_draft("from workflows.b import b", NONE, first)
    assert second.commits["a"] == first.commits["a"]
    assert sorted(second.commits) == ["a", "b"]


def test_a_cycle_is_shown_as_its_path():
    for name, called in ("ab", "bc", "ca"):
        make_package(name, top=f"from workflows.{called} import {called}")
    assert "a -> b -> c -> a" in refusal()


@pytest.mark.parametrize(
    ("top", "message"),
    [
        ("from workflows.gone import gone", "a/workflow.py:2 imports workflows.gone, but that package is missing"),
        ("from workflows.b import absent", "imports absent from workflows.b, which exports no such function"),
        ("from workflows.a import a", "a -> a"),
        ("import workflows.b", "is not how packages are imported"),
        ("from workflows import b", "is not how packages are imported"),
        ("from workflows.b import *", "is not how packages are imported"),
        ("from workflows.b.workflow import b", "is not how packages are imported"),
        ("from ..b import b", "reaches outside the package"),
        ("import importlib; importlib.import_module('workflows.b')", "dynamic import"),
        ("from importlib import import_module as load; n = 'b'; load(f'workflows.{n}')", "dynamic import"),
        ("n = 'workflows.b'; __import__(n)", "dynamic import"),
        ("exec('from workflows.b import b')", "dynamic import"),
        ("def broken(:", "a/workflow.py:2: SyntaxError"),
    ],
)
def test_an_import_that_cannot_be_pinned_is_refused(top, message):
    make_package("a", top=top)
    make_package("b")
    assert message in refusal()


def test_a_dynamic_import_of_anything_else_is_allowed():
    make_package("a", top="import importlib; importlib.import_module('json'); TEXT = 'workflows'")
    assert list(bundle_package("a", NONE).commits) == ["a"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pyproject.toml": None}, "has no pyproject.toml"),
        ({"pyproject.toml": "[project"}, "not valid TOML"),
        ({"pyproject.toml": "[project]\nname='a'".encode("utf-16")}, "Save it as UTF-8"),
        ({"pyproject.toml": "project = 1"}, "`project` must be a table"),
        ({"pyproject.toml": "[project]\nname='b'"}, 'Set name = "a"'),
        ({"pyproject.toml": "[project]\nname='a'\ndependencies='six'"}, "must be a list of strings"),
        ({"pyproject.toml": "[project]\nname='a'\n[tool.openprogram]\npermissions=['root']"}, "not a permission"),
        ({"pyproject.toml": "[project]\nname='a'\ndependecies=['six']"}, "Did you mean `project.dependencies`"),
        ({"pyproject.toml": "[project]\nname='a'\n[tool.openprogam]"}, "Did you mean `tool.openprogram`"),
        ({"pyproject.toml": "[project]\nname='a'\n[tools.openprogram]"}, "Did you mean `tool`"),
        ({"pyproject.toml": "[project]\nname='a'\npermissions=['write']"}, "belongs under [tool.openprogram]"),
        ({"workflow.py": "async def a(task): pass"}, "cannot be async"),
        ({"workflow.py": entry("other")}, "defines no function a"),
        ({"__init__.py": ""}, "from .workflow import a"),
    ],
)
def test_a_bad_layout_is_refused(files, message):
    make_package("a", files=files)
    assert message in refusal()


def test_a_manifest_may_have_other_tools_keys_and_spell_its_name_as_a_distribution():
    manifest = """
        [project]
        name = "Paper-Search"
        dynamic = ["version"]
        optional-dependencies.test = ["pytest"]
        entry-points."openprogram.workflows".paper_search = "workflows.paper_search:paper_search"
        [tool.ruff]
    """
    make_package("paper_search", files={"pyproject.toml": manifest})
    assert list(bundle_package("paper_search", NONE).commits) == ["paper_search"]


def test_files_from_windows_work():
    texts = {"pyproject.toml": "[project]\nname = 'a'\n", "workflow.py": entry("a", "return '你好'")}
    make_package("a", files={path: text.replace("\n", "\r\n").encode("utf-8-sig") for path, text in texts.items()})
    assert bundle_package("a", NONE).warnings == []


@pytest.mark.parametrize("name", ["paper-search", "../a", "class", "", "1a"])
def test_a_name_must_be_an_identifier(name):
    assert "not a Python identifier" in refusal(name)


def test_a_package_needs_a_commit_of_its_own(home):
    folder = make_package("a", committed=False)
    assert "has no commit" in refusal()
    (folder / ".git").rename(home / ".git")
    commit(home)
    assert "has no commit" in refusal()


def test_a_link_is_refused():
    folder = make_package("a")
    (folder / "secret").symlink_to("../../config.toml")
    commit(folder)
    assert "a/secret is a symbolic link" in refusal()


def test_one_refusal_names_all_that_is_unapproved():
    make_package("a", top="from workflows.b import b", toml="[tool.openprogram]\npermissions = ['write=out']")
    make_package("b", toml="dependencies = ['Py_PDF>=5', 'openprogram']\n[tool.openprogram]\npermissions = ['shell']")
    assert refusal().endswith("--allow write=out --allow shell --allow dep=py-pdf")
    assert refusal("a", "write", "shell").endswith("again with --allow dep=py-pdf")


def test_nothing_in_a_repository_runs_or_rewrites_a_snapshot(tmp_path):
    files = {".gitattributes": "* filter=x export-subst\nkept.txt export-ignore\n", "kept.txt": "$Format:%H$"}
    folder = make_package("a", files=files)
    marker, script = tmp_path / "ran", folder / ".git/hooks/post-index-change"
    write(folder, {script: f"#!/bin/sh\ntouch {marker}\ncat\n", "README.md": "# b\n"})
    script.chmod(0o755)
    for key in ("filter.x.smudge", "filter.x.clean", "core.fsmonitor", "gpg.program", "core.pager"):
        git(folder, "config", key, script)
    git(folder, "config", "log.showSignature", "true")
    assert bundle_package("a", NONE).snapshots["a"].files["kept.txt"] == b"$Format:%H$"
    assert list_packages()[0].problem is None
    assert commit_log("a")[0].subject == "By hand"
    assert not marker.exists()
    git(folder, "-c", "core.fsmonitor=false", "archive", "--output", os.devnull, "HEAD")
    assert marker.exists()


def test_a_dependency_keeps_its_version_on_another_machine(release, tmp_path, monkeypatch):
    release("1.0")
    make_package("a", toml="dependencies = ['tiny']")
    grants = Grants.parse(["dep=tiny"])
    stored = bundle_package("a", grants).to_bytes()
    release("2.0")
    monkeypatch.setenv("OPENPROGRAM_HOME", str(tmp_path / "elsewhere"))
    bundle = Bundle.from_bytes(stored)
    assert bundle.versions == bundle_draft("", grants, bundle).versions == {"tiny": "1.0"}
    assert "1.0" in Path(bundle.unpack(tmp_path / "root")[1], "tiny.py").read_text()
    assert bundle_draft("import tiny", grants, None).versions == {"tiny": "2.0"}
    with pytest.raises(Refused, match="--allow dep=tiny"):
        bundle.require(NONE)


def test_an_approved_dependency_can_be_imported_in_a_worker(release, cli):
    release("1.0")
    make_package("a", "return tiny.VERSION", top="import tiny", toml="dependencies = ['tiny']")
    assert cli("run", "a", "task", "--allow", "dep=tiny").stdout == "1.0\n"


def test_a_dependency_that_cannot_be_had_is_refused_before_it_is_stored(release, cli):
    release("1.0")
    draft = cli.draft("import tiny\ndef workflow():\n    return 1")
    assert cli("run", draft, "--id", "r").returncode == 1
    assert cli("resume", "r", "--allow", "dep=tiyn").returncode == 2
    assert cli("resume", "r", "--allow", "dep=tiny").stdout == "1\n"
    assert "pinned: tiny 1.0" in cli("show", "r").stdout


def test_a_source_distribution_is_never_built(release, tmp_path):
    with zipfile.ZipFile(release.index / "tiny-1.0.zip", "w") as archive:
        archive.writestr("tiny-1.0/setup.py", f"open({str(tmp_path / 'built')!r}, 'w')")
    make_package("a", toml="dependencies = ['tiny']")
    assert "must have a wheel" in refusal("a", "dep=tiny")
    assert not (tmp_path / "built").exists()


@pytest.mark.parametrize("text", ["tiny @ file:///tiny.whl", "--no-index", "./tiny", "tiny\\n-e .", "tiny --pre"])
def test_a_dependency_is_only_a_name_and_versions(text):
    make_package("a", toml=f'dependencies = ["{text}"]')
    assert "no URL or path" in refusal("a", "dep=tiny")

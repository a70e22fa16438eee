"""Path rules, listing, reading and editing, below the recorded tools."""

import os
import random
import signal
import subprocess
import sys
import time

import pytest

import openprogram
from openprogram.core.globs import matches
from openprogram.core.grants import Grants
from openprogram.errors import PermissionDenied, ToolError
from openprogram.tools import _text
from openprogram.tools.listing import ignored
from openprogram.tools.workspace import Workspace


@pytest.fixture
def root(tmp_path):
    (tmp_path / "my 项目").mkdir()
    return tmp_path / "my 项目"


def make(root, files, *allow):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Workspace(str(root), Grants.parse(allow))


NAMES = [".hidden", "a.py", "app/[id]/page.tsx", "src/b.py", "src/deep/c.md", "src/deep/d.py", "报告 1.md"]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("**/*", NAMES),
        (".", NAMES),
        ("", NAMES),
        ("*", [".hidden", "a.py", "报告 1.md"]),
        ("./*.py", ["a.py"]),
        ("**/*.py", ["a.py", "src/b.py", "src/deep/d.py"]),
        ("src", NAMES[3:6]),
        ("src/", NAMES[3:6]),
        ("src/**", NAMES[3:6]),
        ("src/*", ["src/b.py"]),
        ("*/*/?.[!p]*", ["src/deep/c.md"]),
        ("**/deep/**/*.md", ["src/deep/c.md"]),
        ("{a.py,src/{b,x}.py}", ["a.py", "src/b.py"]),
        ("app/[id]/page.tsx", ["app/[id]/page.tsx"]),
        ("app/[id]/*.tsx", ["app/[id]/page.tsx"]),
        ("app/[id]", ["app/[id]/page.tsx"]),
        ("报告 1.md", ["报告 1.md"]),
        ("sr", []),
        ("[", []),
    ],
)
def test_listing_and_replay_agree_on_what_a_glob_means(root, pattern, expected):
    workspace = make(root, dict.fromkeys(NAMES, ""))
    assert workspace.list(pattern) == expected
    assert workspace.list(f"{root}/{pattern}") == expected
    assert [name for name in NAMES if matches(workspace.resolve_pattern(pattern), name)] == expected


def test_a_relative_glob_selects_nothing_outside_the_workspace():
    assert not matches("**/*", "/granted/a.txt")
    assert matches("/granted/**/*", "/granted/a.txt")


def test_braces_can_hold_a_range(root):
    assert make(root, {"1.txt": "", "2.txt": "", "3.txt": ""}).list("{1..2}.txt") == ["1.txt", "2.txt"]


def test_hostile_globs_end():
    assert not matches("*a" * 200 + "b", "a" * 250)
    assert not matches("**/a/" * 100 + "b", "a/" * 500 + "c")
    assert not matches("[a]/" * 100 + "b", "a/" * 100 + "c")
    with pytest.raises(ToolError, match="braces"):
        matches("{a,b}" * 40, "a")


def test_gitignore_means_what_it_means_to_git(tmp_path):
    lines = [
        *["*.log", "!keep.log", "build/", "!build/", "/a", "a/b", "b/**", "!b/a", "**/c", "a/**/x.log", "*", "!*/"],
        *[
            "[a-b]",
            "[!a]",
            "?",
            "\\#x",
            "#x",
            "sp\\ ",
            "c   ",
            "!c",
            "a/*",
            "*/keep.log",
            "/*.log",
            "**/",
            "[[:digit:]]",
        ],
        *["a//", "a//b", "[[:xdigit:]]", "[[:punct:]]x", "??", "é", "[é]", "[a", "c\\", "***/c", "//a"],
    ]
    chance = random.Random(7)
    for case in range(90):
        files = {}
        for folder in ["", "a/", "a/b/", "a/b/build/", "b/", "b/a/", "build/"]:
            files |= {folder + name: "" for name in ["x.log", "keep.log", "c", "#x", "sp ", "7", "é", "[a"]}
            if chance.random() < 0.5:
                end = chance.choice(["\n", "\r\n"])
                files[folder + ".gitignore"] = chance.choice(["", "\ufeff"]) + end.join(chance.sample(lines, 3)) + end
        make(tmp_path / f"case{case}", files)
    git = ["git", "-c", "core.excludesFile=/dev/null", "-C", tmp_path]
    subprocess.run([*git, "init", "-q"], check=True)
    listed = subprocess.check_output([*git, "ls-files", "-oz", "--exclude-standard"], text=True)
    assert make(tmp_path, {}).list() == sorted(listed.split("\0")[:-1])
    hidden = set(subprocess.check_output([*git, "ls-files", "-oiz", "--exclude-standard"], text=True).split("\0")[:-1])
    assert ignored(str(tmp_path), [*hidden, *listed.split("\0")[:-1]]) == hidden


@pytest.mark.parametrize("rule", ["data/", "/data", "data/*\n!.gitkeep", "data/**", "*.txt"])
def test_an_ignored_folder_or_file_that_is_named_is_listed(root, rule):
    workspace = make(root, {".gitignore": rule, "data/.gitkeep": "", "data/a.txt": "x", "data/.env": "", "b/c.md": ""})
    assert workspace.list("data/*.txt") == workspace.list("data/a.txt") == ["data/a.txt"]
    assert workspace.list("data") == ["data/.gitkeep", "data/a.txt"]
    assert workspace.list("{b,data}/*.{md,txt}") == ["b/c.md", "data/a.txt"]
    is_in_ignored_folder = rule in ("data/", "/data")
    assert workspace.list("**/*.txt") == ([] if is_in_ignored_folder else ["data/a.txt"])
    assert "data/a.txt" not in workspace.list("**/*")


def test_a_dash_is_the_piped_input(root):
    (root.parent / "piped").write_text("pump 7")
    workspace = Workspace(str(root), Grants(("write",)), str(root.parent / "piped"))
    assert workspace.read(workspace.resolve("-")) == "pump 7"
    assert workspace.search("pump", "-") == ["-:1: pump 7"]
    with pytest.raises(PermissionDenied, match="piped"):
        workspace.resolve("-", write=True)
    with pytest.raises(FileNotFoundError, match="Nothing was piped"):
        make(root, {}).read("-")


def test_a_search_gives_whole_lines_or_an_error(root):
    workspace = make(root, {"a": "VAT" + "x" * (33 << 20), "b": "VAT"})
    with pytest.raises(ToolError, match="32 MiB"):
        workspace.search("VAT")
    assert workspace.search("VAT", cut=True)[1] == "b:1: VAT"


def test_a_search_that_backtracks_ends(root, monkeypatch):
    monkeypatch.setattr(_text, "SEARCH_SECONDS", 0.1)
    with pytest.raises(ToolError, match="taking too long in a"):
        make(root, {"a": "a" * 60 + "!"}).search(r"^(a|aa|a?)+\1$")


def test_linked_folders_are_read_once_and_a_link_that_cannot_be_followed_is_missing(root):
    workspace = make(root, {"store/2025/a.txt": "", "bills/b.txt": ""})
    for link, target in {"old": "../store", "same": "../store", "up": ".", "gone": "../nowhere"}.items():
        (root / "bills" / link).symlink_to(target)
    notices = []
    assert workspace.list("bills/**/*.txt", notices.append) == ["bills/b.txt", "bills/old/2025/a.txt"]
    assert [(notice.missing, notice.about) for notice in notices] == [("file", "bills/gone")]


def test_a_second_listing_sees_new_files_and_edited_ignore_rules(root):
    workspace = make(root, {".gitignore": "a.txt", "d/a.txt": "", "d/b.txt": ""})
    time.sleep(0.1)
    assert workspace.list("**/*") == [".gitignore", "d/b.txt"]
    (root / ".gitignore").write_text("b.txt")
    assert workspace.list("**/*") == [".gitignore", "d/a.txt"]
    (root / "d/c.txt").touch()
    assert workspace.list("**/*") == [".gitignore", "d/a.txt", "d/c.txt"]


def test_secrets_git_and_ways_out_are_neither_listed_nor_read(root):
    (root.parent / "outside.txt").write_text("secret")
    workspace = make(root, {".env": "secret", "d/.env.local": "secret", ".git/config": "secret", "a.txt": "a"})
    for link, target in {"out": "../outside.txt", "up": "..", "env": ".env", "in": "a.txt", "loop": "loop"}.items():
        (root / link).symlink_to(target)
    assert workspace.list() == ["a.txt", "in"]
    assert workspace.search("secret") == []
    assert workspace.resolve("d/../in") == "a.txt"
    for path in ["../outside.txt", "out", "up/outside.txt", str(root.parent / "outside.txt")]:
        with pytest.raises(PermissionDenied, match=r"--allow read=.*outside\.txt"):
            workspace.resolve(path)
    for path in [".env", "d/.env.local", "env", ".ENV"]:
        with pytest.raises(PermissionDenied, match="--env"):
            workspace.resolve(path)
    for pattern in ["../*", "up/*", "*/../../*", "{..,d}/*", "/*", "out", "..", "{/,d}*"]:
        with pytest.raises(PermissionDenied):
            workspace.list(pattern)


def test_grants_open_exactly_what_they_name(root):
    data = root.parent / "data"
    make(root.parent, {"data/a.csv": "1", "data/.env": "", "data2/b.csv": "", "one.txt": "1"})
    workspace = make(root, {}, f"read={data}", f"write={root.parent}/one.txt", f"write={root}/out")
    assert workspace.list("../data") == workspace.list(f"{data}/*.csv") == [f"{data}/a.csv"]
    assert workspace.search("1", "../one.txt") == [f"{root.parent}/one.txt:1: 1"]
    workspace.replace(workspace.resolve("../one.txt", write=True), b"2")
    workspace.replace("out/deep/x", b"3")
    assert (root.parent / "one.txt").read_text() + (root / "out/deep/x").read_text() == "23"
    for path, write in [("../data2/b.csv", False), ("../data/.env", False), ("../data/a.csv", True), ("x", True)]:
        with pytest.raises(PermissionDenied):
            workspace.resolve(path, write=write)


def test_git_and_the_installation_are_never_written(root):
    workspace = make(root, {".git/config": ""}, "write", f"write={os.path.dirname(openprogram.__path__[0])}")
    (root / "link").symlink_to(".git")
    for path in [".git/config", "link/hooks/x", "sub/.git", ".GIT/x", openprogram.__file__]:
        with pytest.raises(PermissionDenied, match="no --allow"):
            workspace.resolve(path, write=True)


@pytest.mark.parametrize("data", [b"a\nb\n", b"\xef\xbb\xbfa\r\nb\r\n", b"a\rb\r"])
def test_text_reads_the_same_however_it_was_saved(root, data):
    workspace = make(root, {"f": data})
    assert workspace.read("f") == "a\nb\n"
    assert workspace.search("^a$") + workspace.search(r"\Ab(?!\s)\Z") == ["f:1: a", "f:2: b"]
    assert workspace.search(r"a\sb") == workspace.search("^$") == []


def test_what_is_not_text_is_an_error_that_names_it(root):
    workspace = make(root, {"png": b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "d/ok": "x"})
    os.mkfifo(root / "pipe")
    with (root / "huge").open("wb") as huge:
        huge.truncate(1 << 30)
    for name in ["png", "pipe", "huge", "d", "missing"]:
        with pytest.raises((ToolError, OSError), match=name) as caught:
            workspace.read(name)
        assert str(root) not in str(caught.value)
    assert caught.type is FileNotFoundError
    warnings = []
    assert workspace.search("x", warn=warnings.append) == ["d/ok:1: x"]
    assert list(map(str, warnings)) == ["search_files skipped a file. huge: Larger than the limit of 64 MiB"]
    with pytest.raises(ToolError, match="png"):
        workspace.search("x", "png")
    with pytest.raises(ToolError, match="not a regular expression"):
        workspace.search("(")


@pytest.mark.parametrize(
    ("data", "old", "new", "expected"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "x\ny\nz", b"\xef\xbb\xbfx\r\ny\r\nz\r\n"),
        (b"a\r\nb\nc\r\nd", "a\nb\nc\nd", "a\nB\nc\nd", b"a\r\nB\nc\r\nd"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "A\nb\nC", b"A\r\nb\nC\r\n"),
        (b"a\nb\r\n", "b", "b\nc", b"a\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\n", "", b"b\r\n"),
        (b"a", "a", "\\1\n", b"\\1\n"),
    ],
)
def test_an_edit_keeps_line_ends_and_the_byte_order_mark(root, data, old, new, expected):
    assert make(root, {"f": data}).edited("f", old, new) == expected


@pytest.mark.parametrize(
    ("old", "hint"), [("aa", "2 times"), ("", "empty"), ("return  1", "Line 2 is close"), ("a\nr", "spaces at the end")]
)
def test_an_edit_must_match_exactly_once(root, old, hint):
    with pytest.raises(ToolError, match=hint):
        make(root, {"f": "aaa \nreturn 1\n"}).edited("f", old, "x")


def test_replace_keeps_the_mode_and_a_kill_leaves_the_old_file_alone(root):
    workspace = make(root, {"run.sh": "old"}, "write")
    (root / "run.sh").chmod(0o751)
    workspace.replace("run.sh", b"new")
    assert (root / "run.sh").stat().st_mode & 0o777 == 0o751
    killed_midway = f"""if True:
        import os
        from openprogram.tools.workspace import Grants, Workspace
        os.fsync = lambda _: os.kill(os.getpid(), 9)
        Workspace({str(root)!r}, Grants(("write",))).replace("run.sh", b"newer")"""
    assert subprocess.run([sys.executable, "-c", killed_midway]).returncode == -signal.SIGKILL
    assert workspace.read("run.sh") == "new"
    assert (os.listdir(root) if sys.platform == "linux" else workspace.list()) == ["run.sh"]


def test_a_wildcard_enters_ignored_folders_only_if_the_named_folder_holds_nothing_else(root):
    files = ["data/now.csv", "data/2024/a.csv", "web/app.ts", "web/node_modules/x.js"]
    workspace = make(root, {".gitignore": "data/**\nnode_modules/", **dict.fromkeys(files, "")})
    assert workspace.list("data/**/*.csv") == ["data/2024/a.csv", "data/now.csv"]
    assert workspace.list("web/**/*.js") == []


def test_a_literal_brace_is_read_as_python_reads_it(root):
    assert make(root, {"a": "fob\nfoo{e}\nfooo"}).search(r"foo{e}|fo{3}") == ["a:2: foo{e}", "a:3: fooo"]

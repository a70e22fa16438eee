"""Where a task's material is, and where its result goes. The model is asked only what the task's paths leave open."""

import csv
import difflib
import fnmatch
import posixpath
import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import get_args

from openprogram.core.protocol import RunInfo
from openprogram.embedded.planner.code_files import is_test
from openprogram.embedded.planner.mentions import find_mentions
from openprogram.embedded.planner.outline import Effect, Source, Target
from openprogram.embedded.planner.questions import PlanRejected, weigh
from openprogram.errors import OpenProgramError
from openprogram.planner.look import look_at
from openprogram.tools.workspace import Workspace

ALL_FILES, _NONE, _REPLY = "all files", "no files", "the reply"
_MOST_OPTIONS = 12
_SURE = 0.8
_ABOUT_ONE_TEXT = ("classify", "if", "lookup", "answer")
_CHANGES_FILES = re.compile(
    r"\b(?:write|save|put|store|append|create|make|update|move|copy|delete|remove|sort|rid)\b|写|存|移|删|复制|放|生成",
    re.IGNORECASE,
)
_HIDDEN = re.compile(r"(?:^|/)(?:\.|__pycache__)")
CODE = (".py", ".js", ".ts", ".sh", ".c", ".go", ".rs", ".rb", ".java")


class Places:
    def __init__(self, task: str, around: RunInfo) -> None:
        self.task = task
        self.workspace = Workspace(around.workspace, around.grants)
        self.files = look_at(around.workspace, task).files
        self.mentions = find_mentions(task, self.files, around.workspace)
        self.may_write = "write" in around.grants or bool(around.grants.values("write"))

    @cached_property
    def _effects(self) -> dict[str, float]:
        return dict.fromkeys(get_args(Effect), 0.0) | weigh("effect", self.task, get_args(Effect))

    def read(self, path: str) -> str:
        return self.workspace.read(self.workspace.resolve(path))

    def wants_changes(self) -> bool:
        """Whether a mere reply would surely leave the task undone."""
        return self.may_write and sum(self._effects[effect] for effect in ("edit", "move", "copy", "delete")) > 0.95

    def is_guide_to_code(self, path: str) -> bool:
        """Whether this is prose that quotes code, in a workspace that has some."""
        is_prose = path.lower().endswith((".md", ".txt", ".rst"))
        return is_prose and any(name.endswith(CODE) for name in self.files) and bool(re.search("`.+`", self.read(path)))

    def target(self, kind: str) -> Target:
        """The model tells saving from editing or replying poorly, so paths and permissions count for more."""
        new, named = self.mentions.new, self.mentions.named
        if kind == "replace" and not (new and new[-1].endswith("/")):
            return Target("edit")
        if not (self.may_write or new or kind == "rewrite" or _CHANGES_FILES.search(self.task)):
            return Target()
        path = self._choose("Where does the result go?", new) if new and kind != "classify" else "".join(new[-1:])
        if path and not self.may_write and self._effects["reply"] > _SURE:
            raise self.missing(path)
        if not path and named and self._effects["reply"] < (_SURE if self.may_write else 1 - _SURE):
            path = self._existing_target(kind)
        if kind in ("filter", "classify") and (not path or path.endswith("/")):
            handlings: tuple[Effect, ...] = ("move", "delete", "copy")
            for effect in handlings:
                if self._effects[effect] > (0.5 if path and effect != "delete" else _SURE):
                    return Target(effect, path)
            return Target("copy", path) if path else Target()
        if path:
            return Target("append" if path in named and self._effects["append"] > 0.3 else "save", path)
        edits = self._effects["edit"] > (0.3 if self.may_write else _SURE)
        return Target("edit") if kind == "rewrite" and edits else Target()

    def source(self, kind: str, target: Target) -> Source:
        mentions = self.mentions
        groups = [kept for group in mentions.groups if (kept := tuple(path for path in group if path != target.path))]
        if lost := [path for path in mentions.new if path != target.path and not groups and not mentions.hinted]:
            raise self.missing(lost[0])
        named = [path for group in groups for path in group]
        files = [path for path in named if not path.endswith("/")]
        if not named and mentions.url:
            return Source(url=mentions.url)
        if mentions.command and kind in _ABOUT_ONE_TEXT and all(path in mentions.command for path in named):
            return Source(command=mentions.command)
        options = [group for group in groups if group[0].endswith("/")]
        if not options and not (files and kind in _ABOUT_ONE_TEXT):
            options = [(path,) for path in mentions.hinted if path.endswith("/") and path != target.path]
        if not options and files:
            options = groups if target.effect == "edit" or kind == "rewrite" else [tuple(files)]
        if not options:
            options = self._unnamed(kind, target)
        question = "What is to be changed?" if target.effect == "edit" else "Where is the material?"
        labels = {" ".join(option): option for option in options}
        chosen = labels[self._choose(question, labels)]
        return self.expand(chosen, [path for path in files if path not in chosen])

    def expand(self, chosen: Iterable[str], others: list[str]) -> Source:
        """The files that the chosen paths stand for. Other files that the task names are no items."""
        folders = tuple("" if path == ALL_FILES else path for path in chosen if path == ALL_FILES or path.endswith("/"))
        if not folders:
            files = tuple(path for path in chosen if path != _NONE)
            return Source(files=files, paths=files, guides=tuple(others))
        paths = [path for folder in folders for path in self.workspace.list(f"{escape(folder)}**/*")]
        apart = [path for path in (*self.mentions.named, *self.mentions.new) if path not in folders]
        skipped = tuple(path for path in apart if path.startswith(folders))
        shown = [path for path in paths if not path.startswith(skipped) and not _HIDDEN.search(path)]
        patterns = [*self.mentions.globs, *(f"*{suffix}" for suffix in self.mentions.suffixes), "*"]
        pattern = next((pattern for pattern in patterns if _matching(shown, pattern)), "")
        if not pattern:
            raise OpenProgramError(f"There are no files in {', '.join(folders) or 'the workspace'}. Check --workspace")
        shown = _matching(shown, pattern)
        hidden = [path for path in paths if _HIDDEN.search(path) and not path.startswith(skipped)]
        endings = {posixpath.splitext(path)[1] for path in shown}
        if hidden and pattern == "*" and len(endings) == 1:
            pattern += endings.pop()
        skipped += tuple(dict.fromkeys(_hidden_part(path) for path in _matching(hidden, pattern)))
        is_flat = all(posixpath.dirname(path) + "/" in folders for path in shown)
        guides = tuple(path for path in others if posixpath.splitext(path)[1] not in CODE)
        return Source(folders, f"{'' if is_flat else '**/'}{pattern}", (), skipped, tuple(shown), guides=guides)

    def in_parts(self, source: Source) -> Source:
        """One file as its rows or lines, where it is a table or a list."""
        if source.folders or len(source.files) != 1:
            return source
        lines = [line for line in self.read(source.files[0]).splitlines() if line.strip()]
        if source.files[0].lower().endswith(".csv") and lines:
            return replace(source, unit="row", columns=tuple(next(csv.reader(lines))))
        is_list = len(lines) > 2 and not source.files[0].endswith((".json", *CODE))
        return replace(source, unit="line") if is_list else source

    def repair(self) -> tuple[str, Source]:
        """The command that is to pass, and the files that may be changed for it."""
        named = [path for path in self.mentions.named if not path.endswith("/")]
        folders = tuple(path for path in self.mentions.named if path.endswith("/"))
        code = [path for path in self.files if path.endswith(CODE)]
        command = self.mentions.command
        tests = [path for path in named if is_test(path) or path in command]
        tests = tests or [path for path in code if is_test(path)]
        if not command and not (tests and tests[0].endswith(".py")):
            raise PlanRejected("it names no command that is to pass")
        shown = "\n".join(map(self.read, tests[:3]))
        others = [path for path in code if path not in tests and not is_test(path)]
        suspects = (
            [path for path in named if path not in tests]
            or [path for path in others if re.search(rf"\b{re.escape(_stem(path))}\b", shown)]
            or [path for path in others if path.startswith(folders)]
            or [path for path in tests if not is_test(path)]
            or others
        )
        if not 0 < len(suspects) <= _MOST_OPTIONS:
            raise PlanRejected("it does not say which file is to be fixed")
        runner = "-m unittest " if "unittest" in shown else "-m pytest " if "def test" in shown else ""
        guides = tuple(path for path in tests[:3] if path not in suspects)
        source = Source(files=tuple(suspects), paths=tuple(suspects), guides=guides)
        return command or f"python3 {runner}{shlex.quote(tests[0])}", source

    def _existing_target(self, kind: str) -> str:
        """Only a sure answer may overwrite a file."""
        groups, hinted = self.mentions.groups, self.mentions.hinted
        if kind == "classify" and len(groups) > 1 and len(groups[-1]) > 1 and groups[-1][-1].endswith("/"):
            return groups[-1][-1]
        named = self.mentions.named
        if len(named) == 1:
            has_other_material = hinted or (kind == "answer" and self._effects["edit"] < 0.5)
            return named[0] if has_other_material and self._effects["save"] + self._effects["append"] > 0.5 else ""
        if kind == "rewrite" and len({path.endswith("/") for path in named}) > 1:
            return ""
        weights = self._weigh("Where does the result go?", [*named, _REPLY])
        best = max(weights, key=weights.__getitem__)
        is_sure = weights[best] > 0.6 and best != _REPLY
        if kind == "rewrite" and is_sure and self._effects["edit"] > 0.9:
            return ""
        return best if is_sure else ""

    def _unnamed(self, kind: str, target: Target) -> list[tuple[str, ...]]:
        hinted = [path for path in self.mentions.hinted if path != target.path]
        if kind == "lookup" and len(hinted) == 2:
            return [tuple(hinted)]
        tops = dict.fromkeys("".join(path.partition("/")[:2]) for path in self.files if not path.startswith("."))
        options = hinted or sorted(set(tops) - {target.path}, key=lambda path: (not path.endswith("/"), path))
        if len(tops) > 1 and kind not in _ABOUT_ONE_TEXT and not all(path.endswith(".csv") for path in options):
            is_one_of_many = target.effect == "edit" and hinted
            options = [path for path in options if is_one_of_many or path.endswith(("/", ".csv"))][:_MOST_OPTIONS]
            options += [] if is_one_of_many else [ALL_FILES]
        elif len(options) > 1 and not hinted:
            options = [*options[:_MOST_OPTIONS], ALL_FILES]
        return [(path,) for path in options + [_NONE] * (not options or kind in _ABOUT_ONE_TEXT)]

    def _weigh(self, question: str, options: list[str]) -> dict[str, float]:
        return weigh("path", f"Task: {self.task}\n{question} {', '.join(options)}", options)

    def _choose(self, question: str, options: Iterable[str]) -> str:
        listed = list(options)
        weights = self._weigh(question, listed) if len(listed) > 1 else {}
        return max(listed, key=lambda option: weights.get(option, 0))

    def missing(self, path: str) -> OpenProgramError:
        self.workspace.resolve(path)
        nearby = {*self.files[:2000], *(posixpath.dirname(name) + "/" for name in self.files[:2000])}
        close = difflib.get_close_matches(path, sorted(nearby), 1, 0.7)
        fix = f"Did you mean {close[0]}?" if close else "Check the name, and --workspace"
        return OpenProgramError(f"The task names {path}, which is not in the workspace. {fix}")


def escape(path: str) -> str:
    """The path as a glob pattern that matches only itself."""
    return re.sub(r"[*?\[{\\]", lambda found: f"\\{found[0]}", path)


def _matching(paths: list[str], pattern: str) -> list[str]:
    return [path for path in paths if fnmatch.fnmatchcase(posixpath.basename(path), pattern)]


def _hidden_part(path: str) -> str:
    found = re.match(r"(?:[^/]*/)*?(?:\.|__pycache__)[^/]*/?", path)
    return found[0] if found else path


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]

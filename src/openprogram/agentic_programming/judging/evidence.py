"""What an agent's tool calls show, for the judge of a `goal`."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from openprogram.agentic_programming.results import cut
from openprogram.core.protocol import Message, ToolCall

ToolUse = tuple[ToolCall, Message]

_READERS = ("list_files", "read_file", "search_files", "fetch_url")
_ONLY_LOOKS = re.compile(r"\s*(?:cat|ls|head|tail|grep|rg|find|echo|pwd|which|wc)\b[^;&]*")
_ON_RUNNING = re.compile(
    r"\b(?:tests?|suite|build|checks?)\b.{0,30}\b(?:pass|succe|green)|\bexits?\b|\bcompiles\b|测试.{0,6}通过",
    re.IGNORECASE,
)
_ON_PASSING = re.compile(rf"{_ON_RUNNING.pattern}|\b(?:passes|succeeds|succeeded)\b", re.IGNORECASE)
_WANTS_FAILURE = re.compile(r"\bfail|\breproduc|non-?zero|\bexit.{0,15}[1-9]|失败|复现", re.IGNORECASE)
_DENIES = re.compile(r"\b(?:not?|none|never|without|fix\w*|pass\w*)\b|n['’]t|[不没无]|通过", re.IGNORECASE)


@dataclass(frozen=True)
class _Command:
    line: str
    exit_code: int | None
    output: str

    def complaint(self) -> str:
        ending = "could not finish" if self.exit_code is None else f"exited with {self.exit_code}"
        return f"`{self.line}` {ending}, and has not passed since. {cut(self.output.strip(), 400)}".strip()


@dataclass(frozen=True)
class Evidence:
    """Tool calls with their results. `could_run` says that the agent was able to run commands."""

    steps: Sequence[ToolUse] = ()
    could_run: bool = False

    @property
    def only_read(self) -> bool:
        return all(call.name in _READERS for call, _ in self.steps)

    def describe(self, characters: int) -> str:
        """The latest calls, and the latest command however long ago it ran. Each cut is marked."""
        if not self.steps:
            return "No command was run." if self.could_run else ""
        most = characters // 600
        earlier, listed = list(self.steps[:-most]), list(self.steps[-most:])
        if all(call.name != "run_command" for call, _ in listed):
            listed = [step for step in earlier if step[0].name == "run_command"][-1:] + listed
        lines, left = [], characters
        for waiting, (call, result) in zip(range(len(listed) - 1, -1, -1), reversed(listed), strict=True):
            share = max(250, (left - 400 * waiting) // min(2, waiting + 1))  # the later the step, the more it shows
            lines.append(f"{cut(call.name, 100)}({cut(call.arguments, 200)}) -> {cut(result.text, share)}")
            left -= len(lines[-1])
        omitted = len(self.steps) - len(listed)
        return "\n".join([f"({omitted} earlier calls are left out.)"] * bool(omitted) + lines[::-1])

    def success(self) -> str:
        """In words, if the last thing done was a command that passed: a small model reads little into a silent 0."""
        last = [step for step in self.steps if step[0].name not in _READERS][-1:]
        return "".join(f"\n`{cut(ran.line, 200)}` ran and passed." for ran in _commands(last) if ran.exit_code == 0)

    def objection(self, condition: str) -> str | None:
        """Why a small model must not be asked: a command failed and has not passed since, or nothing was run."""
        if _wants_failure(condition):
            return None
        if failing := self._failing(condition):
            return failing[-1].complaint()
        ran = any(call.name not in (*_READERS, "write_file", "edit_file") for call, _ in self.steps)
        if self.could_run and not ran and _ON_RUNNING.search(condition):
            return "No command was run that would show it."
        return None

    def contradiction(self, condition: str) -> str | None:
        """Why no model's YES can stand: the condition is that something passes, and a command still fails."""
        if _wants_failure(condition) or not _ON_PASSING.search(condition):
            return None
        failing = self._failing(condition)
        return failing[-1].complaint() if failing else None

    def _failing(self, condition: str) -> list[_Command]:
        failing: list[_Command] = []
        for command in _commands(self.steps):
            if command.exit_code != 0:
                failing.append(command)
                continue
            # A later success excuses a false start, but only a like command excuses one that the condition is about.
            about = (earlier for earlier in failing if _words(earlier.line) & _words(condition))
            failing = [earlier for earlier in about if not _words(earlier.line) & _words(command.line)]
        return failing


def _wants_failure(condition: str) -> bool:
    return bool(_WANTS_FAILURE.search(condition) and not _DENIES.search(condition))


def _commands(steps: Sequence[ToolUse]) -> Iterator[_Command]:
    for call, result in steps:
        if call.name == "run_command" and (found := re.search(r'"command":\s*("(?:[^"\\]|\\.)*")', call.arguments)):
            line = found[1][1:-1]
            code = re.match(r'\{"exit_code": (-?\d+)', result.text)
            if not _ONLY_LOOKS.fullmatch(line):
                yield _Command(line, int(code[1]) if code else None, _output(result.text))


def _output(result: str) -> str:
    try:
        streams = json.loads(result)
        return f"{streams['stdout']}\n{streams['stderr']}"
    except (ValueError, LookupError, TypeError):
        return result


def _words(line: str) -> set[str]:
    """With every way to say "test" as one word, and without the interpreter's name."""
    words = re.findall(r"[a-z]{3,}", line.casefold().replace("测试", " test "))
    return {"test" if "test" in word else word for word in words} - {"python"}

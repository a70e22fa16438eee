"""What an agent's tool calls show, for the judge of a `goal`."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from openprogram.agentic_programming.calls.results import cut
from openprogram.core.protocol import Message, ToolCall

ToolUse = tuple[ToolCall, Message]

READERS = ("list_files", "read_file", "search_files", "fetch_url", "read_pages", "read_table", "find_passages")
_ONLY_LOOKS = re.compile(r"\s*(?:cd [^;&]+&&\s*)?(?:cat|ls|head|tail|grep|rg|find|echo|pwd|which|wc)\b[^;&]*")


@dataclass(frozen=True)
class Command:
    """A command that an agent ran. `exit_code` is None if it did not finish."""

    line: str
    exit_code: int | None
    output: str

    def is_named_in(self, text: str) -> bool:
        return bool(_words(self.line) & _words(text))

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
        return all(call.name in READERS for call, _ in self.steps)

    def describe(self, characters: int) -> str:
        """The latest calls, and the latest command however long ago it ran. Each cut is marked."""
        if not self.steps:
            return "No command was run." if self.could_run else ""
        most = characters // 600
        earlier = list(self.steps[:-most])
        listed = list(self.steps[-most:])
        if all(call.name != "run_command" for call, _ in listed):
            listed = [step for step in earlier if step[0].name == "run_command"][-1:] + listed
        lines = []
        left = characters
        for position, (call, result) in enumerate(reversed(listed), 1):
            waiting = len(listed) - position
            share = max(250, (left - 400 * waiting) // min(2, waiting + 1))  # the later the step, the more it shows
            lines.append(f"{cut(call.name, 100)}({cut(call.arguments, 200)}) -> {cut(result.text, share)}")
            left -= len(lines[-1])
        if omitted := len(self.steps) - len(listed):
            lines.append(f"({omitted} earlier calls are left out.)")
        return "\n".join(reversed(lines))

    def failing(self, condition: str) -> list[Command]:
        """The commands that failed and have not passed since."""
        failing: list[Command] = []
        for command in commands_in(self.steps):
            if command.exit_code != 0:
                failing.append(command)
                continue
            # Any later success clears a false start. A command that the condition names must itself pass.
            named = (earlier for earlier in failing if earlier.is_named_in(condition))
            failing = [earlier for earlier in named if not earlier.is_named_in(command.line)]
        return failing


def commands_in(steps: Sequence[ToolUse]) -> Iterator[Command]:
    """The commands among the steps, without those that only look: a search that finds nothing is no failure."""
    for call, result in steps:
        if call.name != "run_command":
            continue
        if found := re.search(r'"command":\s*("(?:[^"\\]|\\.)*")', call.arguments):
            line = found[1][1:-1]
            code = re.match(r'\{"exit_code": (-?\d+)', result.text)
            if not _ONLY_LOOKS.fullmatch(line):
                yield Command(line, int(code[1]) if code else None, _output(result.text))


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

"""Our messages, which are written for the command line, in the words of the page.

One rule covers them all, stored ones too. A flag or a command that the page has a control for becomes that control.
Advice that names any other is left out. The rule knows how flags and commands are spelt, and no single message.
"""

import re
from dataclasses import fields

from openprogram import errors
from openprogram.core.settings import Settings
from openprogram.journal import ErrorInfo

FIELD_LABELS = {
    "workspace": "Folder",
    "model": "Model",
    "max_calls": "Most calls",
    "max_tokens": "Most tokens",
    "max_cost": "Most dollars",
    "timeout": "Most seconds",
    "sample": "Items to try",
}

_BUTTONS = {
    "resume": "choose Resume",
    "rerun": "choose Rerun",
    "cancel": "choose Cancel run",
    "rm": "choose Remove",
    "revert": "choose Revert under History",
    "history": "open History",
}
_OTHER_FLAGS = """answer arg branch checkpoints cluster code force from id keep latest message overwrite plan-only port
    redo retry-failed reuse set settle stdin uncertain undo with-data with-imports"""
_FLAGS = [*(field.name.replace("_", "-") for field in fields(Settings)), *_OTHER_FLAGS.split()]
_OWN_ERRORS = {*errors.__all__, "CannotPlan", "DraftError", "OtherTask"}

_START = r"""(?<![\w'"/.=-])"""  # what is quoted, or part of a path, is someone's own text
_FLAG = re.compile(rf"{_START}--({'|'.join(_FLAGS)})(?![\w-])")
_COMMAND = re.compile(rf"`?{_START}openprogram [a-z][^`]*`?")
_ALLOW = re.compile(rf"{_START}--allow(?![\w-])(?=( '?(?:read|write|shell|http|sockets|dep|mcp)\b)?)")
_FIELD = re.compile(rf"{_START}--({'|'.join(FIELD_LABELS).replace('_', '-')})(?![\w-])(?: (?:N|DIR|MODEL)\b)?")
_BUTTON = re.compile(rf"( run| use| or)?: openprogram ({'|'.join(_BUTTONS)}) [^\s`-][^\s`]*(?: \d+)?(?=\.?\Z)")
_SENTENCE_END = re.compile(r"(?<=[.?!]) +(?=[A-Z`-])")
_CLAUSE_END = re.compile(r"[,:;] | \(")
_ERROR_NAME = re.compile(r"\b([A-Z]\w*(?:Error|Exception)): ")


def in_page_words(message: str) -> str:
    """What follows the name of an error that is not ours is its author's text, and stays as it is."""
    if "--" not in message and "openprogram " not in message:
        return message
    quoted = (found.start() for found in _ERROR_NAME.finditer(message) if found[1] not in _OWN_ERRORS)
    end = next(quoted, len(message))
    return "\n".join(map(_line, message[:end].split("\n"))) + message[end:]


def cause(error: ErrorInfo) -> str:
    message = error.advice.cause or error.message
    return in_page_words(message) if error.type in _OWN_ERRORS else message


def traceback(error: ErrorInfo) -> str:
    """Its end. The lines of code in it are indented, and the messages are not."""
    lines = error.traceback[-20_000:].split("\n")
    is_ours = error.type in _OWN_ERRORS or error.advice.cause
    return "\n".join(in_page_words(line) if is_ours and line[:1] != " " else line for line in lines)


def _line(line: str) -> str:
    first, *others = map(_with_controls, _SENTENCE_END.split(line))
    return " ".join([_without_advice(first), *(sentence for sentence in others if _mention(sentence) is None)])


def _with_controls(sentence: str) -> str:
    sentence = _BUTTON.sub(_button, sentence)
    sentence = _FIELD.sub(lambda found: f"“{FIELD_LABELS[found[1].replace('-', '_')]}”", sentence)
    return _ALLOW.sub(_permission, sentence)


def _permission(found: re.Match[str]) -> str:
    if found[1] is None:  # the flag as such, with no permission after it
        return "permission"
    return "the permission" if found.start() else "The permission"


def _button(found: re.Match[str]) -> str:
    lead = {None: ":", " or": " or"}.get(found[1], "")
    return f"{lead} {_BUTTONS[found[2]]}"


def _mention(sentence: str) -> int | None:
    """Where the sentence first names a flag or a command."""
    return min((found.start() for found in (_FLAG.search(sentence), _COMMAND.search(sentence)) if found), default=None)


def _without_advice(sentence: str) -> str:
    """A first sentence gives the cause, so only its clauses of advice may go."""
    position = _mention(sentence)
    if position is None:
        return sentence
    ends = [found.start() for found in _CLAUSE_END.finditer(sentence, 0, position)]
    if ends:
        return f"{sentence[: ends[-1]]}."
    return _FLAG.sub(lambda found: f"“{found[1].replace('-', ' ')}”", _COMMAND.sub("the command line", sentence))

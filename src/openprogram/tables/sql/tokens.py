"""SQLite's tokens, nested by their parentheses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\n]*|/\*.*?(?:\*/|$))
    |[xX]?(?:'[^']*')+|(?:"[^"]*")+|(?:`[^`]*`)+|\[[^\]]*\]
    |(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\w*
    |[:@$?]?[\w\x80-\U0010ffff][\w$\x80-\U0010ffff]*
    |->>|->|\|\||<<|>>|<=|>=|<>|!=|==|.""",
    re.DOTALL | re.VERBOSE,
)
_NAME = re.compile(r"[^\W\d]|[\"`\[\x80-\U0010ffff]")


class NotUnderstood(Exception):
    """The statement is not a SELECT that can be parsed. SQLite can usually say why."""


@dataclass(frozen=True)
class Token:
    """`word` is the text in capitals. For a pair of parentheses it is "(", and `inner` has what they hold."""

    text: str
    word: str
    start: int
    end: int
    inner: Sequence["Token"] = ()

    @property
    def is_name(self) -> bool:
        return bool(_NAME.match(self.text)) and not self.word.startswith("X'")

    @property
    def name(self) -> str:
        quote = self.text[0]
        if quote == "[":
            return self.text[1:-1]
        return self.text[1:-1].replace(quote * 2, quote) if quote in "\"'`" else self.text

    @property
    def sql(self) -> str:
        """SQLite would take a misspelt name in double quotes as a string, but not one in backquotes."""
        if self.word == "(":
            return f"({spelled(self.inner)})"
        return backquoted(self.name) if self.text[0] == '"' and self.text[1:] else self.text


def tokenize(sql: str) -> list[Token]:
    levels: list[list[Token]] = [[]]
    for found in _TOKEN.finditer(sql):
        if found[0] == ")":
            if len(levels) == 1:
                raise NotUnderstood("a parenthesis is not opened")
            opening, *inner = levels.pop()
            levels[-1].append(Token("(", "(", opening.start, found.end(), inner))
        elif not found["space"]:
            if found[0] == "(":
                levels.append([])
            levels[-1].append(Token(found[0], found[0].upper(), *found.span()))
    if len(levels) > 1:
        raise NotUnderstood("a parenthesis is not closed")
    return levels[0]


def names_in(sql: str) -> list[tuple[str, bool]]:
    """Each word that may be a name, and whether a point or a parenthesis comes just before it."""
    tokens = (Token(found[0], found[0].upper(), *found.span()) for found in _TOKEN.finditer(sql) if not found["space"])
    return [(token.name, sql.endswith((".", "("), 0, token.start)) for token in tokens if token.is_name]


def split(tokens: Sequence[Token], *words: str) -> list[tuple[str, list[Token]]]:
    """The stretches between these words, each with the word before it. The first has ""."""
    parts: list[tuple[str, list[Token]]] = [("", [])]
    for at, token in enumerate(tokens):
        if token.word in words and _is_keyword(tokens, at):
            parts.append((token.word, []))
        else:
            parts[-1][1].append(token)
    return parts


def _is_keyword(tokens: Sequence[Token], at: int) -> bool:
    before = tokens[at - 1].word if at else ""
    if tokens[at].word == "WINDOW":  # which may also be a column's name
        return [token.word for token in tokens[at + 2 : at + 4]] == ["AS", "("]
    return (before, tokens[at].word) != ("DISTINCT", "FROM")


def listed(tokens: Sequence[Token]) -> list[list[Token]]:
    return [part for _, part in split(tokens, ",")] if tokens else []


def starts_with(tokens: Sequence[Token], *words: str) -> bool:
    return bool(tokens) and tokens[0].word in words


def is_select(tokens: Sequence[Token]) -> bool:
    return starts_with(tokens, "SELECT", "WITH", "VALUES")


def spelled(tokens: Sequence[Token]) -> str:
    return " ".join(token.sql for token in tokens)


def backquoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"

"""Parse an expression by SQLite's precedence, and write it again with a check wherever a value is used as a number."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from openprogram.tables.sql import calls, values
from openprogram.tables.sql.tokens import NotUnderstood, Token, is_select, listed, spelled, split, starts_with
from openprogram.tables.sql.values import Value, as_number, as_truth, joined, number_from, text_from

_LEVELS = (
    "OR",
    "AND",
    "",  # NOT before a value
    "= == != <> IS IN LIKE GLOB MATCH REGEXP BETWEEN ISNULL NOTNULL NOT",
    "< <= > >=",
    "& | << >>",
    "+ -",
    "* / %",
    "|| -> ->>",
    "COLLATE",
)
_PRECEDENCE = {word: level for level, words in enumerate(_LEVELS) for word in words.split()}
_NOT = _LEVELS.index("")
_EQUALITY = _PRECEDENCE["="]
_ORDER = _PRECEDENCE["<"]
_CONCATENATION = _PRECEDENCE["||"]
_END = Token(" ", "", 0, 0)


class Scope(Protocol):
    """What the statement around an expression knows."""

    @property
    def has_errors(self) -> bool: ...

    @property
    def is_ascii(self) -> bool: ...

    def column(self, path: Sequence[Token]) -> Value: ...

    def parameter(self, token: Token) -> Value: ...

    def subquery(self, tokens: Sequence[Token]) -> Value: ...


def parse(tokens: Sequence[Token], scope: Scope) -> Value:
    value, rest = parse_start(tokens, scope)
    if rest:
        raise NotUnderstood(f"{rest[0].text} is unexpected")
    return value


def parse_start(tokens: Sequence[Token], scope: Scope) -> tuple[Value, Sequence[Token]]:
    """The expression at the start, and what follows it, such as an alias or DESC."""
    parser = _Parser(tokens, scope)
    return parser.expression(), tokens[parser.at :]


def window(tokens: Sequence[Token], scope: Scope) -> str:
    """What OVER has in its parentheses."""
    parts = []
    for word, part in split(tokens, "PARTITION", "ORDER"):
        if not (word and starts_with(part, "BY")):
            parts.append(f"{word} {spelled(part)}")
            continue
        terms = []
        for term in listed(part[1:]):
            value, rest = parse_start(term, scope)
            terms.append(f"{(values.as_ordered(value) if word == 'ORDER' else value).sql} {spelled(rest)}")
        parts.append(f"{word} BY {', '.join(terms)}")
    return " ".join(parts)


class _Parser:
    def __init__(self, tokens: Sequence[Token], scope: Scope) -> None:
        self._tokens = tokens
        self._scope = scope
        self.at = 0

    def expression(self, lowest: int = 0) -> Value:
        left = self._operand()
        while (level := _PRECEDENCE.get(self._peek().word, -1)) >= lowest:
            word = self._take().word
            if word in ("AND", "OR"):
                terms = [left, self.expression(level + 1)]
                while self._accept(word):
                    terms.append(self.expression(level + 1))
                left = values.connected(word, terms)
            elif word == "COLLATE":
                left = replace(left, sql=f"{left.sql} COLLATE {self._take().sql}", name="", terms=())
            elif level == _EQUALITY:
                left = self._test(left, word)
            else:
                left = _operation(left, word, self.expression(level + 1))
        return left

    def _peek(self, ahead: int = 0) -> Token:
        return self._tokens[self.at + ahead] if self.at + ahead < len(self._tokens) else _END

    def _take(self, word: str = "") -> Token:
        token = self._peek()
        if token is _END or word not in ("", token.word):
            raise NotUnderstood(f"{word or 'a value'} is missing")
        self.at += 1
        return token

    def _accept(self, word: str) -> bool:
        is_next = self._peek().word == word
        self.at += is_next
        return is_next

    def _test(self, left: Value, word: str) -> Value:
        negation = ""
        if word == "NOT":
            negation = "NOT "
            word = self._take().word
        if word in ("ISNULL", "NOTNULL", "NULL"):
            return number_from(f"{left.sql} {negation}{word}", left)
        if word == "IN":
            return self._membership(left, negation)
        while word.startswith("IS") and self._peek().word in ("NOT", "DISTINCT", "FROM"):
            word += f" {self._take().word}"
        right = self.expression(_ORDER)
        if word == "BETWEEN":
            self._take("AND")
            left, low, high = values.compared(left, right, self.expression(_ORDER))
            return number_from(f"{left.sql} {negation}BETWEEN {low.sql} AND {high.sql}", left, low, high)
        if word == "LIKE":
            sides = [left, right, self.expression(_ORDER)] if self._accept("ESCAPE") else [left, right]
            text, *pattern = sides if self._scope.is_ascii else calls.without_case(sides, right)
            return number_from(f"{text.sql} {negation}LIKE {joined(pattern, ' ESCAPE ')}", *sides)
        if word not in ("GLOB", "MATCH", "REGEXP"):
            differs = word in ("!=", "<>", "IS NOT", "IS DISTINCT FROM")
            left, right = self._equated(left, right, differs=differs), self._equated(right, left, differs=differs)
        return number_from(f"{left.sql} {negation}{word} {right.sql}", left, right)

    def _equated(self, value: Value, other: Value, *, differs: bool) -> Value:
        """A word equals no number. But "not 0" would pass it off as some other number, and an error may be any."""
        if other.is_number and not (value.is_number or value.may_be_odd):
            return values.as_equatable(value)
        if not (value.may_be_odd and other.is_number):
            return value
        if differs and not other.may_be_odd:
            return as_number(value)
        if self._scope.has_errors:
            return values.as_known(value)
        return value if value.is_number else values.as_equatable(value)

    def _membership(self, left: Value, negation: str) -> Value:
        token = self._take()
        if token.word != "(":  # a table
            return number_from(f"{left.sql} {negation}IN {token.sql}", left)
        if is_select(token.inner):
            choices = self._scope.subquery(token.inner)
        else:
            members = self._list(token.inner)
            if left.is_number and not left.name:  # SQLite converts them only for a column
                members = [one if one.is_number else values.as_equatable(one) for one in members]
            choices = values.one_of(f"({joined(members)})", members)
        left = self._equated(left, choices, differs=bool(negation))
        return number_from(f"{left.sql} {negation}IN {choices.sql}", left, choices)

    def _list(self, tokens: Sequence[Token]) -> list[Value]:
        return [parse(part, self._scope) for part in listed(tokens)]

    def _operand(self) -> Value:
        token = self._take()
        if token.word in ("-", "+", "~"):
            value = self.expression(len(_LEVELS))
            if token.word != "+":
                value = as_number(value)
            return values.one_of(f"{token.word} {value.sql}", [value])
        if token.word == "NOT":
            value = as_truth(self.expression(_NOT))
            return number_from(f"NOT {value.sql}", value)
        if token.word == "EXISTS":
            value = self._scope.subquery(self._take("(").inner)
            return number_from(f"EXISTS {value.sql}", value)
        if token.word == "CASE":
            return self._case()
        if token.word == "(":
            return self._parenthesized(token.inner)
        if token.word[0] in ":@$?":
            return self._scope.parameter(token)
        if token.word == "NULL" or token.word.startswith(("'", "X'")):
            return Value(token.text)
        if token.word.lstrip(".")[:1].isdecimal():
            return Value(token.text, is_number=True)
        if not token.is_name:
            raise NotUnderstood(f"{token.text} is unexpected")
        if self._peek().word == "(":
            arguments = self._take().inner
            return self._cast(arguments) if token.word == "CAST" else self._call(token, arguments)
        path = [token]
        while self._accept("."):
            path.append(self._take())
        return self._scope.column(path)

    def _parenthesized(self, tokens: Sequence[Token]) -> Value:
        if is_select(tokens):
            return self._scope.subquery(tokens)
        members = self._list(tokens)
        if len(members) == 1:
            return replace(members[0], sql=f"({members[0].sql})")
        return Value(f"({joined(members)})", is_checked=any(one.is_checked for one in members), members=members)

    def _case(self) -> Value:
        subject = None if self._peek().word == "WHEN" else self.expression()
        branches = []
        tests = []
        results = []
        while self._accept("WHEN"):
            tests.append(self.expression() if subject else as_truth(self.expression()))
            self._take("THEN")
            results.append(self.expression())
            branches.append(f"WHEN {tests[-1].sql} THEN {results[-1].sql}")
        if self._accept("ELSE"):
            results.append(self.expression())
            branches.append(f"ELSE {results[-1].sql}")
        self._take("END")
        if subject:
            subject = self._equated(subject, values.one_of("", tests), differs=False)
            branches.insert(0, subject.sql)
            tests.append(subject)
        return values.one_of(f"CASE {' '.join(branches)} END", results, tests)

    def _cast(self, tokens: Sequence[Token]) -> Value:
        value, rest = parse_start(tokens, self._scope)
        kind = spelled(rest)
        if any(word in kind.upper() for word in ("CHAR", "CLOB", "TEXT", "BLOB")):
            return text_from(f"CAST({value.sql} {kind})", value)
        value = values.as_ordered(value)
        if not value.is_number:  # the usual way to get 12 from "12th"
            value = Value(f"_starting_with_number({value.sql})", is_checked=True)
        return number_from(f"CAST({value.sql} {kind})", value)

    def _call(self, name: Token, tokens: Sequence[Token]) -> Value:
        is_distinct = starts_with(tokens, "DISTINCT")
        (_, arguments), *orders = split(tokens[starts_with(tokens, "DISTINCT", "ALL") :], "ORDER")
        terms = [parse_start(term, self._scope) for _, order in orders for term in listed(order[1:])]
        call = calls.Call(
            name.name.lower(),
            [Value("*")] if starts_with(arguments, "*") else self._list(arguments),
            is_distinct=is_distinct,
            order=[(values.as_ordered(value), spelled(rest)) for value, rest in terms],
        )
        if self._peek().word == "FILTER" and self._peek(1).word == "(":
            self._take()
            call.filter = f" FILTER (WHERE {values.as_filter(parse(self._take().inner[1:], self._scope))})"
        if self._peek().word == "OVER" and (self._peek(1).word == "(" or self._peek(1).is_name):
            self._take()
            over = self._take()
            call.over = f" OVER ({window(over.inner, self._scope)})" if over.word == "(" else f" OVER {over.sql}"
        return calls.rewritten(call)


def _operation(left: Value, word: str, right: Value) -> Value:
    if _PRECEDENCE[word] == _CONCATENATION:
        return text_from(f"{left.sql} {word} {right.sql}", left, right)
    left, right = values.compared(left, right) if _PRECEDENCE[word] == _ORDER else map(as_number, (left, right))
    operator = "* 1.0 /" if word == "/" else word  # to SQLite, 1/2 is 0
    return number_from(f"{left.sql} {operator} {right.sql}", left, right)

"""What a condition asks to be measured, as a small typed structure. A model writes it; nothing in it is executed."""

import ast
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_SIGNS = {ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!=", ast.GtE: ">=", ast.Gt: ">"}
_OPPOSITE = {"<": ">=", "<=": ">", "==": "!=", "!=": "==", ">=": "<", ">": "<="}
_MIRRORED = {"<": ">", "<=": ">=", "==": "==", "!=": "!=", ">=": "<=", ">": "<"}
_MEASURES = {"count", "word", "has", "files", "starts", "ends", "format", "value", "longest", "judge"}
_MAX_LENGTH = 1000


@dataclass(frozen=True)
class Test:
    """`measure(subject) sign number`. What is only true or false measures 1 or 0.

    A `loose` subject may also be present in other words. `part` is what `longest` looks at: a line, say.
    """

    measure: str
    subject: str
    sign: str = ">="
    number: float = 1
    part: str = ""
    loose: bool = False

    def accepts(self, figure: float) -> bool:
        return COMPARISONS[self.sign](figure, self.number)

    @property
    def is_presence(self) -> bool:
        """Whether it asks only if there is any, or only if there is none."""
        return self.number in (0, 1) and self.accepts(0) != self.accepts(1) == self.accepts(2)


@dataclass(frozen=True)
class Group:
    """All of its parts must hold, or else any one."""

    needs_all: bool
    parts: tuple["Formula", ...]


Formula = Test | Group


def parse(source: str) -> Formula | None:
    """The formula, with every `not` folded into its tests. None if the text is not one."""
    if len(source) > _MAX_LENGTH:
        return None
    try:
        return _read(ast.parse(source.strip(), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def tests_of(formula: Formula) -> Iterator[Test]:
    if isinstance(formula, Test):
        yield formula
    else:
        for part in formula.parts:
            yield from tests_of(part)


def changed(formula: Formula, change: Callable[[Test], Test]) -> Formula:
    if isinstance(formula, Test):
        return change(formula)
    return replace(formula, parts=tuple(changed(part, change) for part in formula.parts))


def _read(node: ast.expr) -> Formula:
    match node:
        case ast.BoolOp(op, values):
            return Group(isinstance(op, ast.And), tuple(map(_read, values)))
        case ast.UnaryOp(ast.Not(), operand):
            return _negated(_read(operand))
        case ast.Compare(left, [op], [right]):
            return _comparison(left, op, right)
        case ast.Compare(low, [first, second], [middle, high]):
            return Group(True, (_comparison(low, first, middle), _comparison(middle, second, high)))
        case ast.Constant(bool(holds)):
            return Test("given", str(holds))
        case ast.Call(ast.Name("longest"), [ast.Constant(str(part)), ast.Constant(str(unit))], []):
            return Test("longest", unit, part=part)
        case ast.Call(ast.Name(measure), [ast.Constant(str(subject))], []) if measure in _MEASURES and subject:
            return Test(measure, subject)
    raise ValueError


def _comparison(left: ast.expr, op: ast.cmpop, right: ast.expr) -> Test:
    sign = _SIGNS.get(type(op))
    if sign and isinstance(right, ast.Call):
        left, right = right, left
        sign = _MIRRORED[sign]
    number = ast.literal_eval(right) if isinstance(right, ast.Constant | ast.UnaryOp) else None
    test = _read(left) if isinstance(left, ast.Call) else None
    if not (sign and isinstance(test, Test) and isinstance(number, int | float) and abs(number) < 1e15):
        raise ValueError
    return replace(test, sign=sign, number=number)


def _negated(formula: Formula) -> Formula:
    if isinstance(formula, Test):
        return replace(formula, sign=_OPPOSITE[formula.sign])
    return Group(not formula.needs_all, tuple(map(_negated, formula.parts)))

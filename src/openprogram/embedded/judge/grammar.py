"""The grammar of a condition's formula. It offers a small model only the condition's own words and numbers."""

import json
import re

from openprogram.agentic_programming.judging.compute import FORMATS
from openprogram.agentic_programming.judging.units import HAN, PARTS, UNITS
from openprogram.embedded.judge import wording

_PIECE = re.compile(rf"\s*(?:[{HAN}]|[^\W{HAN}]+|\S)")
_RULES = r"""
root ::= "judge" | term (joint term){0,5}
joint ::= " and " | " or "
term ::= "not "? (test | "(" "not "? test (joint "not "? test){1,3} ")")
test ::= quantity bound | number below quantity below number | (count | mention) bound? | fact
quantity ::= count | "value(\"" ("year" | span) "\")" | "longest(\"" part "\", \"" unit "\")"
count ::= "count(\"" (unit | span) "\")"
mention ::= ("word" | "has" | "files") "(\"" (span | mark) "\")"
fact ::= ("starts" | "ends") "(\"" (span | mark) "\")" | "format(\"" format "\")" | "judge(\"" span "\")"
bound ::= (" < " | " <= " | " == " | " != " | " >= " | " > ") number | " == 0" | " > 0" | " >= 1"
below ::= " < " | " <= "
mark ::= [.,!?:;()#*@-] | "\\\""
"""


def formula_grammar(condition: str) -> str:
    pieces = _PIECE.findall(condition)
    alternatives = {
        "number": [f"{number.value:.15g}" for number in wording.numbers(condition)] or ["0"],
        "unit": [unit.name for unit in UNITS.values() if unit.is_named_in(condition)] or ["words"],
        "part": list(PARTS),
        "format": list(FORMATS),
    }
    rules = [f"{name} ::= {' | '.join(map(_literal, texts))}" for name, texts in alternatives.items()]
    # A span starts at any piece of the condition, and each piece may be followed by the next.
    rests = [f" piece{number}?" for number in range(1, len(pieces))] + [""]
    starts = [_in_string(piece.lstrip()) + rest for piece, rest in zip(pieces, rests, strict=True)]
    rules += [f"piece{number} ::= {_in_string(pieces[number])}{rests[number]}" for number in range(1, len(pieces))]
    return "\n".join([_RULES.strip(), *rules, f"span ::= {' | '.join(dict.fromkeys(starts))}"])


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _in_string(text: str) -> str:
    """The rule for `text` as it stands inside a quoted string."""
    return _literal(_literal(text)[1:-1])

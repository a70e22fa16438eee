"""Makes `secrecy/token_rules.json` from the rules of Betterleaks, the successor of Gitleaks.

betterleaks config show | python scripts/update_token_rules.py

Only each rule's pattern, keywords and least entropy are kept. Its check against the vendor's service is not.
"""

import json
import re
import sys
import tomllib
import warnings
from pathlib import Path

TARGET = Path(__file__).parents[1] / "src/openprogram/secrecy/token_rules.json"

# `tokens.py` has stricter rules for the first three. The others find what is not secret.
LEFT_OUT = re.compile(r"^generic-|^private-key$|^curl-|publishable|public|client-id$")
EVERYDAY_WORDS = {"api", "key", "secret", "token", "access", "auth", "user", "uid", "password"}

# A token may also end at a comma or a bracket, and begin after a line break that is spelt out.
REWRITES = {
    r"""(?:\\?['"\x60]|[\s;]|\\[nr]|$)""": r"(?![A-Za-z0-9])",
    r"\b(": r"(?:\b|(?<=\\[nrt]))(",
    r"[\w.-]{0,50}?": "",
    "YmVkcm9jay5hbWF6b25hd3MuY29t": "YmVkcm9jay5hbWF6b25hd3MuY29t[A-Za-z0-9+/=]+",  # the rule ends after this start
    r"\/\\_-]": "/_-]",
    "[A-Z2-7]{16}": "[A-Z0-9]{16}",
    "[:alnum:]": "A-Za-z0-9",
    r"\z": r"\Z",
}
PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\(\?-?[ims]+\)|.", re.DOTALL)


def with_scoped_flags(pattern):
    """In Go, `(?i)` holds to the end of its group. Python needs that spelt out."""
    pieces = []
    flags_by_group = [[]]
    for piece in PIECE.findall(pattern):
        flags = flags_by_group[-1]
        if re.fullmatch(r"\(\?-?[ims]+\)", piece):
            flags.append(f"{piece[:-1]}:")
            piece = flags[-1]
        elif piece == "(":
            flags_by_group.append([])
        elif piece == ")":
            piece += ")" * len(flags_by_group.pop())
        elif piece == "|":
            piece = ")" * len(flags) + "|" + "".join(flags)
        pieces.append(piece)
    return "".join(pieces) + ")" * len(flags_by_group.pop())


def converted(rule):
    pattern = rule["regex"]
    for old, new in REWRITES.items():
        pattern = pattern.replace(old, new)
    pattern = with_scoped_flags(pattern)
    with warnings.catch_warnings(action="error"):
        re.compile(pattern, re.ASCII)
    entropy = re.search(r'entropy\(finding\["secret"\]\) <=? ([\d.]+)', rule.get("filter", ""))
    return {
        "name": rule["id"],
        "keywords": rule["keywords"],
        "pattern": pattern,
        "group": rule.get("valueGroup", 0),
        "entropy": float(entropy[1]) if entropy else 0.0,
    }


def is_wanted(rule):
    is_for_any_text = "regex" in rule and not rule.get("path") and not rule.get("skipReport")
    return is_for_any_text and not LEFT_OUT.search(rule["id"]) and EVERYDAY_WORDS.isdisjoint(rule["keywords"])


def main():
    rules = [converted(rule) for rule in tomllib.load(sys.stdin.buffer)["rules"] if is_wanted(rule)]
    TARGET.write_text("[\n" + ",\n".join(map(json.dumps, rules)) + "\n]\n")
    print(f"{len(rules)} rules")


if __name__ == "__main__":
    main()

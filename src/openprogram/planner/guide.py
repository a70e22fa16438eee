"""The Planner's instructions, for a coding agent that writes a draft itself."""

import re

from openprogram.core.wire import digest
from openprogram.planner.conversation import instructions, prompt_file

_SEAL = "\n<!-- Written by `openprogram skill`, which replaces it only while it is unedited: {} -->\n"


def draft_rules() -> str:
    """Without the opening, which tells the Planner how to reply."""
    rules = instructions().partition("defines `workflow()`. ")[2]
    outside_code, fence, example = rules.partition("```python")
    demoted = re.sub("^# ", "## ", outside_code, flags=re.MULTILINE)
    return f"## The draft\nIt defines `workflow()`. {demoted}{fence}{example}"


def skill_text() -> str:
    text = prompt_file("skill", rules=draft_rules()) + "\n"
    return text + _SEAL.format(digest(text))


def is_unedited(skill: str) -> bool:
    text = skill.rpartition(_SEAL.partition("{")[0])[0]
    return skill == text + _SEAL.format(digest(text))

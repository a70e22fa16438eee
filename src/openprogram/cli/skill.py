"""`skill`."""

from pathlib import Path

from openprogram.cli.options import Json
from openprogram.cli.output import print_json, print_text
from openprogram.errors import Refused
from openprogram.planner.guide import is_unedited, skill_text


def skill(folder: str, /, *, json: Json = False) -> None:
    """Write FOLDER/openprogram/SKILL.md, which teaches a coding agent to write, try, run, correct and save a draft.

    Args:
        folder: Where the agent looks for skills, such as .claude/skills or .agents/skills.
    """
    path = Path(folder, "openprogram", "SKILL.md")
    try:
        if path.exists() and not is_unedited(path.read_text(encoding="utf-8", errors="replace")):
            raise Refused(f"{path} has been edited, or is someone else's. Move it away first")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(skill_text(), encoding="utf-8")
    except OSError as error:
        raise Refused(f"{path} cannot be written: {error.strerror}") from None
    if json:
        print_json({"path": str(path)})
    else:
        print_text(str(path))

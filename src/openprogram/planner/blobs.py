"""Take encoded data out of what the Planner is told of a run. It costs many tokens, and no model can read it."""

import re

_BLOB = re.compile(
    r"(?:[A-Za-z0-9+/]{60,76}(?:\\r|\r)?(?:\\n|\n)){2,}[A-Za-z0-9+/]*=*"  # base64 in lines
    r"|[A-Za-z0-9+/_-]{80,}=*"  # base64 or hex
    r"|(?:\\{1,4}x[0-9a-f]{2}.{0,24}?){7,}\\{1,4}x[0-9a-f]{2}"  # bytes, as Python spells them
)
_JOINED_WORDS = re.compile(r"[_-]*+/?(?:[A-Za-z0-9]{1,40}+(?:[/_-]{1,3}+|$))*+")
_LONGEST_AVERAGE_WORD = 12


def without_blobs(text: str) -> str:
    return _BLOB.sub(_replacement, text)


def _replacement(found: re.Match[str]) -> str:
    text = found[0]
    joints = len(re.findall(r"[/_-]", text))
    is_a_name = joints * _LONGEST_AVERAGE_WORD >= len(text) and _JOINED_WORDS.fullmatch(text)
    return text if is_a_name else "[encoded data]"

"""What a path says about the file's part in a project."""

import re

_TEST = re.compile(r"(?:^|[/_.-])(?:tests?|check|verify|spec)(?:[/_.-]|$)")


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))

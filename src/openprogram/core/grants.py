"""What `--allow` grants."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from openprogram.core.advice import denied
from openprogram.errors import Refused

_BARE = ("write", "shell", "http", "sockets")
_VALUED = {"write": "PATH", "read": "PATH", "http": "HOST", "dep": "NAME", "mcp": "NAME"}


def normalise(permission: str) -> str:
    """The one spelling of a permission: absolute paths, lower-case hosts, canonical distribution names."""
    name, has_value, value = (part.strip() for part in permission.partition("="))
    if not has_value and name in _BARE:
        return name
    if name not in _VALUED or not value:
        known = ", ".join([*_BARE, *(f"{key}={word}" for key, word in _VALUED.items())])
        raise Refused(f"{permission!r} is not a permission. Choose from: {known}")
    if name in ("read", "write"):
        value = os.path.realpath(os.path.expanduser(value))
    elif name == "dep":
        value = re.sub(r"[-_.]+", "-", value).lower()
    elif name == "http":
        if "/" in value:
            raise Refused(f"{permission!r} should name a host alone, as in http=example.org")
        value = value.lower()
    return f"{name}={value}"


@dataclass(frozen=True, slots=True)
class Grants:
    """A run's permissions, each in its normal spelling."""

    permissions: tuple[str, ...] = ()

    @classmethod
    def parse(cls, allow: Iterable[str]) -> "Grants":
        return cls(tuple(sorted({normalise(permission) for permission in allow})))

    def __contains__(self, permission: str) -> bool:
        return permission in self.permissions

    def values(self, name: str) -> list[str]:
        """The right-hand sides of `name=...`."""
        return [granted.partition("=")[2] for granted in self.permissions if granted.startswith(f"{name}=")]

    @property
    def may_write(self) -> bool:
        return any(granted.partition("=")[0] == "write" for granted in self.permissions)

    def require(self, permission: str, user: str) -> None:
        if permission not in self:
            raise denied(f"{user} is not permitted in this run", permission)

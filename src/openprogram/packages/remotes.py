"""Where a package is shared, and fetching a copy from there."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from openprogram.core.git import GitError, clone, find_commit, git, git_line
from openprogram.errors import Refused

_FETCHED = "refs/remotes/origin/"


@dataclass(frozen=True)
class Upstream:
    """The remote that a package follows. `branch` is its branch there, and is empty if HEAD is detached."""

    remote: str
    url: str
    branch: str


def upstream_of(folder: Path) -> Upstream | None:
    """What the current branch tracks, or else the branch of that name at `origin` or at the only remote."""
    if not (folder / ".git").exists():
        return None
    entries = git(folder, "config", "--local", "--list", "-z").decode(errors="replace").split("\0")
    config = dict(entry.partition("\n")[::2] for entry in entries)
    urls = {found[1]: url for key, url in config.items() if (found := re.fullmatch(r"remote\.(.+)\.url", key))}
    branch = git_line(folder, "branch", "--show-current")
    candidates = [config.get(f"branch.{branch}.remote"), "origin", *(urls if len(urls) == 1 else ())]
    remote = next((name for name in candidates if name in urls), None)
    if remote is None:
        return None
    url = urls[remote]
    if is_local(url) and not url.startswith("file:"):
        url = os.path.normpath(folder / os.path.expanduser(url))
    return Upstream(remote, url, config.get(f"branch.{branch}.merge", branch).removeprefix("refs/heads/"))


def is_local(url: str) -> bool:
    """As Git reads it: `host:path` is SSH, unless a slash comes before the colon."""
    return url.startswith("file:") or ":" not in url.partition("/")[0]


def without_credentials(url: str) -> str:
    """Over HTTP the user's name or the query may be the token. Over SSH the name is part of the address."""
    if url.lower().startswith(("http://", "https://")):
        return re.sub(r"(?<=://)[^/]*@", "", url, count=1).partition("?")[0]
    return re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url, count=1)


def fetch_copy(url: str, into: Path, reference: Path | None = None) -> None:
    """Clone it, with no file checked out. Objects that the repository `reference` has are not fetched again."""
    shown = without_credentials(url)
    try:
        clone(os.path.expanduser(url), into, reference)
    except GitError as error:
        cause = re.sub(r"(?<=://)[^/\s]*@", "", str(error).replace(url, shown))
        raise Refused(f"Cannot fetch {shown}. {cause}") from None


def refs_under(folder: Path, prefix: str) -> dict[str, str]:
    """The object of each ref, by the rest of its name."""
    lines = os.fsdecode(git(folder, "for-each-ref", "--format=%(refname) %(objectname)", prefix)).split("\n")
    return dict(line.removeprefix(prefix).partition(" ")[::2] for line in lines if line)


def fetched_branches(copy: Path) -> dict[str, str]:
    return {name: commit for name, commit in refs_under(copy, _FETCHED).items() if name != "HEAD"}


def default_commit(copy: Path) -> str | None:
    """A bare repository often names `master` as its default though `main` was pushed. The copy then follows that."""
    if commit := find_commit(copy):
        return commit
    branches = fetched_branches(copy)
    branch = next(iter(branches)) if len(branches) == 1 else "main"
    if branch not in branches:
        return None
    git(copy, "update-ref", f"refs/heads/{branch}", branches[branch])
    git(copy, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
    git(copy, "config", f"branch.{branch}.remote", "origin")
    git(copy, "config", f"branch.{branch}.merge", f"refs/heads/{branch}")
    return branches[branch]


def take_refs(folder: Path, copy: Path, remote: str) -> list[str]:
    """Bring a fetched copy's branches and new tags into the package. Returns the tags that differ, which stay."""
    own = refs_under(folder, "refs/tags/")
    tags = refs_under(copy, "refs/tags/")
    wanted = [f"+{_FETCHED}*:refs/remotes/{remote}/*", f"^{_FETCHED}HEAD"]
    wanted += [f"refs/tags/{tag}:refs/tags/{tag}" for tag in tags if tag not in own]
    options = ["--quiet", "--prune", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-gc"]
    refspecs = os.fsencode("".join(f"{refspec}\n" for refspec in wanted))
    git(folder, "fetch", *options, "--stdin", str(copy / ".git"), stdin=refspecs, env={"GIT_ALLOW_PROTOCOL": "file"})
    return [tag for tag, target in tags.items() if own.get(tag, target) != target]

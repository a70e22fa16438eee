"""A publish or a revision that is killed part of the way through."""

from dataclasses import replace

import pytest
from support.packages import git, make_package, write

from openprogram.core.git import find_commit
from openprogram.errors import Refused
from openprogram.packages import repository
from openprogram.packages.snapshot import committed, working_tree


class Killed(BaseException):
    pass


def publish(folder):
    return repository.commit_snapshot(working_tree("a"), find_commit(folder), "Publish")


@pytest.mark.parametrize("revising", [False, True])
@pytest.mark.parametrize(
    ("step", "lock"),
    [("HEAD", "refs/heads/master.lock"), ("read-tree", "index.lock"), ("refs/tags/v0.1.0", "HEAD.lock")],
)
def test_next_publish_finishes_the_job(step, lock, revising, monkeypatch):
    folder, real = make_package("a"), repository.git
    head = committed("a")

    def dying(folder, *arguments, **options):
        if step in arguments:
            (folder / ".git" / lock).touch()
            raise Killed
        return real(folder, *arguments, **options)

    with monkeypatch.context() as patches, pytest.raises(Killed):
        patches.setattr(repository, "git", dying)
        if revising:
            revised = replace(head, files={**head.files, "README.md": b"new"})
            repository.commit_snapshot(revised, head.commit, "Revise", over=head)
        write(folder, {"README.md": "new"})
        publish(folder)
    commit = publish(folder)
    assert committed("a").files["README.md"] == b"new"
    assert (git(folder, "status", "--porcelain"), git(folder, "rev-parse", "v0.1.0")) == ("", commit)


def test_lock_of_someone_elses_git_is_left_alone():
    folder = make_package("a")
    publish(folder)
    (folder / ".git/index.lock").touch()
    for _ in range(2):
        with pytest.raises(Refused, match="in the middle"):
            publish(folder)

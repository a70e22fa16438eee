"""What any Planner is given, and what it gives back. Both cross the worker's pipe as JSON."""

from dataclasses import dataclass
from typing import Any

from openprogram.core.protocol import RunInfo
from openprogram.errors import OpenProgramError


class CannotPlan(OpenProgramError):
    """The Planner says why the task cannot be done. No revision follows."""


@dataclass(frozen=True)
class Parameter:
    """A parameter of an entry. `annotation` and `default` are source text; a required one has no default."""

    name: str
    annotation: str | None = None
    default: str | None = None


@dataclass(frozen=True)
class PackageInfo:
    """A package that a plan may import. `matches` says whether a search for the task found it.

    `permissions` include those of its imports. `limits` are its parameters' `Field(...)`s, and `returns` describes its
    result. With a `first_task`, it answers only tasks like that one.
    """

    name: str
    description: str
    signature: str
    parameters: tuple[Parameter, ...] = ()
    permissions: tuple[str, ...] = ()
    matches: bool = False
    dependencies: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    returns: str = ""
    first_task: str = ""


@dataclass(frozen=True)
class PreviousAttempt:
    """The latest program, and how it went. If `amending`, it does not yet follow the last follow-up.

    `error` is the traceback. `result`, `items` and `corrections` are JSON. The checkpoints are those of the latest
    attempt that ran.
    """

    code: str
    error: str = ""
    result: str = ""
    checkpoints: tuple[dict[str, Any], ...] = ()
    amending: bool = False
    items: str = ""
    corrections: str = ""


@dataclass(frozen=True)
class PackageBrief:
    """The package that a plan will become. `files` is the text of its other modules and hand-written tests."""

    name: str
    files: str = ""


@dataclass(frozen=True)
class PlanRequest:
    """`packages` has the best match first. Without `look`, the model must see no file's content.

    `budgets` are the run's limits in words, and `programs` are some well-known ones that are on the PATH.
    A `question` is about the run whose program is the `subject`.
    `repository` is Git's status and log, and `sandbox_breaks` is what does not work in this machine's sandbox.
    """

    task: str
    run_info: RunInfo
    follow_ups: tuple[str, ...] = ()
    packages: tuple[PackageInfo, ...] = ()
    previous: PreviousAttempt | None = None
    package: PackageBrief | None = None
    look: bool = True
    budgets: str = ""
    programs: tuple[str, ...] = ()
    question: str = ""
    subject: PreviousAttempt | None = None
    repository: str = ""
    sandbox_breaks: tuple[str, ...] = ()

    @property
    def whole_task(self) -> str:
        """The task and its follow-ups as one text."""
        return "\n".join([self.task, *self.follow_ups, self.question]).strip()


@dataclass(frozen=True)
class Plan:
    """`code` is empty if the reply had none. `permissions` are those that it needs, as `--allow` spells them.

    `summary` says in one sentence what it does. A `final` plan is not revised, since its Planner would only write it
    again. `redo` is a checkpoint to discard from, as `--from` does. `tests` may come with a package.
    A reply in words to a question, or to a follow-up that was one, is its `answer`.
    """

    code: str
    permissions: tuple[str, ...] = ()
    summary: str = ""
    final: bool = False
    redo: int | None = None
    tests: str = ""
    answer: str | None = None

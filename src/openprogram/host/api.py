"""`openprogram.run`."""

import os
from typing import TYPE_CHECKING, Any

from openprogram.agentic_programming import scope as scopes
from openprogram.errors import Refused

if TYPE_CHECKING:
    from openprogram.journal import Claim, Journal, Run


def run(target: str | os.PathLike[str], *args: Any, **options: Any) -> "Run":
    """Run a draft's file or a package in a confined worker, as `openprogram run` does.

    `args`, and the option `arguments` (a dict), go to the workflow. The other options are `run_id`, `on_event`,
    `cluster`, `detach`, and the settings by name. A run that does not complete is returned with its status; a refusal
    raises `Refused`.
    """
    scope = scopes.active.get()
    if scopes.is_worker() or (scope and scope.parent is not None):
        raise Refused("run() cannot be called from workflow code. Import the other workflow, and call it")
    from openprogram.core.settings import Settings
    from openprogram.host.drive import drive
    from openprogram.host.in_process import script
    from openprogram.host.prepare import prepare_target
    from openprogram.host.terminal import terminal_asker
    from openprogram.journal import open_journal

    stand_in, folder = script.get() or (None, None)
    arguments, listener = options.pop("arguments", None) or {}, options.pop("on_event", None)
    run_id = options.pop("run_id", None)
    cluster, detach = options.pop("cluster", False), options.pop("detach", False)
    if unknown := sorted(options.keys() - vars(Settings()).keys()):
        raise Refused(
            f"run() has no option {unknown[0]!r}. It takes run_id, on_event, cluster, detach and the settings. "
            f"Give the workflow's own keywords as arguments={{{unknown[0]!r}: ...}}"
        )
    if detach and not cluster:
        raise Refused("detach=True needs cluster=True: on one machine a run ends with its process")

    def prepare(journal: "Journal") -> "Claim":
        return prepare_target(journal, os.fspath(target), args, arguments, options, run_id)

    if cluster and not stand_in:
        from openprogram.cluster import Cluster

        with Cluster() as remote:
            queued = remote.submit(prepare)
            return queued if detach else remote.wait(queued, listener)
    with open_journal(folder) as journal:
        return drive(journal, prepare(journal), listener, terminal_asker(), stand_in=stand_in)

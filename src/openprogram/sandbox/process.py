"""Start a process tree under a run's confinement."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import replace

from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.sandbox import backends, bytecode, policy
from openprogram.sandbox.keeping import Process, Scratch, Watcher
from openprogram.sandbox.scan import Findings, scan

_LIMITS = {"OPENPROGRAM_MAX_MEMORY_MB": 4096, "OPENPROGRAM_MAX_PROCESSES": 512, "OPENPROGRAM_MAX_THREADS": 16384}


def check(settings: Settings) -> None:
    """Refuse a run that cannot be confined as its settings ask."""
    policy.check_paths(settings)
    if not settings.no_sandbox:
        _limits()
        backends.choose()


def reports_changes(settings: Settings) -> bool:
    """Whether a `Watcher` is told of every change that such a run's processes make to files."""
    return not settings.no_sandbox and backends.describe().reports_changes


def scratch_folder(settings: Settings) -> Scratch:
    """A folder for `start`, which removes it. Only its `home` is writable from inside."""
    reachable = [os.path.realpath(settings.workspace), *settings.grants.values("write")]
    for place in map(os.path.realpath, (tempfile.gettempdir(), "/tmp", "/var/tmp")):
        if os.access(place, os.W_OK) and not any(policy.within(place, folder) for folder in reachable):
            return tempfile.TemporaryDirectory(prefix="openprogram-", dir=place, ignore_cleanup_errors=True)
    raise Refused("Every temporary folder is in the workspace or a write= grant. Set TMPDIR to one that is not")


def start(
    settings: Settings,
    argv: list[str],
    variables: Mapping[str, str],
    readable: Iterable[str],
    scratch: Scratch,
    watcher: Watcher | None = None,
    *,
    is_command: bool = False,
) -> Process:
    """Run `argv` in the workspace. Its environment is a scratch home, UTF-8, what `--env` names, and `variables`."""
    process = Process(scratch)  # its interpreter starts while the workspace is scanned
    try:
        home = f"{scratch.name}/home"
        os.mkdir(home)
        passed = {name: os.environ[name] for name in settings.env if name in os.environ}
        environment = {"HOME": home, "TMPDIR": home, "LANG": "C.UTF-8", **passed, **variables}
        workspace = os.path.realpath(settings.workspace)
        found = scan(workspace) if is_command or not settings.no_sandbox else Findings()
        if is_command and any(map(bytecode.may_hide_an_edit, found.bytecode)):
            environment["PYTHONPYCACHEPREFIX"] = f"{home}/bytecode"  # not always: it slows every import
        launch = policy.Launch(argv)
        limits = None
        if not settings.no_sandbox:
            if os.geteuid() == 0:
                environment.setdefault("TAR_OPTIONS", "--no-same-owner")  # root cannot give files away in here
            rules = policy.build(settings, readable, home, found)
            rules = replace(rules, reports_reads=is_command and bool(rules.tracked))
            launch = backends.choose().wrap(rules, argv)
            limits = _limits()
        process.launch(launch, environment, workspace, limits, watcher or _Unwatched())
    except BaseException:
        process.__exit__()
        raise
    return process


class _Unwatched:
    end_mark = ""

    def before(self, paths: list[tuple[str, int]]) -> bool:
        return True

    def after(self, paths: list[tuple[str, bool]]) -> None:
        return


def _limits() -> tuple[int, ...]:
    values = {name: os.environ.get(name) or str(default) for name, default in _LIMITS.items()}
    for name, value in values.items():
        if not value.isdecimal() or int(value) < 1:
            raise Refused(f"{name} must be a whole number of at least 1, not {value!r}")
    return tuple(map(int, values.values()))

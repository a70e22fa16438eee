"""`doctor`."""

import platform
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass

from openprogram import sandbox
from openprogram.cli.options import Json
from openprogram.cli.output import print_json, print_text
from openprogram.cluster import Cluster
from openprogram.core.model_config import configured, with_fallbacks
from openprogram.core.settings import Settings, home, machine_setting
from openprogram.errors import OpenProgramError, Refused
from openprogram.journal import open_journal
from openprogram.journal.schema import MIGRATIONS
from openprogram.models import open_provider
from openprogram.models.endpoints import key_offer


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str


def doctor(*, ask: bool = False, model: str | None = None, json: Json = False) -> int:
    """Check the settings, the journal, confinement and the models. Sends nothing without --ask.

    Args:
        ask: Make one tiny request of each kind to each model: text, typed output, a verdict and a tool turn.
        model: The model to check, instead of those in the settings.
    """
    report = sandbox.describe()
    models = _finding("model", lambda: _check_models(model))
    basics = [
        Finding("python", True, platform.python_version()),
        _finding("settings", _check_settings),
        _finding("journal", _check_journal),
    ]
    findings = [
        *basics,
        Finding("sandbox", report.backend is not None, report.backend or report.advice),
        models,
        Finding("git", True, shutil.which("git") or "not found; only packages need it"),
    ]
    if all(finding.ok for finding in basics) and machine_setting("temporal_address"):
        findings.append(_finding("cluster", _check_cluster))
    if ask and models.ok:
        findings += _try_models(model)
    healthy = all(finding.ok for finding in findings)
    if json:
        limits = {"gaps": report.gaps, "breaks": report.breaks, "exact_changes": report.reports_changes}
        print_json({"ok": healthy, "checks": [*map(asdict, findings)], "sandbox": report.backend, **limits})
    else:
        lines = [f"{'ok     ' if finding.ok else 'PROBLEM'} {finding.name:8} {finding.detail}" for finding in findings]
        if report.gaps:
            lines.append(f"\n{report.backend} cannot block:")
            lines += [f"- {gap}" for gap in report.gaps]
        if report.breaks:
            lines.append("\nThese do not work in it:")
            lines += [f"- {broken}" for broken in report.breaks]
        if report.backend and not report.reports_changes:
            lines.append("\nIt does not say what a command wrote, so `undo` compares the files before and after.")
        if report.backend and report.advice:
            lines.append(f"\nNamespaces would do better. But {report.advice}")
        print_text("\n".join(lines))
    return 0 if healthy else 1


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, True, check())
    except OpenProgramError as error:
        return Finding(name, False, str(error))


def _check_settings() -> str:
    Settings.load({})
    configured()
    if servers := machine_setting("mcp"):
        from openprogram.host.tools.mcp.tools import McpTools

        if not isinstance(servers, dict):
            raise Refused(f"mcp in {home() / 'config.toml'} must hold one table for each server, as [mcp.NAME]")
        McpTools(list(servers))  # starts nothing
    return f"home is {home()}"


def _check_journal() -> str:
    with open_journal() as journal:
        next(journal.runs(), None)
    return f"format {len(MIGRATIONS)}"


def _check_cluster() -> str:
    with Cluster():
        return "PostgreSQL and Temporal answer"


def _model_names(model: str | None) -> list[str]:
    return [model] if model else Settings.load({}).named_models


def _check_models(model: str | None) -> str:
    settings = Settings.load({"model": model})
    names = _model_names(model)
    for name in names:
        for entry in with_fallbacks(name, configured()):  # a run needs only one of them, so it would not tell
            open_provider(entry).check()
    if settings.model:
        return ", ".join(names)
    try:
        open_provider("local").check()
    except Refused as error:
        return f"none is set, so name one with --model. {error}. {key_offer()}".strip()
    return f"local, since none is set. Its first use downloads it. {key_offer()}".strip()


def _try_models(model: str | None) -> list[Finding]:
    from openprogram.cli.model_trial import try_model

    names = _model_names(model)
    if not names:
        return [Finding("ask", False, "no model is set. Name one with --model, such as --model local")]
    return [Finding(trial.kind, trial.ok, f"{name}: {trial.detail}") for name in names for trial in try_model(name)]

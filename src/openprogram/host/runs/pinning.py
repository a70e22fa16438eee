"""The packages and dependencies that a run needs, pinned."""

from typing import TYPE_CHECKING

from openprogram.core.advice import advice_of
from openprogram.core.settings import Settings
from openprogram.errors import Refused
from openprogram.host.runs.impossible_grants import why_impossible
from openprogram.journal import Target

if TYPE_CHECKING:
    from openprogram.packages import Bundle


def pin(target: Target, code: str | None, settings: Settings, stored: bytes | None) -> "Bundle | None":
    """What is `stored` keeps its commits. Most drafts need nothing, and never load the catalog."""
    draft_needs = code is not None and "workflows" in code
    if not (stored or draft_needs or target.kind == "package" or settings.grants.values("dep")):
        return None
    try:
        return _bundle(target, code, settings, stored)
    except Refused as refusal:
        advice = advice_of(refusal)
        if reasons := why_impossible(advice.allow, settings):
            raise Refused("\n".join([f"{advice.cause}.", *reasons])) from None
        raise


def newer_commit_warnings(bundle: "Bundle") -> list[str]:
    return [
        f"{name} has a newer commit, {head[:12]}. This rerun keeps {bundle.commits[name][:12]}. "
        "To use the newest, rerun with --latest"
        for name, head in bundle.newer_commits().items()
    ]


def _bundle(target: Target, code: str | None, settings: Settings, stored: bytes | None) -> "Bundle | None":
    from openprogram import packages as catalog

    grants = settings.grants
    bundle = catalog.Bundle.from_bytes(stored) if stored else None
    if code is not None:
        bundle = catalog.bundle_draft(code, grants, bundle)
    elif bundle:
        bundle.require(grants)
    elif target.kind == "package":
        bundle = catalog.bundle_package(target.name, grants)
    catalog.require_installable(grants, bundle)  # before the grant is stored, or a plan is paid for
    return bundle

"""The packages and dependencies that a run needs, pinned."""

from typing import TYPE_CHECKING

from openprogram.core.settings import Settings
from openprogram.journal import Target

if TYPE_CHECKING:
    from openprogram.packages import Bundle


def pin(target: Target, code: str | None, settings: Settings, stored: bytes | None) -> "Bundle | None":
    """What is `stored` keeps its commits. Most drafts need nothing, and never load the catalog."""
    grants = settings.grants
    if code is None and target.kind != "package" and grants.values("dep"):
        code = ""  # a dependency that cannot be had is refused now, before it is stored or a plan is paid for
    draft_needs = code is not None and ("workflows" in code or grants.values("dep"))
    if not (stored or draft_needs or target.kind == "package"):
        return None
    from openprogram import packages as catalog

    bundle = catalog.Bundle.from_bytes(stored) if stored else None
    if code is not None and draft_needs:
        return catalog.bundle_draft(code, grants, bundle)
    if bundle is None:
        return catalog.bundle_package(target.name, grants)
    bundle.require(grants)
    return bundle

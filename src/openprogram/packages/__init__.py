"""Packages: finding them, following their imports, and pinning them for a run."""

from openprogram.packages.bundle import Bundle, bundle_draft, bundle_package, require_installable
from openprogram.packages.index import (
    Commit,
    Dependencies,
    Package,
    commit_log,
    dependencies_of,
    get_package,
    list_packages,
    needs_with_imports,
    readme,
    source_files,
)
from openprogram.packages.ranking import search
from openprogram.packages.source import Parameter

__all__ = [
    "Bundle",
    "Commit",
    "Dependencies",
    "Package",
    "Parameter",
    "bundle_draft",
    "bundle_package",
    "commit_log",
    "dependencies_of",
    "get_package",
    "list_packages",
    "needs_with_imports",
    "readme",
    "require_installable",
    "search",
    "source_files",
]

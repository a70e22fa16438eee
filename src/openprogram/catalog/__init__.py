"""Packages: finding them, following their imports, and pinning them for a run."""

from openprogram.catalog.bundle import Bundle, bundle_draft, bundle_package
from openprogram.catalog.index import (
    Commit,
    Dependencies,
    Package,
    commit_log,
    dependencies_of,
    get_package,
    list_packages,
    readme,
    source_files,
)
from openprogram.catalog.ranking import search
from openprogram.catalog.source import Parameter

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
    "readme",
    "search",
    "source_files",
]

"""A package's life cycle, by hand and by the Planner. Every front calls these."""

from openprogram.authoring.lifecycle import Report, check_package, init_package, publish_package, run_package_tests
from openprogram.authoring.writing import create_package, is_resumable, resume_writing, revise_package, save_run

__all__ = [
    "Report",
    "check_package",
    "create_package",
    "init_package",
    "is_resumable",
    "publish_package",
    "resume_writing",
    "revise_package",
    "run_package_tests",
    "save_run",
]

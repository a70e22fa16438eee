"""A package's life cycle, by hand and by the Planner. Every front calls these."""

from openprogram.authoring.lifecycle import Report, check_package, init_package, publish_package, run_package_tests
from openprogram.authoring.writing import create_package, revise_package, save_run

__all__ = [
    "Report",
    "check_package",
    "create_package",
    "init_package",
    "publish_package",
    "revise_package",
    "run_package_tests",
    "save_run",
]

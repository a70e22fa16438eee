"""Confinement: a process that the operating system holds to a run's permissions."""

from openprogram.sandbox.backends import Report, describe
from openprogram.sandbox.keeping import Process, Watcher
from openprogram.sandbox.process import check, reports_changes, scratch_folder, start
from openprogram.sandbox.scan import git_folders

__all__ = [
    "Process",
    "Report",
    "Watcher",
    "check",
    "describe",
    "git_folders",
    "reports_changes",
    "scratch_folder",
    "start",
]

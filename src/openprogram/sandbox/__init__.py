"""Confinement: a process that the operating system holds to a run's permissions."""

from openprogram.sandbox.backends import Report, describe
from openprogram.sandbox.process import Process, check, scratch_folder, start
from openprogram.sandbox.scan import git_folders

__all__ = ["Process", "Report", "check", "describe", "git_folders", "scratch_folder", "start"]

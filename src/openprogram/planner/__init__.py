"""The Planner: a workflow that writes a program for a task, mends one that failed, and changes one on request."""

from openprogram.planner.check import check_draft, check_entry

__all__ = ["check_draft", "check_entry"]

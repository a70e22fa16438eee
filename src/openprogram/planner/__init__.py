"""The Planner: it writes a draft for a task, and revises one that failed."""

from openprogram.planner.check import check_draft, check_entry
from openprogram.planner.plan import FailedAttempt, Plan, write_plan

__all__ = ["FailedAttempt", "Plan", "check_draft", "check_entry", "write_plan"]

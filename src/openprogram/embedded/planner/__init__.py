"""Planning with a small model: it answers questions about the task, and Python writes the draft."""

from openprogram.core.protocol import RunInfo
from openprogram.embedded.planner.interview import outline_of
from openprogram.embedded.planner.packages import call_of_package
from openprogram.embedded.planner.render import render
from openprogram.planner.plan import PackageInfo, Plan, PlanRequest


def plan(request: PlanRequest) -> Plan:
    return Plan(write(request.whole_task, request.run_info, request.packages), final=True)


def write(task: str, around: RunInfo, packages: tuple[PackageInfo, ...] = ()) -> str:
    """Raises an error that says why, if the task cannot be planned or needs a permission."""
    return call_of_package(task, packages) or render(outline_of(task, around))

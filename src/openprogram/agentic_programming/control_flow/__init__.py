"""The control-flow primitives."""

from openprogram.agentic_programming.control_flow._tries import Previous
from openprogram.agentic_programming.control_flow.conditional import conditional
from openprogram.agentic_programming.control_flow.for_each import for_each
from openprogram.agentic_programming.control_flow.parallel import parallel
from openprogram.agentic_programming.control_flow.repeat import repeat_until
from openprogram.agentic_programming.control_flow.route import route
from openprogram.agentic_programming.control_flow.validate import validate_and_retry

__all__ = ["Previous", "conditional", "for_each", "parallel", "repeat_until", "route", "validate_and_retry"]

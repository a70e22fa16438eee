"""Measure a model as judge, router and Planner, on a folder of labelled rows."""

from openprogram.evaluation.report import Report, Result
from openprogram.evaluation.rows import Row, load_rows
from openprogram.evaluation.running import evaluate_rows, undecided_model

__all__ = ["Report", "Result", "Row", "evaluate_rows", "load_rows", "undecided_model"]

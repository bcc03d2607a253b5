"""Plots and pages."""

from fieldlens.reports.page import training_report

__all__ = ["training_report"]

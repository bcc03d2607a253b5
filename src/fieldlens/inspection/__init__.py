"""`check`: what a data set holds, and what is wrong with it."""

from fieldlens.inspection.checker import check
from fieldlens.inspection.findings import Check

__all__ = ["Check", "check"]

"""Readings, blasts and holes as typed tables, and their consistency checks."""

from blastwise.records.readings import Records, Selection
from blastwise.records.table import Column, Problem, format_first_problems

__all__ = ["Column", "Problem", "Records", "Selection", "format_first_problems"]

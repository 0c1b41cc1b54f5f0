"""Parsers of cells: numbers, dates, angles, remarks and row statuses. They report ambiguity."""

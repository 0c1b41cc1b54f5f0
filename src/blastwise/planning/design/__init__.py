"""Drillable patterns that meet a backbreak target.

options -> terms -> search (candidates, constraints, selection, tables, trim) -> Designs -> layout
"""

from blastwise.planning.design.options import Bench, Floors, Prices, Rock, Trim
from blastwise.planning.design.result import Designs
from blastwise.planning.design.search import design

__all__ = ["Bench", "Designs", "Floors", "Prices", "Rock", "Trim", "design"]

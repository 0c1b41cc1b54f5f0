"""Swarm optimisers for bounded problems, which score a whole population in one call."""

from blastwise.swarm.loop import SwarmResult, minimize
from blastwise.swarm.rules import METHODS, PAPER_METHODS, constants_of

__all__ = ["METHODS", "PAPER_METHODS", "SwarmResult", "constants_of", "minimize"]

"""Decisions from a site model: the charge, the firing times, the map and the pattern.

Question -> PlanningProblem -> solver (charge, plan, maps, retiming) -> result

Every solver asks ``acceptance`` whether a charge is allowed. ``report`` presents the results.
"""

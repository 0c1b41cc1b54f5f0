"""Writing new firing times back into a drill plan, in the plan's own columns."""

from dataclasses import replace

import numpy as np
import pandas as pd

from blastwise.arrays import Floats
from blastwise.planning.retiming.intervals import FiringTree
from blastwise.records.delays import START, TOLERANCE
from blastwise.records.drill_plan import Holes
from blastwise.units import convert_units


def apply_times(plan: Holes, tree: FiringTree, times: Floats) -> Holes:
    """Return ``plan`` with ``times``, and with the connector and downhole delays that give them."""
    connectors = _compute_connector_delays(plan, tree, times)
    return replace(
        plan,
        table=plan.table.assign(firing_time=times),
        details=plan.details.assign(connector_delay=connectors),
        raw=_build_raw_table(plan, tree, times, connectors),
    )


def _compute_connector_delays(plan: Holes, tree: FiringTree, times: Floats) -> Floats:
    """Return each deck's connector delay, changed by as much as its hole's interval."""
    planned = plan.details["connector_delay"].to_numpy()
    if not tree.has_tie_up:
        # Without a tie-up or a column of times, the connector column holds the surface times.
        has_times = "firing_time" in plan.columns
        return planned if has_times else planned + (times - tree.times)
    shifts = tree.compute_surface_times(times) - tree.compute_surface_times(tree.times)
    changes = shifts - np.where(tree.parents == START, 0, shifts[tree.parents])
    changes = np.append(changes, 0)[tree.hole_indices]
    return np.where(changes == 0, planned, np.nan_to_num(planned) + changes)


def _build_raw_table(
    plan: Holes, tree: FiringTree, times: Floats, connectors: Floats
) -> pd.DataFrame:
    downhole = new_downhole = plan.details["downhole_delay"].to_numpy()
    if tree.has_tie_up:
        shifts = times - tree.times
        new_downhole = downhole + (shifts - shifts[tree.first_decks][tree.hole_indices])
    raw = plan.raw.copy()
    for role, planned, new in (
        ("firing_time", tree.times, times),
        ("connector_delay", plan.details["connector_delay"].to_numpy(), connectors),
        ("downhole_delay", downhole, new_downhole),
    ):
        is_changed = np.isfinite(new) & ~(np.abs(new - planned) <= TOLERANCE)
        if is_changed.any() and (column := plan.columns.get(role)):
            # The whole column is written, so that it has one decimal mark and one unit.
            values = convert_units(new, "ms", column.unit or "ms").round(6)
            cells = [int(value) if value.is_integer() else value for value in values.tolist()]
            existing = raw[column.header].astype(object)
            raw[column.header] = existing.mask(np.isfinite(new), pd.Series(cells, dtype=object))
    return raw.infer_objects()

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from tests.planning.helpers import (
    MONITORS,
    compute_true_ppv,
    fit_distance_law,
    fit_example,
)


@pytest.fixture(scope="session")
def law():
    return fit_example("usbm")


@pytest.fixture(scope="session")
def site_model():
    return fit_example("site-effects")


@pytest.fixture(scope="session")
def distance_law():
    return fit_distance_law()


@pytest.fixture(scope="session")
def houses():
    coordinates = {"Easting (m)": [-420, 90, 700], "Northing (m)": [0, 460, -300]}
    return pd.DataFrame({"Name": ["West", "North", "Far"], **coordinates})


@pytest.fixture(scope="session")
def build_drill_plan():
    """Return a function that builds a plan of rows 5 m apart, with holes 6 m apart."""

    def build_plan(rows=3, holes=6, hole_interval=17, row_interval=42, charge=40.0):
        row, column = np.indices((rows, holes)).reshape(2, -1)
        return pd.DataFrame(
            {
                "hole": [f"{1 + i}-{1 + j}" for i, j in zip(row, column, strict=True)],
                "hole_x": 6.0 * column,
                "hole_y": 5.0 * row,
                "charge_per_hole": charge,
                "firing_time": hole_interval * column + row_interval * row,
            }
        )

    return build_plan


@pytest.fixture(scope="session")
def build_row(build_drill_plan):
    """Return a function that builds one row of ten holes with electronic detonators."""

    def build_plan(interval, charge=40.0):
        return build_drill_plan(1, 10, interval, charge=charge).assign(detonator="electronic")

    return build_plan


@pytest.fixture(scope="session")
def timed_blasts(build_row):
    rng = np.random.default_rng(0)
    plans = [
        build_row(interval, rng.uniform(20, 80)).assign(blast=f"B{number}")
        for number, interval in enumerate(rng.permutation(np.arange(12, 56, 2)))
    ]
    readings = [
        MONITORS.assign(
            blast=plan["blast"][0],
            blast_x=27.0,
            blast_y=0.0,
            charge=plan["charge_per_hole"][0],
            ppv=compute_true_ppv(plan) * rng.lognormal(0, 0.1, 3),
        )
        for plan in plans
    ]
    return plans, readings


@pytest.fixture(scope="session")
def timing_model(timed_blasts):
    plans, readings = timed_blasts
    records = bw.read_records(pd.concat(readings), units="metric")
    fitted = bw.fit(records, model="site-effects", holes=pd.concat(plans))
    assert fitted.uses_holes, fitted.timing.finding
    return fitted

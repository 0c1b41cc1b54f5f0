import shutil

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.examples import PIT_CENTRE, simulate_blast_readings
from blastwise.site.example import MONITORED, build_example_receptors
from tests.site.helpers import STRICT_RECEPTORS


@pytest.fixture(scope="session")
def weeks():
    """Six synthetic weeks of four readings, without airblast so that one model is fitted."""
    random = np.random.default_rng(1)
    days = pd.date_range("2026-01-19 13:00", periods=6, freq="7D")
    return [
        simulate_blast_readings(
            f"B{number}", day, PIT_CENTRE, 40 + 5 * number, random, MONITORED
        ).drop(columns="Airblast (dBL)")
        for number, day in enumerate(days, start=1)
    ]


@pytest.fixture
def site(tmp_path):
    return bw.Site.create(tmp_path / "quarry", receptors=build_example_receptors(), limit="5mm/s")


@pytest.fixture
def strict_site(tmp_path):
    return bw.Site.create(
        tmp_path / "site", receptors=STRICT_RECEPTORS, limit="5mm/s", groups={"farms": "1mm/s"}
    )


@pytest.fixture(scope="session")
def fitted_site_directory(tmp_path_factory, weeks):
    directory = tmp_path_factory.mktemp("fitted") / "quarry"
    site = bw.Site.create(directory, receptors=build_example_receptors(), limit="5mm/s")
    site.add(pd.concat(weeks))
    return directory


@pytest.fixture
def fitted_site(fitted_site_directory, tmp_path):
    """A private copy of `site` after adding all `weeks`, which are fitted only once."""
    return bw.Site(shutil.copytree(fitted_site_directory, tmp_path / "quarry"))

import pytest

import blastwise as bw
from tests.planning.helpers import (
    WALL,
    build_backbreak_records,
    fit_frame,
)


@pytest.fixture(scope="session")
def backbreak_model():
    return fit_frame(build_backbreak_records(), model="gaussian-process")


@pytest.fixture(scope="session")
def model_file(backbreak_model, tmp_path_factory):
    return backbreak_model.save(tmp_path_factory.mktemp("design") / "model.json")


@pytest.fixture(scope="session")
def designs(backbreak_model):
    return bw.design(backbreak_model, 4)


@pytest.fixture(scope="session")
def wall_model():
    return bw.fit(WALL, "backbreak", model="linear")

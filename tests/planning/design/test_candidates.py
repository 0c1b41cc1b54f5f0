import numpy as np
import pytest

import blastwise as bw
from blastwise.report.presenter import create_presenter
from tests.assertions import raises_code
from tests.planning.helpers import (
    ROLES,
    WALL,
    build_backbreak_records,
    fit_frame,
    simulate_benches,
)


def test_free_inputs_are_fixed_at_median_or_setting():
    frame = build_backbreak_records().assign(RQD=np.random.default_rng(0).uniform(40, 90, 234))
    backbreak_model = fit_frame(frame, inputs=[*ROLES.values(), "RQD"])
    assert np.allclose(bw.design(backbreak_model, 5).options["rqd"], frame["RQD"].median())
    designs = bw.design(backbreak_model, 5, settings={"rqd": 99, "burden": "3.5m"})
    assert (designs.options[["rqd", "burden"]] == [99, 3.5]).all(axis=None)
    assert "OUTSIDE THE DATA" in designs.headline
    with raises_code("invalid-setting", "powder_factor"):
        bw.design(backbreak_model, 5, settings={"powder_factor": 0.5})


def test_rows_and_presplit_lower_rmse_and_are_searched(wall_model):
    others = [name for name in wall_model.inputs if name not in ("rows", "presplit")]
    assert len(others) == len(wall_model.inputs) - 2
    assert wall_model.evidence.rmse < bw.fit(WALL, "backbreak", others, "linear").evidence.rmse
    designs = bw.design(wall_model, 2.5)
    assert "at 95% confidence" in designs.headline
    assert set(designs.options["presplit"]) <= {"yes", "no"}
    assert designs.options["rows"][1] < bw.design(wall_model, 4).options["rows"][1]
    forecast = wall_model.predict(designs.to_frame())
    assert forecast["upper"].tolist() == pytest.approx(designs.options["upper"].tolist())


def test_rows_and_presplit_can_be_locked(wall_model):
    designs = bw.design(wall_model, 3.5, settings={"Presplit": "Não", "No. of rows": 4})
    assert designs.options[["rows", "presplit"]].drop_duplicates().values.tolist() == [[4, "no"]]
    assert "Presplit: no (given)" in create_presenter(designs).list_fixed_inputs()
    with raises_code("missing-inputs", "rows"):
        bw.design(wall_model, 3.5, settings={"rows": 2.5})


def test_zero_subdrill_has_no_sign_bit():
    records = simulate_benches((10,)).assign(**{"Subdrill (m)": 0.0, "Hole length (m)": 10.0})
    wall_model = bw.fit(records.drop(columns="Specific drilling (m/m3)"), model="linear")
    assert not np.signbit(bw.design(wall_model, 3).options["subdrill"]).any()


def test_worst_rock_type_is_default():
    records = simulate_benches((10,))
    records["Rock type"] = np.resize(["granite", "shale"], len(records))
    records["Backbreak (m)"] += records["Rock type"] == "shale"
    wall_model = bw.fit(records, model="linear")
    assert (
        "Rock type: shale (the worst recorded)"
        in create_presenter(bw.design(wall_model, 4)).list_fixed_inputs()
    )
    assert not bw.design(wall_model, 2.7).feasible
    assert bw.design(wall_model, 2.7, settings={"rock_type": "GRANITE"}).feasible
    assert "OUTSIDE" in bw.design(wall_model, 9, settings={"rock_type": "basalt"}).headline

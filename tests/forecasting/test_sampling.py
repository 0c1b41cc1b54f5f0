import numpy as np
import pandas as pd

import blastwise as bw
from blastwise.examples import backbreak_records
from blastwise.forecasting.sampling import prepare_sample
from tests.forecasting.simulation import simulate_readings


def test_default_inputs_are_design_columns(real_data):
    flyrock = bw.fit(real_data / "flyrock.csv", model="linear")
    assert (flyrock.evidence.rows_used, len(flyrock.inputs)) == (262, 6)
    istanbul = bw.read_records(real_data / "istanbul-and-brazil.xlsx", sheet="hudaverdi_2012")
    assert len(prepare_sample(istanbul, None, None).sample.inputs) == 8


def test_explicit_inputs_replace_defaults():
    table = backbreak_records().assign(RMR=np.arange(234) % 50, Flyrock=np.arange(234.0))
    assert not {"RMR", "flyrock", "blast"} & set(bw.fit(table, "backbreak", model="linear").inputs)
    model = bw.fit(table, "Backbreak (m)", ["RMR", "Burden (m)"], "linear")
    assert model.inputs == ["RMR", "burden"]
    assert np.isfinite(model.predict({"rmr": 20, "burden": "12ft"})["upper"][0])


def test_blasts_are_inferred_from_date_and_charge():
    table = simulate_readings(0)
    dated = table.assign(date=pd.Timestamp("2026-01-01") + pd.to_timedelta(table["blast"], "D"))
    assert bw.fit(dated.drop(columns="blast"), model="usbm").evidence.blasts == 30


def test_blasts_are_inferred_from_first_id_or_charge_runs():
    table = simulate_readings(0, blasts=8)
    first_only = table.assign(blast=table["blast"].mask(table["blast"].duplicated()))
    for records in (first_only, table.drop(columns="blast")):
        assert bw.fit(records, model="usbm").evidence.blasts == 8

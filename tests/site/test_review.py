import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.report.presenter import create_presenter
from blastwise.site.review import review
from tests.site.helpers import PPV


def simulate_readings(seed, blasts, monitors=4, blast_scatter=0.25):
    """Synthetic weekly blasts that obey one law, and share part of their error."""
    random = np.random.default_rng(seed)
    blast = np.repeat(np.arange(blasts), monitors)
    charge = random.uniform(30, 150, blasts)[blast]
    distance = random.uniform(150, 900, len(blast))
    error = random.normal(0, blast_scatter, blasts)[blast] + random.normal(0, 0.15, len(blast))
    return pd.DataFrame(
        {
            "Blast": [f"{seed}-{entry}" for entry in blast],
            "Date": np.datetime64("2025-01-06") + (7 * blast).astype("timedelta64[D]"),
            "Monitor": [f"M{entry}" for entry in range(monitors)] * blasts,
            "Charge (kg)": charge,
            "Distance (m)": distance,
            PPV: 800 * (distance / np.sqrt(charge)) ** -1.5 * np.exp(error),
        }
    )


@pytest.fixture(scope="module")
def model():
    return bw.fit(simulate_readings(0, 300), model="usbm", n_jobs=1)


def run_review(model, table, factor=1):
    return review(model, bw.read_records(table.assign(**{PPV: table[PPV] * factor})))


def get_failed_checks(result):
    return {check.name for check in result.checks if not check.passed}


def test_false_refit_rate_is_low_with_many_monitors(model):
    # Twelve monitors that err together must not count as twelve blasts.
    verdicts = [run_review(model, simulate_readings(seed, 12, 12)).verdict for seed in range(1, 41)]
    assert verdicts.count("keep") >= 36


@pytest.mark.parametrize(
    ("change", "expected_checks", "detail"),
    [
        (lambda table: 2, {"Bound", "Level"}, "went over the 95% bound"),
        (lambda table: 0.5, {"Level"}, "New blasts read 0."),
        (lambda table: np.geomspace(0.5, 2, len(table)), {"Drift"}, "rise with date"),
        (lambda table: np.where(table["Monitor"] == "M2", 1.6, 1), {"Monitors"}, "M2 reads 1."),
    ],
)
def test_change_fails_its_check(model, change, expected_checks, detail):
    table = simulate_readings(1, 30)
    result = run_review(model, table, change(table))
    assert result.verdict == "refit"
    assert expected_checks <= get_failed_checks(result)
    assert detail in result.headline


def test_refit_requires_three_blasts(model):
    assert run_review(model, simulate_readings(1, 1, 30), 5).verdict == "cannot_tell"
    assert run_review(model, simulate_readings(1, 3), 5).verdict == "refit"


def test_training_rows_are_excluded_from_checks(model):
    later = simulate_readings(1, 8)
    result = run_review(
        model, pd.concat([simulate_readings(0, 300), later.assign(**{PPV: 2 * later[PPV]})])
    )
    assert (result.new_blasts, result.verdict) == (8, "refit")
    assert result.readings["median"][:1200].tolist() == list(
        model.evidence.readings.held_out_median
    )


def test_inconclusive_censored_readings_are_not_counted(model):
    # The law gives 4.2 mm/s here, and its bound about 7.
    table = pd.DataFrame({"Charge (kg)": 100, "Distance (m)": 330, PPV: ["<5", "<20", ">20", ">5"]})
    result = review(model, bw.read_records(table))
    assert result.readings["held"].tolist() == pytest.approx([1, np.nan, 0, np.nan], nan_ok=True)
    assert "1 of 2 readings. 2 more" in create_presenter(result).describe_coverage()


def test_censoring_does_not_trigger_refit(model):
    table = simulate_readings(2, 60)
    table[PPV] = table[PPV].astype(object).where(table[PPV] > 1.5, "<1.5")
    assert (table[PPV] == "<1.5").mean() > 0.3
    assert review(model, bw.read_records(table)).verdict == "keep"


def test_units_are_converted_and_other_quantity_is_rejected(model):
    table = simulate_readings(1, 6)
    inches = table.drop(columns=PPV).assign(**{"PVS (in/s)": table[PPV] / 25.4})
    assert review(model, bw.read_records(inches)).readings["measured"].tolist() == pytest.approx(
        table[PPV].tolist()
    )
    for header, hint in (("Peak component (mm/s)", "columns="), ("PVS", "units=")):
        with pytest.raises(bw.BlastwiseError, match=hint):
            review(model, bw.read_records(table.rename(columns={PPV: header})))

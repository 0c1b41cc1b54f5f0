import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.forecasting.effects import compute_effect_curves
from blastwise.report.fit import SiteModelPresenter, fit_report


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    burden, stemming = rng.uniform(3, 5, (2, 30)).round(1)
    presplit = np.arange(30) % 2
    table = {
        "Burden (m)": burden,
        "Stemming (m)": stemming,
        "Bench height (m)": 10,
        "Presplit": np.where(presplit, "yes", "no"),
        "Backbreak (m)": 0.8 * burden - 0.5 * presplit + rng.normal(0, 0.03, 30),
    }
    return bw.fit(pd.DataFrame(table))


def test_effect_curves_recover_simulated_effects(model):
    burden, presplit, stemming = compute_effect_curves(model)
    assert (burden.name, presplit.name, stemming.name) == ("burden", "presplit", "stemming")
    assert np.polyfit(burden.values, burden.medians, 1)[0] == pytest.approx(0.8, abs=0.05)
    assert presplit.values == ("no", "yes")
    assert np.diff(presplit.medians) == pytest.approx([-0.5], abs=0.05)
    assert stemming.span < 0.1


def test_report_names_only_real_drivers(model):
    drivers = SiteModelPresenter(model).describe_drivers()
    assert "Burden from 3 m to 5 m adds 1.6 m" in drivers
    assert "Stemming" not in drivers
    assert "Effect of each input" in fit_report(model)
    assert [effect["input"] for effect in model.to_dict()["effects"]][:2] == ["burden", "presplit"]


@pytest.mark.parametrize(("error_ratio", "is_worse"), [(1.88, True), (0.99, False), (None, False)])
def test_report_says_when_model_is_worse_than_mean(model, error_ratio, is_worse):
    check = model.evidence.checklist[0].model_copy(
        update={"name": "Skill", "passed": False, "error_ratio": error_ratio}
    )
    evidence = model.evidence.model_copy(update={"checklist": [check]})
    text = SiteModelPresenter(model.model_copy(update={"evidence": evidence})).describe_error()
    assert ("worse than" in text and "188%" in text) == is_worse
    assert ("no clear skill" in text) != is_worse

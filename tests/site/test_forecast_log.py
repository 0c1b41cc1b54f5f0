import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.examples import PIT_CENTRE
from tests.assertions import raises_code


def test_forecast_matches_blast_after_earlier_blasts_are_undone(site, weeks):
    first = site.add(pd.concat(weeks[:2])).revision
    site.plan(PIT_CENTRE, 30, "2026-02-02", issue="B3")
    site.add(weeks[2])
    site.undo(first)
    assert len(site.track_record().readings) == 4


def test_forecast_is_stored_with_model_and_rejected_after_readings(site, weeks):
    site.add(weeks[0])
    plan = site.plan(PIT_CENTRE, 30, issue="B2")
    (path,) = (site.folder / "forecasts").glob("*.json")
    stored = json.loads(path.read_text())
    model = bw.load(site.folder / "forecasts" / "models" / f"{stored['models']['ppv'][:16]}.json")
    assert (model, stored["plan"]["max_charge"]) == (site.model(), plan.max_charge)
    with raises_code("blast-already-fired"):
        site.plan(PIT_CENTRE, 40, issue="B1")
    assert site.track_record().waiting == ["B2"]
    assert len(site.add(weeks[1]).against_forecast.readings) == 4
    path.write_text(path.read_text().replace('"upper": ', '"upper": 1'))
    assert site.track_record().share_held is None
    assert get_codes(site.track_record().notes) == ["damaged-forecast"]


def test_change_is_against_latest_intact_forecast_and_names_its_causes(fitted_site):
    assert fitted_site.plan(PIT_CENTRE).change is None
    first = fitted_site.plan(PIT_CENTRE, issue="B9", limit="4mm/s")
    fitted_site.plan(PIT_CENTRE, issue="B10")
    assert fitted_site.plan(PIT_CENTRE).change.factors == {}
    (path,) = (fitted_site.folder / "forecasts").glob("blast-b10*")
    path.write_text("{")
    plan = fitted_site.plan(PIT_CENTRE, limit="4.8mm/s")
    change = plan.change
    assert (change.blast, change.previous_charge) == ("B9", first.max_charge)
    assert first.max_charge * math.prod(change.factors.values()) == pytest.approx(plan.max_charge)
    assert change.factors["limit"] == pytest.approx(1.2 ** (2 / plan.explanation.basis["slope"]))
    assert change.factors.keys().isdisjoint({"law", "distance"})


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_forecast_without_explanation_is_compared_by_charge_alone(name, tmp_path, cli):
    directory = shutil.copytree(Path(__file__).parent / "saved" / name, tmp_path / "site")
    (path,) = (directory / "forecasts").glob("*.json")
    stored = json.loads(path.read_text())["plan"]
    arguments = ("plan", directory, "--blast", "0,0")
    change = cli(*arguments, "--json").answer["change"]
    assert (change["previous_charge"], change["factors"]) == (stored["max_charge"], {})
    assert "stores no steps" in cli(*arguments).out
    assert bw.Site(directory).track_record().shots.empty


def test_track_record_counts_stopped_shots_and_fails_checklist(site, weeks):
    plans = [site.plan(PIT_CENTRE, 5, issue=blast) for blast in ("B1", "B2")]
    # B1 is fired within both charges and passes. B2 is fired over both, and exceeds.
    charges = [min(plans[0].max_charge, plans[0].usbm_charge), plans[1].usbm_charge + 1]
    first, second = (
        week.assign(**{week.filter(like="harge").columns[0]: charge})
        for week, charge in zip(weeks, charges, strict=False)
    )
    second.loc[second.index[0], second.filter(regex="sum|PVS|PPV").columns[0]] = 40
    site.add(pd.concat([first, second]))
    assert site.track_record().count_stopped_shots() == {
        "passes": {"blasts": 1, "plan": 0, "usbm": 0},
        "exceeds": {"blasts": 1, "plan": 1, "usbm": 1},
    }
    assert list(site.check(end="2026-01-20").track_record.shots["blast"]) == ["B1"]
    check = site.model().evidence.checklist[-1]
    assert (check.name, check.passed) == ("Issued forecasts", False)

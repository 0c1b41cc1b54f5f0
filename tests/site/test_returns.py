import pandas as pd
import pytest

from blastwise.examples import PIT_CENTRE
from blastwise.report.presenter import create_presenter
from tests.assertions import raises_code
from tests.site.helpers import create_reading


def get_plan_allowance(site, date):
    (allowance,) = {
        applied.problem.get_allowance(applied.criterion)
        for applied in site.plan(PIT_CENTRE, date=date).limit.receptor_charges
        if applied.model.target == "ppv"
    } - {None}
    return allowance.left


@pytest.mark.parametrize(
    ("permit", "expected"),
    [({"year_start": "01-01"}, 2), ({}, 2), ({"year_start": "01-01", "blasts": 100}, 4)],
)
def test_month_return_has_plan_allowance(fitted_site, permit, expected):
    # 5% of a year of weekly blasts is 2. At 100 a year, 2 fired and 92 to come allow 4.
    fitted_site.update_settings({"permit": {"limit": "as2187-sensitive", **permit}})
    tally = fitted_site.check("2026-01-01", "2026-01-31").counting["ppv"]
    assert tally.still_allowed == get_plan_allowance(fitted_site, "2026-01-31") == expected
    assert tally.words.count("still allowed") == 1
    assert f"still allowed: {expected}." in tally.words


def test_exceedance_lowers_allowance_in_add_return_and_plan(site, weeks):
    site.update_settings({"permit": {"limit": "as2187-sensitive", "blasts": 52}})
    readings = pd.concat(weeks[:2], ignore_index=True)
    readings.loc[0, readings.filter(regex="sum|PVS|PPV").columns[0]] = 6
    added = site.add(readings).compliance.counting["ppv"]
    assert added.still_allowed == max(get_plan_allowance(site, None), 0)
    assert site.check(end="2026-01-31").counting["ppv"].still_allowed == 1


def test_cause_and_action_come_from_columns_or_user(site):
    texts = {"Root cause": "Overloaded hole", "Action taken": "Crew briefed"}
    first = create_reading(1, "School", 6.0, **texts)
    workbook = pd.concat(
        [first, create_reading(2, "School", 7.0), create_reading(3, "School", 1.0)]
    )
    site.add(workbook)
    site.explain_exceedance(3, cause="Wet holes")
    # Neither the same workbook nor a rewording in it needs `accept`, or erases what was entered.
    site.add(workbook.replace("Crew briefed", "Crew retrained"))
    rows = create_presenter(site.check()).build_exceedance_rows(10)
    assert [(row["Value"], row["Cause"], row["Action"]) for row in rows] == [
        ("6 mm/s", "Overloaded hole", "Crew retrained"),
        ("7 mm/s", "Wet holes", "Not recorded"),
    ]
    with raises_code("not-an-exceedance", "row"):
        site.explain_exceedance(4, cause="None")

"""Overrides of the common limit, from a log and from lists of monitors."""

import pandas as pd

from blastwise import check, read_records
from tests.assertions import raises_code
from tests.limits.logs import (
    CANNOT_COMPARE,
    EXCEEDS,
    PASSES,
    build_one_blast,
    get_note,
    get_statuses,
)


def test_override_replaces_common_limit_and_higher_one_is_noted():
    compliance = check(build_one_blast(ppv=[4.2, 12], own=[2, 25]), "5mm/s")
    assert get_statuses(compliance) == [EXCEEDS, PASSES]
    note = get_note(compliance, "override-above-common-limit")
    assert "(5 mm/s)" in note and "row 3" in note
    assert get_statuses(check(build_one_blast(ppv=[1, 12], own=[2, None]), "5mm/s")) == [
        PASSES,
        EXCEEDS,
    ]


def test_override_keeps_common_limit_on_other_outcome():
    compliance = check(build_one_blast(ppv=[1, 1], air=[134, 100], own=[2, 25]), "osmre")
    assert get_statuses(compliance) == [EXCEEDS, PASSES]


def test_common_limit_is_optional_if_every_row_has_override():
    compliance = check(build_one_blast(ppv=[1, 12], own=[2, 25]))
    assert compliance.headline == "Passes the monitors' own limits"
    with raises_code("missing-limit") as error:
        check(build_one_blast(ppv=[1, 12], own=[2, None]))
    assert "row 3" in str(error.value)
    with raises_code("invalid-row-limit") as error:
        check(build_one_blast(ppv=[1, 1], own=[2, "din"]), 5)
    assert "Shed" in str(error.value)


def test_monitor_missing_from_list_cannot_compare():
    listed = pd.DataFrame({"Name": ["Church"], "Distance (m)": [400], "Limit (mm/s)": [2]})
    compliance = check(read_records(build_one_blast(ppv=[4.2, 1]), monitors=listed), "5mm/s")
    assert get_statuses(compliance) == [EXCEEDS, CANNOT_COMPARE]


def test_receptor_limits_apply_with_row_limits():
    table = build_one_blast(ppv=[3, 3], air=[110, 110], own=[5, 2])
    compliance = check(table, 10, receptor_limits={"CHURCH": ["2mm/s", "105dB"], "Shed": ["9mm/s"]})
    assert compliance.readings["ppv_limit"].tolist() == [2, 2]
    assert compliance.readings["airblast_status"].fillna("").tolist() == [EXCEEDS, ""]

import pytest

from blastwise.quantities import AIRBLAST, PPV
from tests.io.helpers import CANNOT_COMPARE, EXCEEDS, PASSES, expand_lines, get_statuses


@pytest.mark.parametrize(
    ("header", "good", "bad"),
    [
        ("Compliant", "Yes", "No"),
        ("Exceeded", "No (close)", "Yes - reported"),
        ("Exceedance", "0", "1"),
        ("J. Smith", "PASS", "FAIL"),
        ("Notes", "limit not exceeded; wind exceeded 20 km/h", "non-compliant"),
    ],
)
def test_logged_exceedance_blocks_pass(read, header, good, bad):
    text = f"Monitor,PPV (mm/s),{header}\nFarm,3,{good}\nChurch,3,{bad}\nShop,7,{bad}\n"
    assert get_statuses(read(text)) == [PASSES, CANNOT_COMPARE, EXCEEDS]
    assert get_statuses(read(text, ignore=header)) == [PASSES, PASSES, EXCEEDS]


def test_explained_or_unrelated_verdict_is_ignored(read):
    text = "Date,Farm PPV (mm/s),Shop PPV (mm/s),Compliant,Within hours\n"
    text += "2025-03-01,2,7,No,Yes\n2025-03-02,2,3,Yes,No\n"
    assert get_statuses(read(text)) == [PASSES, EXCEEDS, PASSES, PASSES]


def test_footnote_and_weighting_count_as_sensor_failures(read):
    records = read("PPV (mm/s),Airblast (dB),Weighting\n3*,101,L\n2,90,A\n\n* off its spike\n")
    assert records.failed_sensors(PPV).tolist() == [True, False]
    assert records.failed_sensors(AIRBLAST).tolist() == [False, True]


def test_self_test_columns_mark_failed_sensors(read):
    text = "PPV (mm/s),Sensor check,Mic test|1,Passed,OK|1,Vert failed,OK|1,,Check|1,Failed,"
    records = read(expand_lines(text))
    assert records.failed_sensors(PPV).tolist() == [False, True, False, True]
    assert records.failed_sensors(AIRBLAST).tolist() == [False, False, True, True]

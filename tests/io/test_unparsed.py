import pytest

from blastwise.diagnostics import get_codes
from tests.assertions import raises_code
from tests.io.helpers import EXCEEDS, assert_check_refused, expand_lines, get_statuses


@pytest.mark.parametrize(
    ("header", "conflicting", "harmless", "code"),
    [
        ("Units", "in/s", "mm/sec", "conflicting-unit-column"),
        ("Geo 2", "12.4", "", "unparsed-column-of-readings"),
    ],
)
def test_contradicting_column_stops_check(read, header, conflicting, harmless, code):
    text = f"Date,Monitor,PPV (mm/s),{header}\n2025-03-01,Farm,0.4,"
    assert_check_refused(read(text + conflicting), code, header)
    assert get_statuses(read(text + harmless)) == ["passes"]
    assert get_statuses(read(text + conflicting, ignore=header)) == ["passes"]


def test_unknown_velocity_column_is_reported_as_readings(read):
    records = read("Date,Monitor,Result (mm/s)\n2025-03-01,Farm,12\n")
    assert get_codes(records.unaccounted()) == ["unparsed-column-of-readings"]
    with raises_code("unparsed-content"):
        records.require_fully_parsed()


@pytest.mark.parametrize("header", ["PPV (x10 mm/s)", "PPV (× 0.1 in/s)", "PPV (10^1 mm/s)"])
def test_header_multiplier_stops_check(read, header):
    assert_check_refused(read(f"Date,Monitor,{header}\n2025-03-01,Farm,0.1\n"), "header-multiplier")


@pytest.mark.parametrize(
    "text",
    [
        "Monitor,PPV (mm/s),Max\nFarm,2,12\n",
        "Monitor,PPV (mm/s),Feb\nFarm,2,12\n",
        "Monitor,Average PPV (mm/s)\nFarm,2\n",
        "Date,Farm PPV (mm/s),Church average PPV (mm/s)\n2025-03-01,2,3\n",
    ],
)
def test_column_with_possible_peaks_stops_check(read, text):
    assert_check_refused(read(text), "unparsed-column-of-readings")


def test_average_column_beside_peak_is_skipped(read):
    assert get_statuses(read("Monitor,Mean PPV (mm/s),Max PPV (mm/s)\nFarm,2,7\n")) == [EXCEEDS]


@pytest.mark.parametrize(
    ("text", "pattern", "options"),
    [
        ("PPV (mm/s),Zed (mm/sec)|1,9", "'Zed", {"ignore": "Zed"}),
        ("PPV (mm/s),OP (dBL)|1,131", "'OP", {"columns": {"airblast": "OP"}}),
        ("Monitor,PPV (mm/s),Zed|A,1,9 mm/s", "'Zed'", {"ignore": "@C"}),
        ("Monitor,PPV,Zed|,mm/s,ips|A,1,9", "'Zed", {"ignore": "Zed"}),
        ("Blast,PPV (mm/s),Church|B1,1,9.4", "'Church'", {"ignore": ["Church"]}),
        ("PPV (mm/s),AOp (dB),PSPL (dB)|1,99,131", "'PSPL", {"columns": {"airblast": ""}}),
        ("B0,12|Blast,PPV (mm/s)|B1,1", "row 1", {"exclude_rows": 1}),
        ("Monitor,Rock,PPV (mm/s)|A,x,1|B,x,2|Total Garage,,12", "row 4", {"keep_rows": 4}),
        ("Blast,A PPV (mm/s),B PPV (mm/s)|Limit,2,5|B1,4,1", "row 2", {"exclude_rows": 2}),
        ("Blast,PPV (mm/s)|B1,1||Foo,Qux (mm/s)|B1,9", "table at A4", {"ignore": "A4"}),
        ("Name,Distance (m),Cap|A,100,2", "'Cap'", {"columns": {"limit": "Cap"}}),
        ("Name,Distance (m),Kind|A,100,din4150-dwelling", "'Kind'", {"ignore": "Kind"}),
        ("Name,Distance (m),Notes|A,100,old: 2 mm/s", "'Notes'", {"ignore": "Notes"}),
        ("Name,Limit (mm/s),Night limit (mm/s)|A,5,2", "'Night", {"ignore": "Night limit"}),
    ],
)
def test_unparsed_content_stops_until_resolved_by_option(read, text, pattern, options):
    with raises_code("unparsed-content") as raised:
        read(expand_lines(text)).require_fully_parsed()
    raised.match(pattern)
    assert read(expand_lines(text), **options).unaccounted() == []


@pytest.mark.parametrize(
    "text",
    [
        "PPV (mm/s),Wind (m/s),VOD (m/s),Temperature,Predicted PPV (mm/s),Noise dB(A),UCS (psi)"
        "|2,3.5,4500,21.5,3,70,12000",
        "Name,Distance (m),Floors,Phone,Owner|A,100,2,5551234,Smith",
        "Blast,PPV (mm/s)|B1,1|B2,3|Average,2||NT is below the trigger of 0.5 mm/s",
    ],
)
def test_harmless_columns_and_notes_are_not_reported(read, text):
    assert read(expand_lines(text)).unaccounted() == []

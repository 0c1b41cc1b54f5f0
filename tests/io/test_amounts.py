import pytest

from tests.io.helpers import CANNOT_COMPARE, EXCEEDS, PASSES, get_statuses

TWO_MONITOR_LOG = "Date,Monitor,PPV (mm/s)\n2025-03-01,Farm,2.2\n2025-03-08,Church,3.1\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Airblast (dB),Weighting\n101,L\n90,A\n", [PASSES, CANNOT_COMPARE]),
        ("Airblast (dB),Unit,Pit\n101,dBL,A\n90,dB(A),A\n", [PASSES, CANNOT_COMPARE]),
        ("Monitor,Airblast A-weighted (dB)\nFarm,90\n", [CANNOT_COMPARE]),
        ("Airblast in dBA\nMonitor,Airblast (dB)\nFarm,90\n", [CANNOT_COMPARE]),
        ("Airblast (dB),Notes\n101,background 45 dBA\n", [PASSES]),
    ],
)
def test_weighted_airblast_is_not_compared(read, text, expected):
    assert get_statuses(read(text), "120dB") == expected


# DIN 4150-3 allows a dwelling 5 mm/s up to 10 Hz, 7.5 at 20 Hz, and over 15 above 50 Hz.
@pytest.mark.parametrize(
    ("headers", "cells", "expected"),
    [
        (",Max frequency (Hz)", "12,80", CANNOT_COMPARE),
        (",Freq at max (Hz)", "12,80", PASSES),
        (",Mic (dB),Freq (Hz)", "12,110,80", CANNOT_COMPARE),
        (",Freq,Airblast (dB),Freq", "12,8,110,80", EXCEEDS),
        (",Airblast (dB),Frequency (Hz)", "12,110,80", PASSES),
        ("", "12.4 @ 20 Hz", EXCEEDS),
        ("", "12.4 (60Hz)", PASSES),
    ],
)
def test_only_frequency_of_peak_selects_limit(read, headers, cells, expected):
    records = read(f"Monitor,PCPV (mm/s){headers}\nFarm,{cells}\n")
    assert get_statuses(records, "din4150-dwelling") == [expected]


def test_marked_and_signed_peaks_are_read(read):
    assert get_statuses(read(TWO_MONITOR_LOG.replace("2.2", "2.2*").replace("3.1", "12.4*"))) == [
        PASSES,
        EXCEEDS,
    ]
    assert get_statuses(read(TWO_MONITOR_LOG.replace("3.1", "3.1*") + "\n* off its spike\n")) == [
        PASSES,
        CANNOT_COMPARE,
    ]
    text = "Tran (mm/s),Vert (mm/s),Long (mm/s)\n1,-2.4,-2\n1,-12.4,2\n1,-999,2\n"
    assert get_statuses(read(text)) == [PASSES, EXCEEDS, CANNOT_COMPARE]


@pytest.mark.parametrize("header", ["Zed (ft/s)", "Zed mm/min", "Zed [furlongs]"])
def test_unknown_unit_is_not_replaced_by_default(read, header):
    assert read(f"Blast,{header}\n1,2\n", columns={"ppv": "@B"}, units="metric").unit("ppv") is None

"""The status of single readings, of half cycles, and of readings that the log disputes."""

import itertools

import numpy as np
import pytest

import blastwise as bw
from blastwise import check, load_limit, read_records
from blastwise.diagnostics import get_codes
from blastwise.quantities import AIRBLAST
from blastwise.waveforms.waveform import Trace, measure_waveform
from tests.limits.logs import (
    CANNOT_COMPARE,
    DIN,
    EXCEEDS,
    FREQUENCY,
    PASSES,
    PPV,
    assert_statuses,
    build_one_blast,
    build_unit_change,
    build_weekly_log,
    get_statuses,
)
from tests.waveforms.exports import (
    build_burst,
    build_components,
    build_slow_half_cycle,
    format_instantel,
    format_plain_table,
    format_vibracord,
    write_file,
)


def test_missing_frequency_or_reading_passes_only_if_proven():
    compliance = assert_statuses(
        DIN,
        [PPV, FREQUENCY],
        [
            (11.25, 35, PASSES),
            (11.26, 35, EXCEEDS),
            (5, None, PASSES),
            (5.1, None, CANNOT_COMPARE),
            (20, 0, CANNOT_COMPARE),
            (20.1, None, EXCEEDS),
            (19, ">100", PASSES),
            (5.1, "<2", EXCEEDS),
            (None, 35, CANNOT_COMPARE),
            ("-", 35, CANNOT_COMPARE),
            (0, 35, CANNOT_COMPARE),
            ("lost", 35, CANNOT_COMPARE),
        ],
    )
    assert (
        compliance.passes,
        compliance.exceeds,
        compliance.cannot_compare,
        compliance.verdict,
    ) == (3, 3, 6, EXCEEDS)
    assert "frequency that was not recorded" in compliance.readings["reason"].iloc[3]
    assert "'lost' is not a number" in compliance.readings["reason"].iloc[-1]


def test_frequency_where_rule_is_not_established():
    cases = [
        (11, 3, PASSES),
        (45, 2, CANNOT_COMPARE),
        (4, None, CANNOT_COMPARE),
        (51, None, EXCEEDS),
        (50, 4, PASSES),
    ]
    assert_statuses("bs7385-framed", [PPV, FREQUENCY], cases)


def test_limit_by_distance_converts_units():
    cases = [
        (31.75, 91.44, PASSES),
        (26, 92, EXCEEDS),
        (19.05, None, PASSES),
        (20, None, CANNOT_COMPARE),
    ]
    compliance = assert_statuses("osmre", [PPV, "Distance (m)"], cases)
    assert (compliance.notes[0].code, compliance.not_judged) == ("outcome-not-judged", [AIRBLAST])


def test_airblast_is_judged_if_recorded():
    cases = [
        (1, 133, PASSES),
        (1, 139, EXCEEDS),
        (1, None, CANNOT_COMPARE),
        (None, 100, CANNOT_COMPARE),
    ]
    compliance = assert_statuses("osmre", [PPV, "Airblast (dBL)"], cases)
    assert compliance.readings["ratio"].iloc[1] == pytest.approx(
        2, abs=0.01
    )  # 6 dB doubles a pressure
    assert_statuses("120dB", ["Airblast (Pa)"], [(19.9, PASSES), (20.1, EXCEEDS)])
    assert_statuses("osmre", ["Airblast (dBL)"], [(100, CANNOT_COMPARE), (140, EXCEEDS)])


def test_time_window_limit():
    limit = load_limit("5mm/s", by_time={"ppv": [{"from": "22:00", "to": "07:00", "limit": 1}]})
    table = build_weekly_log([3, 3, 3, 0.9, 6]).assign(Time=["12:00", "23:10", None, None, None])
    assert get_statuses(check(table, limit)) == [PASSES, EXCEEDS, CANNOT_COMPARE, PASSES, EXCEEDS]


def test_failed_sensor_cannot_pass_but_can_exceed():
    compliance = check(build_one_blast(ppv=[1, 6], **{"Sensor check": "Failed"}), 5)
    assert get_statuses(compliance) == [CANNOT_COMPARE, EXCEEDS]


def test_level_drop_blocks_pass():
    table = build_unit_change(1 / 25.4, 25)
    compliance = check(table, "10mm/s")
    assert compliance.readings["status"].tolist() == [PASSES] * 25 + [CANNOT_COMPARE] * 15
    assert "keep_rows" in compliance.readings["reason"].iloc[-1]
    # The law gives 5.4 mm/s at 200 m, in 4 of the first 25 rows.
    assert check(table, "5mm/s").exceeds == 4
    assert check(read_records(table, keep_rows="27-41"), "10mm/s").verdict == PASSES


@pytest.mark.parametrize(("limit", "expected"), [("10mm/s", EXCEEDS), ("500mm/s", PASSES)])
def test_level_rise_is_judged(limit, expected):
    compliance = check(build_unit_change(25.4, 35), limit)
    assert (compliance.verdict, compliance.cannot_compare) == (expected, 0)


@pytest.mark.parametrize("format_export", [format_instantel, format_vibracord, format_plain_table])
def test_slow_half_cycle_exceeds_although_peak_passes(tmp_path, format_export):
    compliance = bw.check(write_file(tmp_path, format_export(build_slow_half_cycle())), DIN)
    assert (compliance.verdict, compliance.fourier_verdict) == ("exceeds", "passes")
    reading = compliance.readings.iloc[0]
    assert (reading["value"], round(reading["frequency"]), reading["limit"]) == (6, 8, 5)
    assert compliance.by_monitor()["ppv_highest"].tolist() == [12]
    assert "fourier-verdict-differs" in get_codes(compliance.notes)


def test_fourier_verdict_can_be_stricter(tmp_path):
    samples = build_components()
    samples[0] = build_burst(12, 64, cycles=1) + build_burst(4, 8, start=0.5, cycles=8)
    compliance = bw.check(write_file(tmp_path, format_instantel(samples)), DIN)
    assert (compliance.verdict, compliance.fourier_verdict) == ("passes", "exceeds")


def test_disputed_pass_also_blocks_fourier_verdict(tmp_path):
    write_file(tmp_path, format_instantel(build_components()), "events/a.txt")
    write_file(tmp_path, "PVS (mm/s),Compliant\n2,No\n", "events/b.csv")
    compliance = check(tmp_path / "events", DIN)
    assert (compliance.verdict, compliance.fourier_verdict) == (CANNOT_COMPARE, CANNOT_COMPARE)


def test_constant_limit_uses_only_peak(tmp_path):
    compliance = bw.check(write_file(tmp_path, format_instantel(build_slow_half_cycle())), "20mm/s")
    assert (compliance.verdict, compliance.fourier_verdict) == ("passes", None)


def test_vector_limit_uses_frequency_of_largest_channel(tmp_path):
    for frequency, verdict in ((64, "passes"), (16, "exceeds")):
        samples = np.array(
            [build_burst(5, frequency), build_burst(5, frequency), build_burst(1, 4, start=1)]
        )
        assert (
            bw.check(write_file(tmp_path, format_plain_table(samples)), "np2074-ordinary").verdict
            == verdict
        )


def test_offset_does_not_lengthen_outer_half_cycles(tmp_path):
    noise = np.random.default_rng(0).normal(0.25, 0.01, (3, 2048))
    samples = np.array([build_burst(10, 64, cycles=1.5)] * 3) + noise
    for limit in (DIN, "bs7385-residential", "usbm-plaster"):
        assert (
            bw.check(write_file(tmp_path, format_plain_table(samples)), limit).verdict == "passes"
        )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("limit", [DIN, "usbm-plaster"])
def test_worst_half_cycle_matches_reference_loop(seed, limit):
    rng = np.random.default_rng(seed)
    lengths, sizes = rng.integers(3, 200, 60), rng.uniform(1, 20, 60) * (-1) ** np.arange(60)
    arches = [
        size * np.sin(np.pi * (np.arange(n) + 0.5) / n)
        for n, size in zip(lengths, sizes, strict=True)
    ]
    samples = np.pad(np.concatenate(arches), 20_000)
    criterion, ratios = bw.load_limit(limit).ppv, []
    for sign, run in itertools.groupby(samples, np.sign):
        if sign and (run := np.abs(list(run))).any():
            ratios.append(run.max() / criterion.allowed("mm/s", frequency=512 / len(run)))
    compliance = bw.check(
        measure_waveform("test", [Trace("V", "ppv", "mm/s", samples)], 1024), limit
    )
    assert compliance.readings["ratio"].iloc[0] == pytest.approx(max(ratios), rel=0.005)


def test_real_transverse_half_cycle_exceeds_at_14_hz(real_data, cli):
    path = real_data / "instantel" / "5m.TXT"
    line = bw.check(path, DIN).half_cycles.set_index("channel").loc["Tran"]
    figures = line[["value", "ratio", "fourier_ratio"]].astype(float).round(2).tolist()
    assert (figures, round(line["frequency"])) == ([7.27, 1.21, 1.71], 14)
    for command in ("check", "waveform"):
        assert "14 Hz" in cli(command, path, "--limit", DIN).out

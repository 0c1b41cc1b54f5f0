"""Every layout of one waveform gives the same measurements, and damage is reported by line."""

import datetime as dt
import io
import math
import re

import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from tests.assertions import raises_code
from tests.waveforms.exports import (
    build_burst,
    build_components,
    build_slow_half_cycle,
    format_instantel,
    format_plain_table,
    format_vibracord,
    write_file,
)

DIN = "din4150-dwelling"


def use_decimal_commas(text):
    return re.sub(r"(?<=\d)\.(?=\d)", ",", text)


def format_with_units_row(samples):
    return format_plain_table(samples, header="Time,Tran,Vert,Long\ns,mm/s,mm/s,mm/s")


LAYOUTS = {
    "blastware": lambda samples: format_instantel(samples),
    "thor": lambda samples: format_instantel(samples, layout="thor"),
    "csv": lambda samples: format_instantel(samples, layout="csv"),
    "decimal use_decimal_commas": lambda samples: use_decimal_commas(format_instantel(samples)),
    "quoted decimal use_decimal_commas": lambda samples: use_decimal_commas(
        format_instantel(samples, layout="csv")
    ),
    "semicolons": lambda samples: use_decimal_commas(
        format_instantel(samples, layout="csv").replace('","', '";"')
    ),
    "spaces": lambda samples: format_instantel(samples).replace("\t", " "),
    "windows": lambda samples: format_instantel(samples).replace("\n", "\r\n"),
    "old mac": lambda samples: format_instantel(samples).replace("\n", "\r"),
    "closing remark": lambda samples: format_instantel(samples) + "\nEnd of data\n",
    "vibracord": lambda samples: format_vibracord(samples),
    "vibracord clock": lambda samples: format_vibracord(samples, clock=True),
    "vibracord use_decimal_commas": lambda samples: use_decimal_commas(
        format_vibracord(samples, clock=True)
    ),
    "plain": lambda samples: format_plain_table(samples),
    "plain ms": lambda samples: format_plain_table(
        samples, header="t_ms,vx_mm_s,vy_mm_s,vz_mm_s", scale=1000
    ),
    "minus signs": lambda samples: format_plain_table(samples).replace("-", "−"),
    "no microphone": lambda samples: format_plain_table(samples).replace(
        "Long (mm/s)", "Long (mm/s),Mic (Pa)"
    ),
    "plain titled": lambda samples: "North wall, 2024\n\n" + format_plain_table(samples),
    "plain units row": format_with_units_row,
    "plain spanish": lambda samples: use_decimal_commas(
        format_plain_table(samples, header="Tiempo (s);T (mm/s);V (mm/s);L (mm/s)", delimiter=";")
    ),
    "plain spaces": lambda samples: format_plain_table(samples).replace(",", "  "),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    path = write_file(tmp_path, LAYOUTS[layout](build_components()))
    waveform = bw.read_waveform(path)
    assert (waveform.rate, waveform.unit, waveform.doubts) == (1024, "mm/s", ())
    assert [channel.peak for channel in waveform.channels] == [2, 4, 3]
    vertical = waveform.channels[1]
    assert vertical.time == pytest.approx(1 / 64, abs=1e-4)
    # A half cycle is 32 samples long, and starts on a sample of zero.
    assert vertical.frequency == 1024 / (2 * 31)
    assert vertical.fourier_frequency == pytest.approx(16, abs=0.5)
    assert vertical.acceleration == pytest.approx(4 * 2 * math.pi * 16 / 9806.65, rel=0.03)
    assert vertical.displacement == pytest.approx(4 / (2 * math.pi * 16), rel=0.01)
    assert waveform.vector_sum == pytest.approx(math.sqrt(29))
    assert bw.read_records(path).table["ppv"].tolist() == pytest.approx([math.sqrt(29)], abs=0.01)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, encoding):
    path = write_file(
        tmp_path,
        format_instantel(build_components(), Location="Igreja de São José"),
        encoding=encoding,
    )
    assert bw.read_waveform(path).channels[1].peak == 4
    assert bw.read_records(path).table["monitor"].tolist() == ["Igreja de São José"]


def test_dataframe_and_workbook(tmp_path):
    frame = pd.read_csv(io.StringIO(format_plain_table(build_components())))
    bw.write_table(frame, path := tmp_path / "wave.xlsx")
    for source in (frame, frame.set_index("Time (s)"), path):
        assert bw.read_waveform(source).channels[2].frequency == 1024 / 62
        assert bw.read_records(source).table["ppv_vertical"].tolist() == [4]


@pytest.mark.parametrize("rate", [500, 2048, 4096])
def test_rate_is_estimated_from_rounded_times(tmp_path, rate):
    assert (
        bw.read_waveform(
            write_file(tmp_path, format_plain_table(build_components(rate), rate))
        ).rate
        == rate
    )


def test_table_without_times_needs_rate_for_frequencies(tmp_path):
    path = write_file(
        tmp_path,
        "Tran\tVert\tLong\n"
        + format_instantel(build_components(), rate=1024).split("Long      \n")[1],
    )
    assert np.isnan(bw.read_waveform(path).channels[0].frequency)
    waveform = bw.read_waveform(path, rate=2048, units="us")
    assert (waveform.channels[0].frequency, waveform.unit) == (2048 / 62, "in/s")


def test_inches(tmp_path):
    waveform = bw.read_waveform(
        write_file(tmp_path, format_instantel(build_components() / 25.4, unit="in/s"))
    )
    vertical = waveform.channels[1]
    assert (waveform.unit, waveform.displacement_unit, vertical.peak) == ("in/s", "in", 0.1575)
    assert vertical.acceleration == pytest.approx(4 * 2 * math.pi * 16 / 9806.65, rel=0.01)
    assert bw.check(waveform, "din4150-sensitive").verdict == "exceeds"


@pytest.mark.parametrize(
    ("stated", "written", "header"),
    [
        ("pa.", "Pa", {}),
        ("psi", "psi", {}),
        ("dB(L)", "dB", {}),
        ("dB(L)", "Pa", {"MicL_PSPL": "140.0 dB(L) at 0.3 sec"}),
        ("", "psi", {"Mic_PSPL": "200.0 pa."}),
    ],
)
def test_microphones(tmp_path, stated, written, header):
    pascals = build_burst(200, 8).round(3)
    decibels = np.sign(pascals) * 20 * np.log10(np.maximum(abs(pascals), 1e-3) / 20e-6)
    samples = {"Pa": pascals, "psi": pascals / 6894.757, "dB": decibels}[written]
    waveform = bw.read_waveform(
        write_file(tmp_path, format_instantel(build_components(), mic=(stated, samples), **header))
    )
    assert waveform.channels[3].decibels == pytest.approx(140, abs=0.05)
    assert (waveform.doubts, waveform.vector_sum) == ((), pytest.approx(math.sqrt(29)))
    assert [bw.check(waveform, limit).verdict for limit in ("139dB", "141dB")] == [
        "exceeds",
        "passes",
    ]


def test_user_column_mapping(tmp_path):
    path = write_file(
        tmp_path, format_plain_table(build_components(), header="Time (s),Alpha,Beta,Gamma")
    )
    roles = {"ppv_transverse": "Alpha", "ppv_vertical": "Beta", "ppv_longitudinal": "Gamma"}
    assert bw.read_records(path, columns=roles, units="metric").table["ppv_vertical"].tolist() == [
        4
    ]
    del roles["ppv_longitudinal"]
    assert bw.check(bw.read_waveform(path, columns=roles, units="metric"), 9).verdict != "passes"


@pytest.mark.parametrize(
    "clock_format", ["{}:{}:{:.4f}", "{:02}:{:02}:{:.4f}", "{}:{}:{:07.4f}", "{}:{:02}:{:07.4f}"]
)
@pytest.mark.parametrize("start_time", ["13:05:02", "09:05:09", "09:59:59", "23:59:59"])
def test_clock_times_without_leading_zeros(tmp_path, clock_format, start_time):
    start = dt.datetime.fromisoformat(f"2026-03-02 {start_time}")
    lines = [
        f'"Date & Time","2026-03-02 / {start.hour}:{start.minute}:{start.second}"',
        '"Time","Channel 1 (mm/s)","Channel 2 (mm/s)","Channel 3 (mm/s)",',
    ]
    for index, samples in enumerate(build_components(sizes=(2, 6, 3)).T):
        time = start + dt.timedelta(seconds=index / 1024)
        clock = clock_format.format(time.hour, time.minute, time.second + time.microsecond / 1e6)
        lines.append(f'"{clock}",' + "".join(f'"{sample:.2f}",' for sample in samples))
    path = write_file(tmp_path, "\n".join(lines) + "\n", "event.csv")
    waveform = bw.read_waveform(path)
    assert waveform.rate == pytest.approx(1024, rel=1e-4)
    assert waveform.vector_sum == pytest.approx(7)
    assert abs(bw.read_records(path).table["date"].iloc[0] - start) < dt.timedelta(seconds=1)


@pytest.mark.parametrize("layout", ["blastware", "csv", "vibracord clock", "plain", "plain spaces"])
@pytest.mark.parametrize("line", [60, 900])
@pytest.mark.parametrize(
    "damage",
    [
        lambda row, rest: [re.sub(r"\d(\D*)$", r"x#\1", row), *rest],
        lambda row, rest: [row[: len(row) // 2]],
        lambda row, rest: [row + re.search(r"[,\t ]", row.strip())[0] + row, *rest],
    ],
    ids=["a bad cell", "cut in a line", "two lines joined"],
)
def test_damaged_line_is_reported(tmp_path, layout, line, damage):
    lines = LAYOUTS[layout](build_components()).split("\n")
    path = write_file(
        tmp_path, "\n".join(lines[: line - 1] + damage(lines[line - 1].strip("\r"), lines[line:]))
    )
    with raises_code("damaged-waveform") as error:
        bw.read_waveform(path)
    assert f"line {line} " in str(error.value)


def test_gap_in_time_raises(tmp_path):
    lines = format_plain_table(build_components()).split("\n")
    with raises_code("damaged-waveform") as error:
        bw.read_records(write_file(tmp_path, "\n".join(lines[:499] + lines[500:])))
    assert "line 500 " in str(error.value) and "gap" in str(error.value)


def test_damaged_export_keeps_header_and_cannot_pass(tmp_path):
    lines = format_instantel(build_components()).split("\n")
    path = write_file(tmp_path, "\n".join([*lines[:99], "???", *lines[100:]]))
    compliance = bw.check(path, "9mm/s")
    assert (
        compliance.verdict == "cannot_compare"
        and "line 100 " in compliance.readings["reason"].iloc[0]
    )
    assert bw.check(path, "3mm/s").verdict == "exceeds"


def test_truncated_header_cannot_pass(tmp_path):
    compliance = bw.check(
        write_file(tmp_path, format_instantel(build_components()).partition("385")[0]), "9mm/s"
    )
    assert (
        compliance.verdict == "cannot_compare"
        and "line 14" in compliance.readings["reason"].iloc[0]
    )


def test_log_of_readings_is_not_waveform(tmp_path):
    rows = "".join(f"{n},{n % 7 - 3.5},{n % 5 - 2.5},{100 + n},{n / 9:.2f}\n" for n in range(40))
    path = write_file(tmp_path, "Time,X,Y,Distance (m),PPV (mm/s)\n" + rows)
    assert len(bw.read_records(path)) == 40


def test_directory_of_mixed_exports_keeps_no_samples(tmp_path):
    write_file(tmp_path, format_instantel(build_components() / 25.4, unit="in/s"), "events/a.txt")
    write_file(tmp_path, format_vibracord(build_slow_half_cycle()), "events/b.csv")
    write_file(tmp_path, format_plain_table(build_components()[:, :400]), "events/c.csv")
    records = bw.read_records(
        write_file(tmp_path, "PPV vector sum (mm/s)\n2\n", "events/d.csv").parent
    )
    statuses = bw.check(records, DIN).readings["status"].tolist()
    assert statuses == ["passes", "exceeds", "cannot_compare", "passes"]
    assert not any(event.waveform.samples.size for event in records.exports.values())


def test_export_unit_overrides_unit_option(tmp_path):
    write_file(
        tmp_path, format_instantel(build_components(sizes=(0, 1, 0)), unit="in/s"), "events/a.txt"
    )
    records = bw.read_records(
        write_file(tmp_path, "PVS\n12.7\n", "events/b.csv").parent, unit={"ppv": "mm/s"}
    )
    assert records.unit("ppv") == "mm/s"
    assert records.table["ppv"].tolist() == pytest.approx([25.4, 12.7])


@pytest.mark.parametrize("name", ["5m.TXT", "10m.TXT"])
def test_measurements_match_instrument_header(real_data, tmp_path, name):
    header, samples = (real_data / "instantel" / name).read_text().split("\n\n")
    printed = dict(re.findall(r'"(.+?) : ([-\d.]+)', header))
    waveform = bw.read_waveform(write_file(tmp_path, samples), rate=4096, units="metric")

    def matches_header(value, key):
        return f"{value:.{len(printed[key].partition('.')[2])}f}" == printed[key]

    for channel in waveform.channels:
        assert matches_header(channel.peak, f"{channel.name} PPV")
        assert matches_header(channel.time - 0.5, f"{channel.name} Time of Peak")
        assert matches_header(channel.frequency, f"{channel.name} ZC Freq")
        assert matches_header(channel.displacement, f"{channel.name} Peak Displacement")
        assert (
            abs(channel.acceleration - float(printed[f"{channel.name} Peak Acceleration"])) < 0.0015
        )
    assert matches_header(waveform.vector_sum, "Peak Vector Sum")
    assert matches_header(waveform.vector_sum_time - 0.5, "Peak Vector Sum Time")
    assert bw.read_waveform(real_data / "instantel" / name).doubts == ()


@pytest.mark.parametrize(("name", "total"), [("event-10kg.csv", 0.19), ("event-gaia.csv", 0.51)])
def test_vibracord_sums(real_data, name, total):
    waveform = bw.read_waveform(real_data / "vibracord" / name)
    assert (round(waveform.vector_sum, 2), waveform.doubts) == (total, ())

"""The quality flags of a waveform."""

import math

import numpy as np
import pytest

import blastwise as bw
from blastwise.forecasting.sampling import select_usable_readings
from blastwise.waveforms.waveform import Trace, measure_waveform
from tests.limits.logs import get_note
from tests.waveforms.exports import (
    build_burst,
    build_components,
    format_instantel,
    format_plain_table,
    write_file,
)

DIN = "din4150-dwelling"
FLAGGED_EXPORTS = {
    "clipped": lambda samples: format_instantel(samples.clip(-3.2, 3.2)),
    "self-test": lambda samples: format_instantel(samples, Vert_Test_Results="Check"),
    "offset": lambda samples: format_instantel(samples + np.array([[0], [0.8], [0]])),
    "cut-off": lambda samples: format_plain_table(samples[:, :400]),
    "header": lambda samples: format_instantel(samples, Vert_PPV="2.000 mm/s"),
    "truncated": lambda samples: "".join(format_instantel(samples).splitlines(True)[:1500]),
}


@pytest.mark.parametrize("kind", FLAGGED_EXPORTS)
def test_flagged_waveform_is_reported_and_cannot_pass(tmp_path, cli, kind):
    path = write_file(tmp_path, FLAGGED_EXPORTS[kind](build_components()))
    (flag,) = bw.read_waveform(path).doubts
    assert flag.kind == kind
    assert flag.reason in [problem.reason for problem in bw.read_records(path).problems]
    for limit, verdict in (
        (DIN, "cannot_compare"),
        ("20mm/s", "cannot_compare"),
        ("3.1", "exceeds"),
    ):
        compliance = bw.check(path, limit)
        assert (
            compliance.verdict == verdict and flag.reason in compliance.readings["reason"].iloc[0]
        )
        note = get_note(compliance, f"waveform-{kind}")
        assert note.startswith("event.txt: ") and flag.reason in note
    result = cli("waveform", path)
    assert result.status == 3 and flag.reason in result.out


@pytest.mark.parametrize("step", [0.008, 0.127])
def test_quantisation_is_not_clipping(step):
    rng = np.random.default_rng(0)
    for amplitude, frequency in zip(rng.uniform(0.2, 30, 60), rng.uniform(3, 60, 60), strict=True):
        wave = build_burst(amplitude, frequency, 4096) + rng.normal(0, 0.4 * step, 8192)
        traces = [Trace("V", "ppv", "mm/s", np.round(wave / step) * step)]
        assert not measure_waveform("test", traces, 4096).channels[0].clipped


def test_flagged_export_is_not_fitted(tmp_path):
    write_file(tmp_path, format_instantel(build_components()), "events/a.txt")
    write_file(tmp_path, format_instantel(build_components() + 1), "events/b.txt")
    directory = write_file(
        tmp_path, format_instantel(build_components(), Record_Time="5 sec"), "events/c.txt"
    ).parent
    selection = select_usable_readings(bw.read_records(directory), "ppv", [], [], True)
    assert selection.table.index.tolist() == [1]
    assert "offset" in selection.set_aside[0].reason


def test_two_geophones_have_separate_vector_sums(tmp_path):
    waveform = bw.read_waveform(
        write_file(
            tmp_path, format_instantel(np.vstack([build_components(), 2 * build_components()]))
        )
    )
    assert (waveform.vector_sum, waveform.doubts) == (pytest.approx(2 * math.sqrt(29)), ())
    assert bw.check(waveform, "10mm/s").verdict == "exceeds"


def test_missing_directions_are_noted(tmp_path):
    compliance = bw.check(
        write_file(
            tmp_path, format_plain_table(build_components()[:1], header="Time (s),Velocity (mm/s)")
        ),
        "5mm/s",
    )
    assert compliance.verdict == "passes"
    assert "Only 1 " in get_note(compliance, "missing-directions")

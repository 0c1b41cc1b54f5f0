"""The ``waveform`` command."""

from tests.waveforms.exports import (
    build_slow_half_cycle,
    format_instantel,
    write_file,
)

DIN = "din4150-dwelling"


def test_json_report_and_table(tmp_path, cli):
    path = write_file(tmp_path, format_instantel(build_slow_half_cycle(), Location="<b>Farm"))
    unchecked = cli("waveform", path, "--json")
    assert (
        unchecked.status,
        unchecked.answer["verdict"],
        unchecked.answer["channels"][0]["peak"],
    ) == (
        0,
        None,
        12,
    )
    judged = cli("waveform", path, "--limit", DIN, "--json", "-o", tmp_path / "event.html")
    assert (judged.status, judged.answer["verdict"]) == (1, "exceeds")
    assert judged.answer["channels"][0]["worst_half_cycle"]["ratio"] == 6 / 5
    page = (tmp_path / "event.html").read_text(encoding="utf-8")
    assert "Every half cycle" in page and "&lt;b&gt;Farm" in page
    assert cli("waveform", path, "--limit", "20mm/s", "-o", tmp_path / "event.csv").status == 0
    assert "Vector sum" in (tmp_path / "event.csv").read_text(encoding="utf-8")
    assert cli("waveform", write_file(tmp_path, "Monitor,PPV (mm/s)\nFarm,3\n")).status == 2

"""A study's findings, files and command."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest
import sklearn
from pypdf import PdfReader

import blastwise as bw
from blastwise.diagnostics import get_codes
from blastwise.report.figures import backbreak_study as backbreak_figures
from blastwise.report.figures import study as study_figures
from blastwise.report.figures import style


@pytest.fixture(autouse=True)
def draft_figures(monkeypatch):
    """Skip the layout, and encode only the first figure as PNG and PDF. Each is drawn as SVG."""
    monkeypatch.setitem(style._STYLE, "figure.constrained_layout.use", False)
    encode_figure, first_files = style.encode_figure, {}

    def encode_once(figure, image_format, dpi):
        if image_format == "svg" or image_format not in first_files:
            first_files[image_format] = encode_figure(figure, image_format, 20)
        return first_files[image_format]

    monkeypatch.setattr(style, "encode_figure", encode_once)


def list_texts(figure):
    return [text.get_text() for axes in figure.axes for text in (axes._left_title, *axes.texts)]


def list_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_subject_has_the_network_ratio_and_pawn_figures(small_study):
    assert small_study.results["best_hybrid"] != "elm-woa"
    for draw in (backbreak_figures.draw_network, backbreak_figures.draw_ratios):
        assert "ELM-WOA" in " ".join(list_texts(draw(small_study)))
    inputs, predicted = small_study.data.table.iloc[:, :-1], small_study.tables["predictions"]
    expected = bw.pawn(inputs, predicted["elm-woa"], resamples=2)["score"]
    figure = backbreak_figures.draw_pawn(small_study)
    assert list_texts(figure)[1:] == [f"{score:.2f}" for score in sorted(expected, reverse=True)]
    assert list_legend_labels(figure)[0] == "PAWN score"
    assert "subject" in get_codes(small_study.findings)


@pytest.mark.parametrize(("iteration", "expected"), [(1, "Flat from here"), (3, "Still falling")])
def test_only_a_flat_curve_is_marked_flat(small_study, iteration, expected):
    results = {"populations": {"elm-lso": 4}, "flat_from": {"elm-lso": iteration}}
    study = replace(small_study, results=small_study.results | results)
    assert list_legend_labels(backbreak_figures.draw_convergence(study)) == ["4", expected]


def test_test_axes_ignore_a_loud_training_row_and_a_wild_prediction(small_study):
    predictions = small_study.tables["predictions"].copy()
    is_test = predictions["set"] == "test"
    predictions.loc[is_test, ["measured", "elm"]] /= 5
    predictions.loc[is_test.idxmax(), "elm"] = 100
    study = replace(small_study, tables=small_study.tables | {"predictions": predictions})
    [axes] = study_figures.draw_regression_diagrams(study, ["elm"], "test").axes
    loudest = predictions["measured"][is_test].max()
    assert loudest < axes.get_xlim()[1] == axes.get_ylim()[1] < 1.3 * loudest


@pytest.mark.parametrize(("basic_error", "is_reported"), [(0.001, True), (1000, False)])
def test_findings_report_basic_elm_with_lowest_error(small_study, basic_error, is_reported):
    intervals = small_study.tables["intervals"].copy()
    intervals.loc[intervals["model"] == "elm", "typical"] = basic_error
    study = replace(small_study, tables=small_study.tables | {"intervals": intervals})
    assert ("basic-elm-lowest-error" in get_codes(study.findings)) is is_reported


def test_presenters_import_no_heavy_library():
    script = (
        "import sys, blastwise.report.study, blastwise.report.estimators;"
        "print(*{'matplotlib', 'jinja2', 'sklearn', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_backbreak_command_writes_all_files_and_escapes_headers(
    cli, patterns, tmp_path, monkeypatch
):
    hostile = "=<script>$x_{$"
    patterns.rename(columns={"Spacing (m)": hostile}).to_csv(tmp_path / "a.csv", index=False)
    result = cli(
        *("study", "backbreak", tmp_path / "a.csv", "--quick", "--json", "-o", tmp_path),
        *("--input", hostile, "--input", "burden", "--populations", 5, 8),
        *("--pawn-statistic", "median", "--swarm-constants", "pso.c1=1.5", "--figure-width", 90),
    )
    assert (result.status, result.answer["training_rows"], result.answer["test_rows"]) == (
        0,
        42,
        18,
    )
    assert result.answer["settings"]["populations"] == [5, 8]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page
    assert f"'{hostile}" in pd.read_csv(tmp_path / "tables" / "pawn.csv")["input"].tolist()
    drawings = list((tmp_path / "figures").glob("*.svg"))
    assert len(drawings) == page.count("<svg") == 16
    for drawing in drawings:
        assert ElementTree.parse(drawing).getroot().get("width").startswith("255.1")  # 90 mm
        assert drawing.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        assert drawing.with_suffix(".png").read_bytes().startswith(b"\x89PNG")
    pages = PdfReader(tmp_path / "report.pdf").pages
    text = "".join("".join(page.extract_text() for page in pages).split())
    # The last columns of the widest tables, a collapsed table's row, and a figure's label.
    for expected in ("p(Holm)Verdict", "Quartile3Maximum", "Followsfrom", "RobustELMLinearmodel"):
        assert expected in text
    assert "Predicted/measured" in text and hostile in text
    record = json.loads((tmp_path / "study.json").read_bytes())
    assert record["versions"]["scikit-learn"] == sklearn.__version__
    assert record["settings"]["constants"]["pso"]["c1"] == 1.5
    monkeypatch.setattr(
        "blastwise.report.study.write_study", lambda *_, **__: tmp_path / "report.html"
    )
    again = cli(*shlex.split(record["command"])[1:])
    assert again.answer == result.answer


def test_vibration_command_reports_censoring_and_saves_models(cli, readings, tmp_path):
    readings.to_csv(tmp_path / "a.csv", index=False)
    own_file, stale_file = (tmp_path / "figures" / name for name in ("mine.svg", "pawn.svg"))
    own_file.parent.mkdir()
    own_file.touch()
    stale_file.touch()
    (tmp_path / "study.json").write_text(json.dumps({"files": ["figures/pawn.svg", "a.csv"]}))
    result = cli(
        "study", "vibration", tmp_path / "a.csv", "--quick", "-o", tmp_path, "--model", "neighbours"
    )
    assert result.status == 0 and "USBM law" in result.out
    assert own_file.exists() and not stale_file.exists()
    assert {"censored-readings", "user-model-comparison"} <= set(result.codes)
    assert "only bounds" in (tmp_path / "report.html").read_text("utf-8")
    assert len(pd.read_csv(tmp_path / "tables" / "tuning.csv")) == 6 * 6
    assert "Neighbours" in result.out and "'Monitor'" in result.err
    forecast = cli("predict", tmp_path / "models" / "log-svr-rbf", tmp_path / "a.csv", "--json")
    expected = pd.read_csv(tmp_path / "tables" / "predictions.csv")["log-svr-rbf"]
    assert [row["median"] for row in forecast.answer["predictions"]] == pytest.approx(expected)


def test_output_file_name_writes_that_file_alone(cli, readings, tmp_path):
    source, output = bw.write_table(readings, tmp_path / "a.csv"), tmp_path / "tables.xlsx"
    result = cli("study", "vibration", source, "--quick", "--only", "rbf", "-o", output, "--json")
    assert set(tmp_path.iterdir()) == {source, output}
    expected = [row["rmse"] for row in result.answer["scores"]]
    scores = pd.read_excel(output, "scores", engine="openpyxl")
    assert scores["rmse"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["vibration", "--repeats", 0], "--repeats"),
        (["vibration", "--seed=-1"], "--seed"),
        (["vibration", "--jobs", 0], "--jobs"),
        (["vibration", "--input", "distance"], "--target"),
        (["vibration", "--input", "charge", "--input", "distance", "--input", "date"], "--input"),
        (["vibration", "--model", "os.system"], "forest"),
        (["vibration", "--test-rows", 30], "--test-rows"),
        (["vibration", "--figure-width", 3.5], "--figure-width"),
        (["backbreak", "--populations", 1], "--populations"),
        (["backbreak", "--populations", "pso=many"], "--populations"),
        (["backbreak", "--swarm-constants", "c1=2"], "pso.c1=1.5"),
        (["backbreak", "--swarm-constants", "pso.c3=2"], "c1, c2"),
        (["backbreak", "--neurons", 0], "--neurons"),
    ],
)
def test_errors_name_the_flag(cli, readings, tmp_path, arguments, hint):
    readings.to_csv(tmp_path / "a.csv", index=False)
    result = cli("study", arguments[0], tmp_path / "a.csv", "-o", tmp_path / "out", *arguments[1:])
    assert result.status == 2 and hint in result.err
    assert not (tmp_path / "out").exists()


def test_input_file_in_output_directory_is_not_overwritten(cli, readings, tmp_path):
    source = bw.write_table(readings, tmp_path / "tables" / "summary.csv")
    result = cli("study", "vibration", source, "-o", tmp_path)
    assert result.status == 2 and "output-overwrites-input" in result.codes

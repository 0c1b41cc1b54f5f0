import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import blastwise as bw

EXAMPLES = Path(__file__).parents[1] / "examples"
HEADER = "Charge (kg),Distance (m),PPV (mm/s)\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    fitted = bw.fit(EXAMPLES / "vibration.csv", model="site-effects")
    return fitted.save(tmp_path_factory.mktemp("site") / "model.json")


def test_published_example_from_file_to_charge(cli, real_data, tmp_path):
    fit = cli("fit", real_data / "osmre-bivdep.csv", "--model", "usbm", "-o", tmp_path, "--json")
    assert fit.answer["site_law"]["k"] == pytest.approx(37.184, abs=1e-3)
    assert fit.answer["units"] == {"charge": "lb", "distance": "ft", "ppv": "in/s"}
    assert (fit.answer["rows_used"], fit.answer["rows_set_aside"]) == (184, 0)
    assert set(fit.answer["comparison"][0]) >= {"model", "rmse", "rmse_log", "coverage"}
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<svg") > 1
    charge = ("charge", tmp_path / "model.json", "--limit", "1in/s", "--distance")
    assert cli(*charge, "1000ft", "--json").answer["max_charge"] == 400
    assert "288 lb" in cli(*charge, "1000ft", "--bound", "two-se").out
    assert "OUTSIDE THE DATA" in cli(*charge, "3500ft").out.splitlines()[0]


def test_irregular_real_files(cli, real_data, tmp_path):
    india = cli("fit", real_data / "india-log.csv", "-o", tmp_path)
    assert india.status == 2
    assert "--exclude-rows 929-994" in india.err
    columns = ("--column", "charge=/delay", "--column", "distance=( mtr )")
    fit = cli("fit", real_data / "indonesia.csv", *columns, "-o", tmp_path, "--json")
    assert fit.answer["site_law"]["slope"] == pytest.approx(0.084, abs=1e-3)
    result = cli("charge", tmp_path, "--distance", "500", "--limit", "5")
    assert (result.status, result.codes[-1]) == (2, "no-attenuation-trend")


@pytest.mark.parametrize(
    ("text", "code", "detail"),
    [
        ("", "empty-file", "records.csv"),
        ("Charge,Distance,PPV\n50,300,4\n60,200,9\n70,500,2\n", "too-few-blasts", "5"),
        (
            HEADER + "".join(f"{50 + row},{-row},{row + 1}\n" for row in range(9)),
            "no-usable-rows",
            "Distance",
        ),
        (
            HEADER + "".join(f"{50 + row},{100 + 40 * row},5\n" for row in range(9)),
            "constant-target",
            "",
        ),
        (
            "Charge,Distance,PPV\n" + "".join(f"50,300,{row + 1}\n" for row in range(9)),
            "too-few-readings",
            "charges",
        ),
        ("Charge (kg),PPV\n50,3\n60,4\n", "missing-column", "distance=HEADER"),
    ],
)
def test_invalid_records_are_rejected_and_existing_output_is_unchanged(
    cli, tmp_path, text, code, detail
):
    (tmp_path / "model.json").write_text("earlier")
    (tmp_path / "records.csv").write_text(text)
    result = cli("fit", tmp_path / "records.csv", "-o", tmp_path)
    assert (result.status, result.out, result.codes[-1]) == (2, "", code)
    assert detail in result.err
    assert (tmp_path / "model.json").read_text() == "earlier"


def test_predict_takes_settings_with_units(cli, model):
    def predict_upper(*settings):
        return cli("predict", model, *settings, "--json").answer["predictions"][0]["upper"]

    metric = predict_upper("--set", "charge=45.359237", "--set", "distance=304.8")
    assert predict_upper("--set", "charge=100lb", "distance=1000ft") == pytest.approx(metric)
    for settings, code, detail in [
        (["charge=50"], "missing-inputs", "--set distance=VALUE"),
        (["charge=50", "distance=0"], "invalid-input", "distance"),
        (["charge=50m", "distance=300"], "incompatible-unit", "kg"),
        (["charge=50", "distance=300", "colour=red"], "unknown-input", "colour"),
    ]:
        result = cli("predict", model, "--set", *settings)
        assert (result.status, result.codes[-1]) == (2, code)
        assert detail in result.err


def test_predictions_retain_input_columns_and_never_overwrite_input(cli, model, tmp_path):
    planned = tmp_path / "planned.csv"
    planned.write_text("Remark;MIC (lb);Dist (ft)\n=1+1;100,5;1000\nsecond;n/a;900\n")
    result = cli("predict", model, planned, "-o", tmp_path / "out.xlsx", "--json")
    assert [row["upper"] is None for row in result.answer["predictions"]] == [False, True]
    assert "row 3" in result.err
    written = pd.read_excel(tmp_path / "out.xlsx", engine="calamine")
    assert written["Remark"].tolist() == ["=1+1", "second"]
    expected = bw.load(model).predict({"charge": "100.5lb", "distance": "1000ft"})["upper"][0]
    assert written["upper ppv (mm/s)"][0] == pytest.approx(expected)
    assert cli("predict", model, planned, "-o", planned).status == 2


def test_charge_for_receptors_and_as_table(cli, model, tmp_path):
    receptors = tmp_path / "receptors.csv"
    (tmp_path / "permit.toml").write_text('[ppv]\nunit = "mm/s"\nquantity = "vector"\nlimit = 2\n')
    receptors.write_text("Name,Distance (m),Limit\nBarn,400,25\nClinic,600,permit.toml\n")
    combined = cli("charge", model, "--receptors", receptors, "--json").answer
    single = cli("charge", model, "--distance", 600, "--limit", 2, "--json").answer
    assert (combined["governed_by"], combined["max_charge"]) == ("Clinic", single["max_charge"])
    assert cli("charge", model, "--table", "--limit", 2, "-o", tmp_path / "table.csv").status == 0
    table = pd.read_csv(tmp_path / "table.csv").set_index("Distance (m)")
    assert table["Largest charge per delay (kg)"][600] == single["max_charge"]
    assert cli("charge", model, "--distance", 2, "--limit", 0.01).status == 1


@pytest.mark.parametrize(
    "options",
    [
        ["--distance", "300"],
        ["--limit", "5"],
        ["--distance", "-3", "--limit", "5"],
        ["--distance", "nan", "--limit", "5"],
        ["--distance", "300", "--limit", "5", "--confidence", "95"],
        ["--distance", "300", "--limit", "120dB"],
        ["--distance", "300", "--limit", "5", "--bound", "median"],
        ["--table"],
    ],
)
def test_invalid_charge_options_are_rejected(cli, model, options):
    result = cli("charge", model, *options)
    assert (result.status, result.out) == (2, "")
    assert result.err


@pytest.mark.parametrize(
    ("arguments", "heavy_modules"),
    [
        ("--help", "numpy pandas"),
        ("predict {} --set charge=50 distance=300", "sklearn numba matplotlib scipy.stats"),
        ("charge {} --distance 300 --limit 5", "sklearn numba matplotlib scipy.stats"),
    ],
)
def test_everyday_commands_import_no_heavy_library(model, arguments, heavy_modules):
    script = (
        "import sys; from blastwise.cli import run; assert run(sys.argv[1:]) == 0; "
        f"assert not set({heavy_modules.split()}) & set(sys.modules)"
    )
    argv = [word.format(model) for word in arguments.split()]
    subprocess.run([sys.executable, "-c", script, *argv], check=True, capture_output=True)


def test_unmapped_receptor_limit_column_is_rejected(cli, model, tmp_path):
    receptors = tmp_path / "receptors.csv"
    receptors.write_text("Name,Distance (m),Max PPV (mm/s)\nBarn,900,9\nRange,600,2\n\nNote: old\n")
    charge = ("charge", model, "--receptors", receptors, "--limit", 10, "--json")
    assert '--column "limit=Max PPV (mm/s)"' in cli(*charge).err
    result = cli(*charge, "--column", "limit=Max PPV (mm/s)")
    single = cli("charge", model, "--distance", 600, "--limit", 2, "--json")
    assert result.answer["max_charge"] == single.answer["max_charge"]
    assert "row 5" in result.err


def test_check_reports_unused_rows(cli, tmp_path):
    readings = tmp_path / "readings.csv"
    readings.write_text("Shot,PPV (mm/s),Limit\n1,3,2\n2,-4,2\nAverage PPV,3,\n")
    result = cli("check", readings, "--limit", 5, "--json")
    assert "row 4" in result.err
    assert result.answer["readings"][0]["limit"] == 2
    assert result.answer["readings"][1]["status"] == "cannot_compare"
    assert "-4" in result.answer["readings"][1]["reason"]


def test_broken_pipe_prints_no_error():
    command = [sys.executable, "-m", "blastwise", "limits", "osmre"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""

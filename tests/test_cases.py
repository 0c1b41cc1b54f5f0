"""End-to-end cases: small synthetic files in irregular layouts, each with one expected result."""

import shlex
import shutil
from pathlib import Path

import pytest

import blastwise as bw

CASES = Path(__file__).parent / "cases"
PIT = "--blast 512400,6248300"
CHARGE_AT_PIT = f"charge ground {PIT} --limit 5 --receptors"
CHARGE_AT_500_M = "charge ground --distance 500 --limit 5"


@pytest.fixture(scope="module")
def case_directory(tmp_path_factory):
    case_directory = shutil.copytree(CASES, tmp_path_factory.mktemp("cases"), dirs_exist_ok=True)
    bw.fit(case_directory / "quarry.csv", model="site-effects").save(case_directory / "ground")
    return case_directory


@pytest.fixture
def run_commands(cli, case_directory, monkeypatch):
    """Return a function that runs commands separated by semicolons, and returns the last result.

    Every earlier command must accept its input, so that an error comes from the command under test.
    """
    monkeypatch.chdir(case_directory)

    def run_lines(lines):
        *setup, result = [cli(*shlex.split(line), "--json") for line in lines.split(";")]
        assert all(step.status in (0, 1, 3) for step in setup), [step.err for step in setup]
        return result

    return run_lines


@pytest.mark.parametrize(
    ("line", "status", "exceeds", "passes", "blasts"),
    [
        ("two-tables.csv --limit 5mm/s", 1, 1, 3, 4),
        ("two-sheets.xlsx --limit 5mm/s", 1, 3, 3, 3),
        ("folder --limit 5mm/s", 1, 1, 3, 4),
        ("side-by-side.xlsx --limit 5mm/s", 1, 3, 3, 3),
        ("portuguese.csv --limit nbr9653", 1, 1, 1, 2),
        ("own-limits.csv --limit 5mm/s", 1, 1, 1, 1),
        ("readings.csv --monitors monitors.csv --limit 5mm/s", 1, 1, 1, 1),
        ("one-reading.csv --blast-log log-two-blasts.csv --limit 5mm/s", 3, 0, 1, 2),
        ("sensor-failed.csv --limit 5mm/s", 3, 0, 0, 1),
        ("wide-mixed-words.csv --limit 5mm/s", 1, 3, 6, 3),
        ("wide-compass.csv --limit 5mm/s", 1, 3, 3, 3),
        ("wide-grouped.csv --limit 5mm/s", 1, 2, 14, 8),
        ("id-on-first-row.csv --limit as2187-sensitive", 1, 1, 19, 10),
        ("ditto.csv --limit as2187-sensitive", 1, 5, 35, 20),
        ("shot-number-restarts.csv --limit as2187-queensland", 1, 4, 8, 12),
        ("event-numbers.csv --limit as2187-sensitive", 1, 1, 19, 10),
        ("waveform.csv --limit permit.toml", 1, 1, 0, 1),
        ("centimetres.csv --limit 5mm/s --column ppv=@B --units metric", 1, 2, 1, 3),
        ("low-frequency.csv --limit nbr9653", 1, 1, 1, 2),
        ("very-low-frequency.csv --limit bs7385-framed", 3, 0, 0, 1),
        ("monthly-averages.csv --limit as2187-sensitive", 1, 1, 9, 10),
        ("postponed-rows.csv --limit as2187-sensitive", 1, 1, 19, 10),
        ("second-trigger.csv --limit as2187-sensitive", 1, 1, 29, 10),
        ("two-zones.csv --limit as2187-sensitive", 1, 1, 19, 10),
        ("utc-suffix.csv --limit night.toml", 3, 0, 0, 1),
        ("utc-suffix.csv --limit night.toml --time-zone Australia/Brisbane", 1, 1, 0, 1),
        ("postponed-reading.csv --blast-log postponed-log.csv --limit 5mm/s", 1, 1, 0, 2),
        ("limit-rows.csv --limit as2187-sensitive", 0, 0, 3, 3),
        ("summary.csv --limit as2187-sensitive", 0, 0, 42, 14),
        ("month-rows.csv --limit as2187-sensitive", 0, 0, 42, 14),
        ("cancelled.csv --limit as2187-sensitive", 0, 0, 42, 14),
        ("rd.csv --blast-log b-cancel.csv --limit 5mm/s", 0, 0, 42, 14),
        ("calib-sheet.xlsx --limit as2187-sensitive", 0, 0, 42, 14),
        ("damage-note.csv --limit as2187-sensitive", 0, 0, 42, 14),
        ("internal-target.csv --limit as2187-sensitive", 0, 0, 42, 14),
        ("history.ods --limit 5mm/s", 0, 0, 42, 14),
        ("unpadded-seconds.csv --limit 5mm/s", 1, 1, 0, 1),
    ],
)
def test_check_counts_and_exit_status(run_commands, line, status, exceeds, passes, blasts):
    result = run_commands(f"check {line}")
    counts = [result.answer[key] for key in ("exceeds", "passes", "blasts")]
    assert [result.status, *counts] == [status, exceeds, passes, blasts]


@pytest.mark.parametrize(
    ("line", "rows", "blasts"),
    [
        ("wide-year.csv", 156, 52),
        ("wide-year.xlsx", 156, 52),
        ("shot-number-restarts-fit.csv", 8, 8),
        ("readings-by-id.csv --blast-log log-by-id.csv", 6, 6),
        ("latitude-longitude.csv", 8, 8),
        ("spaces.txt", 6, 6),
        ("jan.csv feb-one-blank.csv", 17, 6),
        ("summary-sheet.xlsx", 42, 14),
        ("cost.csv", 42, 14),
        ("charge-by-monitor.csv", 42, 14),
    ],
)
def test_fit_counts_rows_and_blasts(run_commands, line, rows, blasts):
    result = run_commands(f"fit {line} --model usbm -o m")
    assert (result.status, result.answer["rows_used"], result.answer["blasts"]) == (0, rows, blasts)


@pytest.mark.parametrize(
    ("line", "expected", "ceiling"),
    [
        ("fit unit-changes.csv -o m; charge m --distance 250 --limit 5mm/s", 22, 28),
        ("fit total-charge.csv -o m; charge m --distance 500 --limit 5mm/s", 104, 130),
        ("charge ground --receptors receptors-two-tables.csv --limit 5mm/s", 22, 28),
        (f"charge ground --receptors receptors-two-sheets.xlsx --limit 5 {PIT}", 22, 28),
        ("charge ground --receptors receptors-limit-header.csv --limit 5mm/s", 16, 22),
        ("charge ground --receptors receptors-spanish.csv --limit 10mm/s", 7, 12),
        (
            "charge ground --distance 700 --set monitor=School --blast 512600,6248350 --limit 5",
            38,
            48,
        ),
        (
            "fit misspelt-component.csv --model usbm -o m; charge m --distance 300m --limit 5",
            76,
            80,
        ),
    ],
)
def test_max_charge_is_near_expected_and_under_ceiling(run_commands, line, expected, ceiling):
    """The tolerance is 5%, or the 1 kg step of a charge over 10 kg. `ceiling` is a hard limit."""
    result = run_commands(line)
    assert result.status == 0
    assert result.answer["max_charge"] == pytest.approx(
        expected, rel=0.05, abs=1 if expected > 10 else 0
    )
    assert result.answer["max_charge"] <= ceiling


@pytest.mark.parametrize(
    ("line", "status", "expected"),
    [
        ("fit one-size-many-rows.csv --model gaussian-process -o m", 0, {"blasts": 20}),
        ("fit overbreak-percent.csv --unit backbreak=% --model linear -o m", 0, {"rows_used": 30}),
        ("fit plural-fragment-sizes.csv --model linear -o m", 0, {"target": "fragmentation"}),
        (
            "fit specific-powder.csv --model linear -o m",
            0,
            {"inputs": ["burden", "spacing", "stemming", "powder_factor"]},
        ),
        ("holes no-charges.csv", 3, {"holes": 6}),
        (
            "holes headerless-plan.csv --column hole=@C --column hole_x=@D --column hole_y=@E "
            "--column firing_time=@M --constant charge_per_hole=50kg",
            0,
            {"holes": 3, "charge_per_delay": 100},
        ),
        (f"charge ground --receptors r-speed.csv {PIT} --limit 5mm/s", 0, {}),
    ],
)
def test_json_values(run_commands, line, status, expected):
    result = run_commands(line)
    assert (result.status, {key: result.answer[key] for key in expected}) == (status, expected)


@pytest.mark.parametrize(
    ("options", "files", "command", "status", "expected"),
    [
        ("", "history.csv;loud-no-charge.csv", f"plan {PIT} --charge 80", 1, {"max_charge": 0}),
        ("", "history.csv", "add loud-with-charge.csv", 1, {"added": 4}),
        ("", "april/export.csv;may/export.csv --accept", "check", 1, {"exceeds": 1, "blasts": 16}),
        ("", "postponed-log.csv", "add postponed-reading.csv", 1, {"added": 1}),
        ("", "wide-compliant.csv", "check", 1, {"exceeds": 1, "cannot_compare": 0}),
        ("", "components.csv;one-vector-sum.csv", f"plan {PIT} --charge 65", 1, {"max_charge": 56}),
        ("", "", "add quiet.csv", 0, {"added": 42}),
        ("--ignore Notes", "", "add history.csv", 0, {"added": 42}),
        (
            "--receptors similar-names-a.csv --limit 10mm/s",
            "similar-names-a-readings.csv",
            "plan",
            0,
            {"max_charge": 56, "governed_by": "House 1.1"},
        ),
        (
            "--receptors houses.csv --limit as2187-sensitive",
            "one-blast-no-airblast.csv",
            f"plan {PIT} --charge 15 --date 2026-02-01",
            1,
            {"verdict": "no-go"},
        ),
    ],
)
def test_site_results(run_commands, tmp_path, options, files, command, status, expected):
    site = shlex.quote(str(tmp_path / "site"))
    if "--limit" not in options:
        options += " --receptors houses.csv --limit 5mm/s"
    name, _, arguments = command.partition(" ")
    adds = [f"add {site} {file}" for file in files.split(";") if file]
    result = run_commands(";".join([f"init {site} {options}", *adds, f"{name} {site} {arguments}"]))
    assert (result.status, {key: result.answer[key] for key in expected}) == (status, expected)


def test_site_keeps_backbreak_of_unmonitored_blasts(run_commands):
    run_commands("init wall --receptors wall-houses.csv --limit 5mm/s")
    run_commands("add wall wall-log.csv; add wall wall-readings.csv")
    assert bw.Site("wall").model("backbreak").evidence.blasts == 15


@pytest.mark.parametrize(
    ("line", "largest_fired"),
    [
        ("charge ground --distance 5000 --limit 5mm/s", 185),
        ("fit one-shot.csv -o m; charge m --distance 350m --limit 5mm/s", 30),
        ("fit mistyped-charge.csv -o m; charge m --distance 900 --limit 5mm/s", 185),
    ],
)
def test_max_charge_is_capped_at_twice_largest_fired(run_commands, line, largest_fired):
    result = run_commands(line)
    assert (result.status, result.answer["max_charge"]) == (0, 2 * largest_fired)


@pytest.mark.parametrize(
    ("line", "code", "detail"),
    [
        ("check hidden-sheet.xlsx --limit 5mm/s", "unparsed-content", "--ignore Jan"),
        (
            "check unknown-airblast-header.csv --limit as2187-sensitive",
            "unparsed-content",
            '--column "airblast=OP (dBL)"',
        ),
        ("check wide-bare-names.csv --limit 5mm/s", "unparsed-content", "'Church (mm/s)'"),
        (
            "charge ground --receptors receptors-noise-limit.csv --limit 5",
            "missing-airblast-model",
            "--airblast-model",
        ),
        (
            "fit three-axes.csv --target ppv_transverse --model usbm -o m;"
            "charge m --distance 300m --limit din4150-dwelling",
            "single-axis-model",
            "ppv_transverse",
        ),
        (
            "check half-swapped-dates.xlsx --limit 5mm/s --from 2026-03-01",
            "unreadable-column",
            "'16/03/2026'",
        ),
        (
            "init a --limit 5mm/s; add a components.csv; add a other-pit.csv",
            "distant-blasts",
            "922 km",
        ),
        (
            "init b --receptors farm.csv --limit 5mm/s; plan b --holes half-loaded.csv",
            "invalid-drill-plan",
            "hole 5",
        ),
        (f"{CHARGE_AT_PIT} receptors-swapped.csv", "implausible-position", "8,111,752 m"),
        (f"{CHARGE_AT_PIT} receptors-dropped-digit.csv", "implausible-position", "5,623,455 m"),
        (f"{CHARGE_AT_PIT} receptors-degrees.csv", "implausible-position", "6,269,296 m"),
        (f"{CHARGE_AT_PIT} receptors-borrowed-name.csv", "implausible-position", "1,139 m"),
        ("predict ground drill-plan.csv --limit 5mm/s", "unexpected-drill-plan", "'Delay (ms)'"),
        (f"{CHARGE_AT_500_M} --set charge=50", "unused-charge", "charge"),
        (f"{CHARGE_AT_500_M} --set monitr=School", "unknown-input", "'monitr'"),
        (f"{CHARGE_AT_500_M} --set monitor=Schol", "unknown-monitor", "'School'"),
        ("predict ground --set charge=50 distance=300 holes=20", "unused-input", "holes"),
    ],
)
def test_rejected_input_has_code_and_names_cause(run_commands, line, code, detail):
    result = run_commands(line)
    assert (result.status, result.codes[-1]) == (2, code), result.err
    assert detail in result.err


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("total-charge.csv", "holes × charge per hole"),
        ("unit-changes.csv", "rows 124-245"),
        ("mistyped-charge.csv", "row 15 says 1680"),
    ],
)
def test_suspected_errors_are_listed(run_commands, name, cause):
    assert cause in " ".join(run_commands(f"fit {name} --model usbm -o m").answer["warnings"])

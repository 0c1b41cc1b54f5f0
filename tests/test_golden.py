"""The JSON output of every command on synthetic inputs, against the recorded output.

Numbers, Booleans, keys and identifiers are compared; sentences are not. After an intended change
of behaviour, run this file with BLASTWISE_UPDATE_GOLDEN=1 and review the diff.
"""

import json
import os
import shlex
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from blastwise.cli import COMMANDS, run

TESTS = Path(__file__).parent
BLAST = "--blast 512400,6248300"
PATTERN = "burden=3.9 spacing=5 hole_length=13.4 stemming=4.5 powder_factor=0.41"
DRILL_PLAN = """\
Hole,Easting (m),Northing (m),Charge (kg),Time (ms)
A1,512400,6248300,30,0
A2,512405,6248300,30,25
A3,512410,6248300,30,50
B1,512400,6248304,30,28
B2,512405,6248304,30,75
"""
ISSUE = f"plan quarry {BLAST} --charge 40 --date 2026-07-06 --issue B027"
ADD = "add quarry week-27.csv"
QUICK_STUDY = "--quick --repeats 2 --jobs 1 -o study.xlsx"
# The last command of each list gives the recorded output.
SCENARIOS = {
    "init": ["init new --receptors houses.csv --limit as2187-sensitive"],
    "plan": [ISSUE],
    "plan-holes": ["plan quarry --holes shot.csv --date 2026-07-06"],
    "add": [ISSUE, ADD],
    "add-dry-run": [f"{ADD} --dry-run"],
    "history": [ISSUE, ADD, "history quarry"],
    "undo": [ISSUE, ADD, "undo quarry"],
    "cancel": [ISSUE, "cancel quarry --blast-id B027"],
    "check-site": [ISSUE, ADD, "check quarry --from 2026-06-01"],
    "check-file": ["check week-27.csv --limit din4150-dwelling --model ground"],
    "estimate": ["estimate quarry --at 'Hill house' --blast-id B020"],
    "inspect": ["inspect vibration.csv"],
    "fit-vibration": ["fit vibration.csv -o new"],
    "fit-backbreak": ["fit backbreak.csv --jobs 1 -o new"],
    "predict-vibration": ["predict ground --set charge=50 distance=400 --limit 5mm/s"],
    "predict-backbreak": [f"predict wall --set {PATTERN} specific_drilling=0.057"],
    "charge": [f"charge ground --receptors houses.csv {BLAST} --limit as2187-sensitive"],
    "charge-table": ["charge ground --table --limit 5mm/s"],
    "startup": [f"startup quarry {BLAST} --smallest-charge 10 --charge 80"],
    "holes": ["holes shot.csv"],
    "retime": ["retime quarry --holes shot.csv --date 2026-07-06"],
    "waveform": ["waveform waveform.csv --limit din4150-dwelling"],
    "limits": ["limits"],
    "design": ["design wall --max-backbreak 4m"],
    "design-site": ["design quarry --max-backbreak 2m"],
    "map": [f"map ground {BLAST} --charge 40 --limit 5mm/s --cells 12 -o map.svg"],
    "study-backbreak": [f"study backbreak backbreak.csv {QUICK_STUDY} --iterations 3"],
    "study-vibration": [f"study vibration vibration.csv {QUICK_STUDY} --candidates 5"],
}
VOLATILE_KEYS = {"issued_at", "seconds", "software", "written", "files", "records_hash"}
MAX_IDENTIFIER_WORDS = 3


def flatten_output(value, path=""):
    """Yield the path and the value of each leaf that is neither a sentence nor volatile."""
    if isinstance(value, dict):
        volatile_keys = VOLATILE_KEYS | {"time"} if "action" in value else VOLATILE_KEYS
        for key in value.keys() - volatile_keys:
            yield from flatten_output(value[key], f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, element in enumerate(value):
            yield from flatten_output(element, f"{path}[{index}]")
    elif isinstance(value, float):
        yield path, float(f"{value:.6g}")
    elif not isinstance(value, str) or len(value.split()) <= MAX_IDENTIFIER_WORDS:
        yield path, value


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("golden")
    (directory / "shot.csv").write_text(DRILL_PLAN, encoding="utf-8")
    shutil.copy(TESTS / "cases" / "waveform.csv", directory)
    with chdir(directory):
        assert run(["example", "."]) == 0
        assert run(["fit", "vibration.csv", "-o", "ground"]) == 0
        assert run(["fit", "backbreak.csv", "--model", "linear", "-o", "wall"]) == 0
    return directory


@pytest.mark.parametrize("name", SCENARIOS)
def test_command_output_matches_golden_file(name, input_directory, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "inputs"))
    for command in SCENARIOS[name]:
        result = cli(*shlex.split(command), "--json")
        assert result.answer, result.err
    actual = dict(flatten_output(result.answer)) | {"exit_status": result.status}
    path = TESTS / "golden" / f"{name}.json"
    if os.environ.get("BLASTWISE_UPDATE_GOLDEN"):
        path.write_text(json.dumps(actual, indent=0, sort_keys=True) + "\n", encoding="utf-8")
    expected = json.loads(path.read_text(encoding="utf-8"))
    assert actual == {
        key: pytest.approx(value, rel=1e-3, abs=1e-6) if isinstance(value, float) else value
        for key, value in expected.items()
    }


def test_every_command_with_json_output_has_a_scenario():
    covered = {commands[-1].split()[0] for commands in SCENARIOS.values()}
    assert covered == COMMANDS.keys() - {"example", "serve"}

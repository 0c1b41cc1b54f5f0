import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import blastwise as bw
from blastwise.examples import vibration_records
from blastwise.forecasting.model_file import FORMAT, compute_checksum
from tests.assertions import raises_code

SAVED = Path(__file__).parent / "saved"
"""Synthetic models, as each format version wrote them. They are never regenerated."""


@pytest.fixture(scope="module")
def model():
    return bw.fit(vibration_records(blasts=12), model="site-effects")


@pytest.fixture
def path(model, tmp_path):
    return model.save(tmp_path / "model.json")


def test_model_round_trips(model, path):
    planned = vibration_records(seed=1, blasts=5)
    assert bw.load(path) == model
    assert bw.load(path.parent).predict(planned).equals(model.predict(planned))
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), newline="\r\n")
    assert bw.load(path) == model


@pytest.mark.parametrize("file", sorted(SAVED.glob("*/*.json")), ids=lambda file: file.stem)
def test_released_files_give_recorded_forecasts(file):
    expected = pd.read_csv(file.parent / "forecasts.csv").query("model == @file.stem")
    forecast = bw.load(file).predict(expected.drop(columns=["model", "median", "upper"]))
    assert len(expected) == 3
    assert forecast[["median", "upper"]].to_numpy() == pytest.approx(
        expected[["median", "upper"]].to_numpy(), rel=1e-9
    )


def test_format_2_timing_gives_recorded_forecasts_from_holes(tmp_path):
    directory = SAVED / "format-2-timing"
    expected = pd.read_csv(directory / "forecasts-from-holes.csv")
    holes = bw.read_holes(directory / "holes.csv", units="metric")
    model = bw.load(directory / "timed.json")
    for loaded in (model, bw.load(model.save(tmp_path / "model.json"))):
        forecast = loaded.predict(expected.drop(columns=["median", "upper"]), holes=holes)
        assert forecast[["median", "upper"]].to_numpy() == pytest.approx(
            expected[["median", "upper"]].to_numpy(), rel=1e-9
        )


def test_released_files_cover_every_model_kind():
    forecasters = [bw.load(file).forecaster for file in SAVED.glob("*/*.json")]
    kinds = {getattr(item, "regressor", item).kind for item in forecasters}
    assert kinds == {"law", "site-effects", "average", "plane", "network", "kernel"}


def add_valid_envelope(content):
    body = {
        key: value
        for key, value in content.items()
        if key not in ("format", "format_version", "checksum")
    }
    return {"format": FORMAT, "format_version": 1, "checksum": compute_checksum(body), **body}


@pytest.mark.parametrize(
    ("damage", "reseal", "cause"),
    [
        (lambda file: file.update(format_version=99), False, "newer"),
        (lambda file: file.pop("format"), False, "not a blastwise model"),
        (lambda file: file["forecaster"]["weights"].__setitem__(0, 9.9), False, "checksum"),
        (lambda file: file["site_law"].update(scatter=float("nan")), False, "not finite"),
        (lambda file: file["forecaster"]["weights"].pop(), True, "do not agree"),
        (lambda file: file["units"].update(ppv="furlong"), True, "do not agree"),
        (lambda file: file["forecaster"].update(kind="os.system"), True, "damaged at forecaster"),
        (lambda file: file["site_law"].update(variance=-1), True, "damaged at site_law"),
    ],
)
def test_damaged_file_raises(path, damage, reseal, cause):
    content = json.loads(path.read_text())
    damage(content)
    path.write_text(json.dumps(add_valid_envelope(content) if reseal else content))
    with raises_code("invalid-model-file") as error:
        bw.load(path)
    assert cause in str(error.value)


@pytest.mark.parametrize("fraction", [0, 0.001, 0.5, 0.999])
def test_truncated_file_raises(path, fraction):
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with raises_code("invalid-model-file") as error:
        bw.load(path)
    assert isinstance(error.value.__cause__, json.JSONDecodeError)


def test_full_disk_preserves_previous_file(model, path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with raises_code("write-failed") as error:
        model.model_copy(update={"chosen": "another"}).save(path)
    assert os.strerror(errno.ENOSPC) in str(error.value)
    assert bw.load(path) == model
    assert list(path.parent.iterdir()) == [path]


def test_kill_during_save_preserves_previous_file(model, path):
    script = (
        "import os, sys, blastwise as bw; os.fsync = lambda descriptor: os._exit(9); "
        "bw.load(sys.argv[1]).model_copy(update={'chosen': 'another'}).save(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, path], check=False).returncode == 9
    assert bw.load(path) == model


@pytest.mark.parametrize("name", ["format-1/site-effects", "format-1/average"])
def test_saving_format_1_model_preserves_stored_forecaster(name, tmp_path):
    model = bw.load(SAVED / f"{name}.json")
    path = model.save(tmp_path / "model.json")
    original, saved = (json.loads(file.read_text()) for file in (SAVED / f"{name}.json", path))
    for before, after in zip(
        *(file["forecaster"].get("members", [file["forecaster"]]) for file in (original, saved)),
        strict=True,
    ):
        assert {key: after[key] for key in before} == before
    assert bw.load(path) == model

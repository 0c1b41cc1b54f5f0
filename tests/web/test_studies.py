"""The pages of the papers' studies."""

import io
import re

import pandas as pd
import pytest
from pypdf import PdfReader

import blastwise as bw
from blastwise.examples import vibration_records
from blastwise.studies import backbreak, vibration

MODEL_ID = re.compile(r"\b(elm|svr)-[a-z]|\b[a-z]+_[a-z]+\b|\b(figures|tables)/")


@pytest.fixture(autouse=True)
def tiny_budgets(monkeypatch):
    monkeypatch.setattr(backbreak, "FULL_BUDGET", backbreak.Budget(2, 6, 2, 2, 1))
    monkeypatch.setattr(backbreak, "NEURON_COUNTS", [10])
    monkeypatch.setattr(vibration, "FULL_BUDGET", vibration.Budget(4, 2, 2))


@pytest.fixture
def add_records(workspace):
    """Return a function that adds a CSV upload, which is removed after the test."""
    keys = []

    def add_upload(name, text):
        keys.append(workspace.add_upload([(name, io.BytesIO(text.encode()))], "records"))
        return keys[-1]

    yield add_upload
    for key in keys:
        workspace.remove_entry("uploads", key)


def test_default_form_runs_elm_lso_on_the_example(user):
    url = user.post("/studies", {}).redirect
    page = user.get(url)
    assert "ELM-LSO (lion swarm optimisation) has 60 neurons and a population of 50" in page
    assert "Synthetic" in page and "<svg" in page.html and not MODEL_ID.search(page.text)
    assert url in user.get("/studies").html
    user.post(f"{url}/remove")
    assert user.get(url).codes == ["entry-not-found"]


def test_study_of_an_upload_equals_the_library_and_downloads(user, add_records):
    table = vibration_records(blasts=14)
    source = add_records("<b>pit.csv", table.to_csv(index=False))
    fields = {"study": "vibration", "source": source, "target": "airblast"}
    assert re.findall(r'<option value="(\w+)"', user.post("/studies/columns", fields).html) == [
        "ppv",
        "airblast",
    ]
    url = user.post("/studies", fields).redirect
    page = user.get(url)
    assert "<b>pit.csv" in page and "<b>" not in page.html and not MODEL_ID.search(page.text)
    assert user.get("/studies")["target"] == "airblast"
    expected = bw.vibration_study(table, "airblast", paper=True, only="svr-rbf").tables["scores"]
    workbook = io.BytesIO(user.get(f"{url}/files/tables.xlsx").content)
    scores = pd.read_excel(workbook, "scores", engine="openpyxl")
    assert scores["rmse"].tolist() == pytest.approx(expected["rmse"].tolist())
    report = PdfReader(io.BytesIO(user.get(f"{url}/files/report.pdf").content))
    assert "Nguyen" in report.pages[0].extract_text()
    assert b"Nguyen" in user.get(f"{url}/files/report.html").content
    assert user.get(f"{url}/files/entry.json").codes == ["entry-not-found"]


def test_running_study_is_shown_again_and_can_be_cancelled(user, workspace, release_jobs):
    job_url = user.http.post("/studies", data={"size": "full"}).headers["X-Job"]
    assert f'data-job="{job_url}"' in user.get("/studies").html
    existing = workspace.list_entries("studies")
    user.http.post(f"{job_url}/cancel")
    assert "cancelled" in user.get(job_url)
    assert workspace.list_entries("studies") == existing


def test_unusable_records_give_a_diagnostic(user, add_records):
    fields = {
        "study": "vibration",
        "source": add_records("a.csv", "Burden (m),Backbreak (m)\n3,1\n"),
    }
    assert user.post("/studies/columns", fields).codes == ["no-outcome"]
    assert user.post("/studies", fields | {"study": "backbreak"}).codes == ["too-few-blasts"]
    assert user.post("/studies", fields | {"source": "1" * 16}).codes == ["entry-not-found"]
    assert user.get("/studies").codes == ["entry-not-found"]

import pytest

from blastwise import read_records
from blastwise.examples import backbreak_records, vibration_records
from blastwise.studies import backbreak, vibration


@pytest.fixture(autouse=True)
def tiny_budgets(monkeypatch):
    """Reduce the budgets of a quick run further."""
    monkeypatch.setattr(backbreak, "QUICK_BUDGET", backbreak.Budget(5, 6, 2, 2, 1))
    monkeypatch.setattr(vibration, "QUICK_BUDGET", vibration.Budget(6, 3, 2))
    monkeypatch.setattr(backbreak, "NEURON_COUNTS", range(10, 31, 10))


@pytest.fixture(scope="session")
def small_study():
    options = {"neurons": 12, "iterations": 3, "populations": 4, "repeats": 2, "quick": True}
    options["subject"] = "elm-woa"
    return backbreak.backbreak_study(backbreak_records(rows=60), n_jobs=1, **options)


@pytest.fixture
def patterns():
    return backbreak_records(rows=60)


@pytest.fixture
def readings():
    return vibration_records(blasts=14)


@pytest.fixture(scope="session")
def vibration_site():
    return read_records(vibration_records(blasts=14))

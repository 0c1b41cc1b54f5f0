import pytest

from tests.forecasting.simulation import simulate_readings


@pytest.fixture(scope="session")
def simulate():
    return simulate_readings

import pytest

from blastwise.io import read_records


@pytest.fixture
def write(tmp_path):
    """Return a function that saves text as a file, byte for byte."""

    def write_text(text, name="synthetic.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return write_text


@pytest.fixture
def read(write):
    """Return a function that reads text as a file of records."""
    return lambda text, **options: read_records(write(text), **options)

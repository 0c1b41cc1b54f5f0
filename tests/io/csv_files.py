"""Synthetic CSV files for the parsers' tests."""

import tempfile
from pathlib import Path

from blastwise.io import read_records


def write_csv_text(path, text):
    """Write ``text`` to ``path`` without translating its newlines, and return ``path``."""
    path.write_bytes(text.encode())
    return path


def read_csv_text(text, **options):
    """Return the records of a CSV file that holds ``text``."""
    with tempfile.TemporaryDirectory() as directory:
        return read_records(write_csv_text(Path(directory, "synthetic.csv"), text), **options)

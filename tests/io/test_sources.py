import pandas as pd
import pytest

from blastwise.diagnostics import select_ignored_input_notes
from blastwise.io import read_records
from tests.assertions import raises_code


@pytest.mark.parametrize("source", [pd.Series({"charge": 1}), [{"charge": 1}]])
def test_unsupported_source_type_is_refused(source):
    with raises_code("unsupported-source"):
        read_records(source)


def test_directory_is_read_recursively(write):
    directory = write("Blast,PPV (mm/s)\nB1,2\n", "feb.csv").parent
    write("Blast,PPV (mm/s)\nB2,12\n", "March/mar.csv")
    write('Copyright 2025.\nThese records are given "as is", without warranty.\n', "LICENSE.txt")
    write("", "face.jpg")
    write("%PDF", "March/report.pdf")
    with raises_code("unparsed-content") as raised:
        read_records(directory).require_fully_parsed()
    raised.match(r"ignore=.March/report\.pdf")
    records = read_records(directory, ignore="*.pdf")
    assert (records.table["ppv"].tolist(), records.unaccounted()) == ([2, 12], [])
    assert "LICENSE.txt, face.jpg" in " ".join(select_ignored_input_notes(records.notes))

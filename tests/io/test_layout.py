import pytest

from blastwise import read_holes
from tests.assertions import raises_code

COLUMNS = {"hole": "@A", "charge": "@b", "firing_time": "@3"}


@pytest.mark.parametrize("suffix", ["", ",hole,Production,red,wet,ANFO,north"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_headerless_first_row_is_data(write, suffix, delimiter):
    rows = [f"{row}{suffix}" for row in ("A1,90,0", "A2,40,25", "A3,45,28")]
    holes = read_holes(write("\n".join(rows).replace(",", delimiter)), columns=COLUMNS)
    assert (len(holes), holes.total_charge, holes.charge_per_delay) == (3, 175, 90)
    assert holes.columns.keys() == {"hole", "charge_per_hole", "firing_time"}


@pytest.mark.parametrize("header", ["Hole,Charge,Time", "Reikä,Panos,Viive"])
def test_header_is_detected_despite_column_letters(write, header):
    holes = read_holes(write(f"{header}\nA1,90,0\nA2,40,25\n"), columns=COLUMNS)
    assert holes.table["hole"].tolist() == ["A1", "A2"]


@pytest.mark.parametrize("row", ["A2,40,", "A2,40,5,25"])
def test_headerless_problem_has_file_row_number(write, row):
    holes = read_holes(write(f"A1,90,0\n{row}\nA3,45,50\n"), columns=COLUMNS)
    assert {problem.row_problem.row for problem in holes.stops} == {2}


def test_headerless_columns_are_mapped_by_letter(read):
    records = read("50,300,9.5\n80,450,1.5\n", columns={"charge": "@A", "ppv": "@C"})
    assert records.table["ppv"].to_dict() == {1: 9.5, 2: 1.5}


def test_headerless_table_without_letters_is_refused(read):
    with raises_code("missing-header"):
        read("50,300,9.5\n80,450,1.5\n")


@pytest.mark.parametrize(
    "text",
    [
        "Blast,B1,B2\nCharge (kg),50,60\nDistance (m),300,310\nPPV (mm/s),1.2,12.4\n",
        "Log\n\n,Unit,One,Two\nCharge:,kg,50,60\nDistance:,m,300,310\nPPV:,mm/s,1.2,12.4\n",
    ],
)
def test_transposed_table_is_read(read, text):
    records = read(text)
    records.require_fully_parsed()
    values = records.table[["charge", "distance", "ppv"]].values.tolist()
    assert (values, records.unit("ppv")) == ([[50, 300, 1.2], [60, 310, 12.4]], "mm/s")

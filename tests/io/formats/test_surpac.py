import pytest

from blastwise import read_holes
from tests.assertions import raises_code

STRINGS = """\
Synthetic,01-Jan-26,0.000,0.000
0, 0.000, 0.000, 0.000,
512,5000.0,1000.0,100.0,A1,Blast hole
512,5000.0,1000.0,90.0,A1,Blast hole
0, 0.000, 0.000, 0.000,
512,5000.0,1004.0,100.0,A2
512,5000.0,1004.0,90.0,A2
512,5000.0,1004.0,89.0,A2
0, 0.000, 0.000, 0.000,
7,4996.0,990.0,100.0
7,4996.0,1020.0,100.5
0, 0.000, 0.000, 0.000,
0, 0.000, 0.000, 0.000, END
"""


def test_northing_comes_first(tmp_path):
    (tmp_path / "plan.str").write_text(STRINGS)
    decks = read_holes(tmp_path / "plan.str").written_decks
    expected = [["A1", 1000, 5000, 10], ["A2", 1004, 5000, 11]]
    assert decks[["hole", "hole_x", "hole_y", "hole_length"]].to_numpy().tolist() == expected


@pytest.mark.parametrize("text", [STRINGS.replace("1004.0", "east"), STRINGS[:-28], ""])
def test_damaged_file_is_refused(tmp_path, text):
    (tmp_path / "plan.str").write_text(text)
    with raises_code("invalid-surpac"):
        read_holes(tmp_path / "plan.str")

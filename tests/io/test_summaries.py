import pytest

from tests.io.helpers import get_statuses


@pytest.mark.parametrize(
    "last", [",Farm,90,900,800,12,", ",,90,900,800,12,", ",Farm,90,900,800,,12", ",,90,900,800,,12"]
)
def test_last_reading_without_id_is_not_dropped_as_maximum(read, last):
    rows = (
        "A,Farm,50,700,600,1,\nB,Shop,90,900,800,2,\nC,Farm,60,750,650,3,\nD,Shop,70,800,700,2,\n"
    )
    header = "Blast,Monitor,MIC (kg),Easting (m),Northing (m),PPV (mm/s),Vert (mm/s)\n"
    assert get_statuses(read(header + rows + last))[-1] == "exceeds"
    assert len(read(header + rows + ",,90,900,800,3,")) == 4


def test_unlabelled_total_under_unknown_column_is_dropped(read):
    rows = "".join(f"{n},{2 * n},{3 * n}\n" for n in range(1, 11))
    assert len(read(f"Burden,Spacing,Heave\n{rows}55,110,165\n")) == 10

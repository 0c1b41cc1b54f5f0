"""The values, units and derived columns that ``read_records`` builds from the parsers' results."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from blastwise.diagnostics import OptionHint
from blastwise.io import read_records
from blastwise.records import Column
from tests.assertions import raises_code
from tests.io.csv_files import read_csv_text, write_csv_text


def test_zero_is_dropped_only_if_role_must_be_positive():
    records = read_csv_text("Burden,Backbreak\n3,0\n-3,1\n3,2\n4,2\n", exclude_rows=[5])
    assert records.select(["burden", "backbreak"]).table.index.tolist() == [2, 4]
    selection = records.select(["burden", "backbreak"], positive=["backbreak"])
    assert [problem.row for problem in selection.set_aside] == [2, 3, 5]
    assert records.active.tolist() == [True, True, True, False]


def test_ppv_from_axes_is_largest_component():
    text = "Tran,Vert,Long\n3,4,12\n<0.5,<0.5,<0.5\n<0.5,0.7,N/T\n>254,9,9\n1,,2\n0.3,<0.5,0.2\n"
    records = read_csv_text(text)
    np.testing.assert_array_equal(records.table["ppv"], [12, 0.5, 0.7, 254, np.nan, 0.5])
    assert records.censoring("ppv").tolist() == [0, -1, 0, 1, 0, -1]
    assert records.ppv_quantity == "component"
    with raises_code("quantity-mismatch"):
        read_csv_text(text, quantity="vector")


def test_ppv_quantity_comes_from_header_or_option():
    assert read_csv_text("PPV\n2\n").ppv_quantity is None
    assert read_csv_text("PPV\n2\n", quantity="vector").ppv_quantity == "vector"
    assert read_csv_text("Peak component\n2\n").ppv_quantity == "component"
    records = read_csv_text("PPV,Resultant\n2,2.5\n")
    assert (records.ppv_quantity, records.table.loc[2, "ppv"]) == ("vector", 2.5)


@pytest.mark.parametrize(
    ("header", "quantity"),
    [
        ("PPV school (mm/s)", None),
        ("PPV at site (mm/s)", None),
        ("PPV summit (mm/s)", None),
        ("PPV sum (mm/s)", "vector"),
        ("vectorsum", "vector"),
    ],
)
def test_ppv_is_vector_sum_only_if_header_says_so(header, quantity):
    assert read_csv_text(f"Distance,{header}\n100,2\n").ppv_quantity == quantity


def test_distance_is_computed_from_coordinates():
    header = "Blast X (m),Blast Y (m),Monitor X (m),Monitor Y (m)"
    plan = read_csv_text(f"{header}\n-100,0,200,400\n0,0,,1\n")
    np.testing.assert_array_equal(plan.table["distance"], [500, np.nan])
    assert plan.unit("distance") == "m"
    assert (
        read_csv_text(f"{header},Blast Z,Monitor Z\n0,0,300,400,0,1200\n").values("distance")[2]
        == 1300
    )
    with raises_code("missing-column", "distance") as error:
        read_csv_text(f"{header}\n-43.41,-20.12,-43.42,-20.13\n").select(["distance"])
    assert "degrees" in str(error.value)


def test_scaled_distance_is_detected_from_values():
    records = read_csv_text("Charge,Distance,K\n100,300,30\n25,100,20\n4,90,45\n")
    assert records.columns["scaled_distance"] == Column("K", None)


def test_limit_cells_stay_text():
    records = read_csv_text(
        "Name;Distance;Limit (mm/s)\nA;1;12,5\nB;2;0,5 in/s\nC;3;osmre\nD;4;my,permit.toml\n"
    )
    assert records.table["limit"].tolist() == ["12.5", "0.5 in/s", "osmre", "my,permit.toml"]
    assert records.unit("limit") == "mm/s"


def test_unit_system_applies_only_to_unitless_columns():
    text = "Charge (kg),Distance,PPV (furlongs),Burden\n1,2,3,4\n"
    assert read_csv_text(text).unit("distance") is None
    records = read_csv_text(text, units="us", unit={"burden": "metres"})
    assert [column.unit for column in records.columns.values()] == ["kg", "ft", None, "m"]


def test_unit_column_converts_each_row():
    records = read_csv_text(
        "Dist,Unit,PPV,Hz,PPV units\n100,m,2.54,9,mm/s\n1000,ft,1,9,in/s\n9,m,3,9,mm/s\n"
    )
    assert (records.unit("distance"), records.unit("ppv")) == ("m", "mm/s")
    assert records.table["distance"].tolist() == pytest.approx([100, 304.8, 9])
    assert records.table["ppv"].tolist() == pytest.approx([2.54, 25.4, 3])


def test_column_without_role_is_selectable_by_header():
    records = read_csv_text("Burden;RMR (%);Tension (MPa)\n2,5;80,5;100\n3;x;120\n")
    assert [records.resolve(name) for name in ("rmr", "BURDEN")] == ["RMR (%)", "burden"]
    assert records.unit("Tension (MPa)") == "MPa"
    assert records.select(["rmr"]).table.to_dict("list") == {"RMR (%)": [80.5]}


def test_frequency_is_optional_below_trigger():
    table = pd.DataFrame({"PPV (mm/s)": ["<0.5", "2.1", "3"], "Frequency (Hz)": [None, None, 20]})
    assert [problem.row for problem in read_records(table).problems] == [3]


@pytest.mark.parametrize(
    ("options", "code", "excerpt"),
    [
        ({"columns": {"carge": "A"}}, "unknown-role", "'carge'"),
        ({"columns": {"charge": "Load"}}, "unknown-column", "'Load'"),
        ({"unit": {"distance": "kg"}}, "incompatible-unit", '"distance": "m"'),
        ({"unit": {"distanse": "m"}}, "unknown-unit-target", "distanse"),
        ({"units": "si"}, "invalid-option", "metric or us"),
        ({"exclude_rows": "9-3"}, "invalid-rows", 'exclude_rows="12-20'),
        ({"exclude_rows": [50]}, "unknown-rows", "2-2"),
        ({"window": "soon"}, "invalid-option", 'window="90s"'),
        ({"trigger": -1}, "invalid-option", "trigger"),
        ({"quantity": "component"}, "quantity-mismatch", "'PVS'"),
    ],
)
def test_invalid_option_raises(options, code, excerpt):
    with raises_code(code) as error:
        read_csv_text("Distance,PVS\n1,2\n", **options)
    assert excerpt in str(error.value)


def simulate_site(seed, rows=60):
    rng = np.random.default_rng(seed)
    charge, distance = rng.uniform(20, 200, rows), 10 ** rng.uniform(2, 3, rows)
    ppv = 1140 * (distance / charge**0.5) ** -1.6 * 10 ** rng.normal(0, 0.2, rows)
    return pd.DataFrame({"charge": charge, "distance": distance, "ppv": ppv})


def test_swapped_columns_raise_until_excluded_or_confirmed():
    frame = simulate_site(0)
    frame.iloc[20:30, [1, 2]] = frame.iloc[20:30, [2, 1]].to_numpy()
    records = read_records(frame)
    with raises_code("swapped-columns", "exclude_rows") as error:
        records.select(["charge", "distance", "ppv"])
    assert error.value.diagnostic.hints == [
        OptionHint(option, "22-31") for option in ("exclude_rows", "keep_rows")
    ]
    assert [problem.row for problem in records.problems] == list(range(22, 32))
    assert len(records.select(["charge"]).table) == 60
    assert len(read_records(frame, exclude_rows="22-31").select(["ppv"]).table) == 50
    assert len(read_records(frame, keep_rows=range(22, 32)).select(["ppv"]).table) == 60


def test_sorted_valid_records_have_no_swapped_columns():
    for seed in range(40):
        frame = simulate_site(seed, rows=(12, 300)[seed % 2])
        assert read_records(frame.sort_values(frame.columns[seed % 3])).swap_errors == {}


def test_duplicate_and_implausible_rows_are_reported_but_used():
    records = read_csv_text("Charge (kg),Distance (m),PPV\n50,300,2\n50,300,2\n50,90000,1\n")
    duplicate, outlier = records.problems
    assert (duplicate.row, outlier.row) == (3, 4)
    assert "row 2" in duplicate.reason
    assert "implausible" in outlier.reason
    assert records.select(["charge", "distance", "ppv"]).set_aside == []


def test_files_are_stacked_with_units_converted(tmp_path):
    first = write_csv_text(tmp_path / "a.csv", "Distance (m),PPV (mm/s)\n100,2\n200,1\n")
    second = write_csv_text(tmp_path / "b.csv", "PPV (in/s);Dist (ft)\n0,5;1000\nx;10\n")
    records = read_records([first, second, first])
    assert records.table.index.tolist() == [2, 3, 5, 6]
    np.testing.assert_allclose(records.table.loc[5, ["distance", "ppv"]], [304.8, 12.7])
    assert [(problem.sheet, problem.row) for problem in records.problems] == [("b.csv", 6)]
    assert records.source == "a.csv, b.csv"
    with raises_code("missing-column", "ppv") as error:
        read_records([first, write_csv_text(tmp_path / "c.csv", "PPV\n1\n")]).select(["ppv"])
    assert "units" in {hint.option for hint in error.value.diagnostic.hints}
    sums = write_csv_text(tmp_path / "d.csv", "PVS (mm/s)\n1\n")
    assert read_records([first, sums]).ppv_quantity is None
    mixed = read_records([sums, write_csv_text(tmp_path / "e.csv", "Peak component (mm/s)\n2\n")])
    assert mixed.ppv_quantity == "vector"
    np.testing.assert_equal(
        mixed.table[["ppv", "ppv_component"]].values, [[1, np.nan], [np.nan, 2]]
    )


def test_dataframe_is_read_exactly_and_not_modified():
    frame = pd.DataFrame(
        {
            "charge": pd.array([50, None, 70], "Int64"),
            "distance": [0.1 + 0.2, -1.0, 5.0],
            "monitor": pd.Categorical([3.0, None, 4.0]),
            "date": pd.to_datetime(["2024-01-05 10:00", None, "2024-01-06 00:00"], utc=True),
        },
        index=["a", "a", "b"],
    )
    before = frame.copy()
    table = read_records(frame).table
    assert table.loc[2].tolist() == [50, 0.1 + 0.2, "3", pd.Timestamp("2024-01-05 10:00"), 0]
    assert table.loc[3].isna().all()
    pd.testing.assert_frame_equal(frame, before)


def test_file_libraries_are_imported_lazily():
    code = (
        "import sys, blastwise.quantities, blastwise.cli.inspect\n"
        "assert 'numpy' not in sys.modules\n"
        "import blastwise.io\n"
        "slow = {'python_calamine', 'chardet', 'xlsxwriter', 'scipy'}\n"
        "assert not slow & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

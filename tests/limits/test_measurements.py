"""The bounds that censored cells, components and vector sums give."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blastwise as bw
from blastwise import check
from blastwise.diagnostics import OptionHint
from tests.limits.logs import (
    CANNOT_COMPARE,
    COMPONENT_FREQUENCIES,
    COMPONENTS,
    DIN,
    EXCEEDS,
    FREQUENCY,
    PASSES,
    PPV,
    VECTOR_SUM,
    assert_statuses,
    build_records,
    get_note,
    get_statuses,
)

CASES = [
    # Vector sum, peak component, status with no quantity stated, status under a vector-sum limit
    (4.0, None, "passes", "passes"),
    (6.0, None, "exceeds", "exceeds"),
    (6.0, 4.0, "exceeds", "exceeds"),
    (None, 4.0, "passes", "cannot_compare"),
    (None, 6.0, "exceeds", "exceeds"),
    (None, None, "cannot_compare", "cannot_compare"),
    ("7.x", 4.0, "cannot_compare", "cannot_compare"),
]


@pytest.mark.parametrize(("quantity", "column"), [(None, 2), ("vector", 3)])
def test_row_is_judged_on_own_quantity_unless_limit_states_one(quantity, column):
    table = pd.DataFrame([case[:2] for case in CASES], columns=["PVS (mm/s)", "PCPV (mm/s)"])
    table["Blast"] = range(len(table))
    statuses = bw.check(table, "5mm/s", limit_quantity=quantity).readings["status"]
    assert statuses.tolist() == [case[column] for case in CASES]


def test_censored_readings_are_bounds():
    cases = [
        ("<0.5", PASSES),
        ("<5", PASSES),
        ("<6", CANNOT_COMPARE),
        (">4", CANNOT_COMPARE),
        (">5", EXCEEDS),
        ("N/T", CANNOT_COMPARE),
    ]
    reasons = assert_statuses("5mm/s", [PPV], cases).readings["reason"].tolist()
    assert ["trigger" in reasons[2], "range" in reasons[3], "trigger=" in reasons[5]] == [True] * 3
    assert_statuses("5mm/s", [PPV], [("N/T", PASSES), (1, PASSES)], trigger=0.5)


def test_component_is_judged_at_own_frequency():
    compliance = assert_statuses(
        DIN,
        [*COMPONENTS, *COMPONENT_FREQUENCIES],
        [
            (6, 14, 1, 8, 60, 60, EXCEEDS),
            (6, 14, 1, 60, 60, 8, PASSES),
            (6, 14, 1, None, 60, 60, CANNOT_COMPARE),
            (1, None, 1, 60, 60, 60, CANNOT_COMPARE),
            (30, None, 1, 60, 60, 60, EXCEEDS),
        ],
    )
    first = compliance.readings.iloc[0]
    assert first[["quantity", "value", "frequency", "limit", "ratio"]].tolist() == [
        "Transverse PPV",
        6,
        8,
        5,
        1.2,
    ]
    assert len(compliance.points) == 13
    assert compliance.points.loc[first.name, ["velocity", "frequency"]].to_numpy().tolist() == [
        [6, 8],
        [14, 60],
        [1, 60],
    ]


def test_single_frequency_applies_to_largest_component():
    assert_statuses(
        DIN, [*COMPONENTS, FREQUENCY], [(4, 14, 1, 60, PASSES), (6, 14, 1, 60, CANNOT_COMPARE)]
    )


def test_vector_sum_bounds_components():
    compliance = assert_statuses(
        DIN,
        [VECTOR_SUM, FREQUENCY],
        [(11, 35, PASSES), (12, 35, CANNOT_COMPARE), (6, None, CANNOT_COMPARE)],
    )
    assert "components were not recorded" in compliance.readings["reason"].iloc[1]
    assert_statuses(
        "as2187-sensitive",
        [VECTOR_SUM, *COMPONENTS],
        [
            (6.5, 4, 4, 4, PASSES),
            (6.5, 4, None, 4, CANNOT_COMPARE),
            (4.5, 4, None, 4, PASSES),
            (4.5, None, None, None, PASSES),
            (None, 4, 4, 4, PASSES),
            (6.5, 4, 6, 4, EXCEEDS),
            (40, 4, 4, 4, CANNOT_COMPARE),
        ],
    )
    peak = [VECTOR_SUM, "Peak component (mm/s)"]
    assert_statuses(
        "as2187-sensitive", peak, [(7, 4.5, PASSES), (7, 6, EXCEEDS), (7, None, CANNOT_COMPARE)]
    )


def test_vector_sum_over_root_three_limits_exceeds_component_limit():
    assert_statuses(
        "5mm/s", [VECTOR_SUM], [(5, PASSES), (8.6, CANNOT_COMPARE), (8.7, EXCEEDS)], "component"
    )


def test_component_cannot_pass_vector_limit():
    assert_statuses("5mm/s", COMPONENTS, [(1, 1, 1, CANNOT_COMPARE), (1, 6, 1, EXCEEDS)], "vector")
    cases = [
        (6, 4, 4, 4, EXCEEDS),
        (5, 4, 4, 4, PASSES),
        (None, 1, 1, 1, CANNOT_COMPARE),
        (None, 6, 1, 1, EXCEEDS),
    ]
    assert_statuses("5mm/s", [VECTOR_SUM, *COMPONENTS], cases, "vector")
    # A limit that names no quantity judges each row on what it has.
    cases[2] = (None, 1, 1, 1, PASSES)
    assert_statuses("5mm/s", [VECTOR_SUM, *COMPONENTS], cases)


def test_unstated_quantity_cannot_pass_vector_limit():
    compliance = assert_statuses("5mm/s", [PPV], [(1, CANNOT_COMPARE), (6, EXCEEDS)], "vector")
    assert compliance.readings["reason"].iloc[0].hints == [OptionHint("quantity", "vector")]
    vector_records = build_records([PPV], [[1]], quantity="vector")
    assert check(vector_records, "5mm/s", limit_quantity="vector").verdict == PASSES


def test_sum_under_component_is_replaced_by_bounds():
    peaks = {f"{axis} PPV (mm/s)": [1, 4, 6] for axis in ("Tran", "Vert", "Long")}
    compliance = check(pd.DataFrame({"PVS (mm/s)": 0.2, **peaks}), 5)
    assert get_statuses(compliance) == [PASSES, CANNOT_COMPARE, EXCEEDS]
    assert "rows 2-4" in get_note(compliance, "inconsistent-vector-sum")


@settings(max_examples=20)
@given(
    st.lists(st.integers(1, 25), min_size=3, max_size=3),
    st.lists(st.integers(1, 120), min_size=3, max_size=3),
    st.lists(st.booleans(), min_size=7, max_size=7),
    st.sampled_from([DIN, "usbm-plaster", "nbr9653", "dgms-residential"]),
)
def test_missing_cells_never_reverse_status(peaks, frequencies, missing_mask, limit):
    complete = [max(peaks), *peaks, *frequencies]
    damaged = [
        None if is_missing else cell
        for cell, is_missing in zip(complete, missing_mask, strict=True)
    ]
    compliance = check(
        build_records([VECTOR_SUM, *COMPONENTS, *COMPONENT_FREQUENCIES], [complete, damaged]),
        limit,
        limit_quantity="component",
    )
    before, after = compliance.readings["status"]
    assert after in (before, CANNOT_COMPARE)

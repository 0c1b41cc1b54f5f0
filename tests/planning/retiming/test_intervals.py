import numpy as np
import pandas as pd
import pytest

import blastwise as bw
from blastwise.planning.retiming.intervals import FiringTree, collect_past_spans
from tests.assertions import raises_code


def test_intervals_are_classified_as_hole_or_row(build_drill_plan):
    plans = [
        build_drill_plan(3, 4, 17, 100).assign(blast="A"),
        build_drill_plan(2, 3, 25, 150).assign(blast="B"),
    ]
    assert collect_past_spans(map(bw.read_holes, plans)) == {
        "hole": (17, 25),
        "row": (100, 150),
    }
    tree = FiringTree(bw.read_holes(plans[0]))
    assert (
        tree.scale_intervals(20 / 17, 1.2).tolist()
        == build_drill_plan(3, 4, 20, 120)["firing_time"].tolist()
    )


@pytest.mark.parametrize("span", ["42,17", "fast", "0,9", "1,2,3"])
def test_invalid_span_is_rejected(law, houses, build_drill_plan, span):
    with raises_code("invalid-interval", "hole_interval"):
        bw.Question(law, "5mm/s", houses, holes=build_drill_plan()).retime(hole_interval=span)


@pytest.mark.parametrize("is_labelled", [False, True])
def test_presplit_groups_stay_simultaneous(build_drill_plan, is_labelled):
    """A labelled presplit may fire its holes alternately, so that no group's are adjacent."""
    indices = np.arange(12)
    groups = indices % 2 if is_labelled else indices // 4
    presplit = build_drill_plan(1, 12).assign(
        hole=[f"P{index}" for index in indices],
        hole_x=2.0 * indices,
        hole_y=-3.0,
        firing_time=200 + 25 * groups,
        hole_type="Presplit" if is_labelled else "",
    )
    plan = pd.concat([build_drill_plan(2, 5, 17, 34), presplit], ignore_index=True)
    spans = {"hole": (5, 90), "row": (5, 400)}
    tree = FiringTree(bw.read_holes(plan))
    timings = np.array([*tree.generate_timings(spans, connectors=False)])
    assert len(np.unique(timings[:, -1])) > 5
    for group in np.unique(groups):
        assert not np.ptp(timings[:, 10:][:, groups == group], axis=1).any()
    # Production holes whose times coincide by chance form no group.
    assert len(np.unique(tree.group_leaders[tree.hole_indices[:10]])) == 10

"""Cells as names, and their grouping by shape."""

import numpy as np

from blastwise.io.parsers.cells import map_text_shapes
from tests.io.csv_files import read_csv_text


def test_labels_take_first_spelling():
    records = read_csv_text(
        "Blast,Monitor,PPV\n3,North Farm,1\n3.0,north  farm ,2\n007,NORTHFARM,3\n"
    )
    assert records.table["blast"].tolist() == ["3", "3", "007"]
    assert set(records.table["monitor"]) == {"North Farm"}


def test_map_text_shapes_classifies_each_shape_once():
    shapes = []

    def measure_shape(shape):
        shapes.append(shape)
        return len(shape)

    cells = np.array(["B1", "B2", "B10", 7, None, "a\x1fb"], object)
    assert map_text_shapes(cells, measure_shape).tolist() == [2, 2, 3, 0, 0, 3]
    assert shapes == ["B9", "B99", "a b"]

import math
from dataclasses import replace

import numpy as np
import pytest

from rtyolo.detect.cpu.decode import decode
from rtyolo.geometry import Size
from rtyolo.models.description import Description, Head, Layout
from rtyolo.thresholds import Thresholds

HEADS = (
    Head(32, ((116, 90), (156, 198), (373, 326))),
    Head(16, ((30, 61), (62, 45), (59, 119))),
    Head(8, ((10, 13), (16, 30), (33, 23))),
)
V3 = Description(Size(416, 416), ("a", "b"), HEADS)
THIRD = math.log(3)
"""Its sigmoid is 0.75."""


def heads(values, background=-20.0):
    """`values` are those of the second anchor at column 7, row 3 of the stride-16 head."""
    outputs = [np.full((21, 416 // head.stride, 416 // head.stride), background, "f") for head in HEADS]
    outputs[1][7:14, 3, 7] = values
    return outputs


def rows(outputs, description=V3, **thresholds):
    before = [output.copy() for output in outputs]
    found = decode(outputs, description, description.size, Thresholds(**thresholds))
    assert all(np.array_equal(*pair, equal_nan=True) for pair in zip(outputs, before, strict=True))
    assert (found.boxes.dtype, found.scores.dtype, found.class_ids.dtype) == ("f", "f", np.int32)
    centres, sizes = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2, found.boxes[:, 2:] - found.boxes[:, :2]
    return [pytest.approx(row) for row in np.column_stack([centres, sizes, *found[1:3]]).tolist()]


def test_yolov3_has_10647_boxes():
    assert len(decode(heads(0, background=0), V3, V3.size, Thresholds(0.2)).scores) == 10_647 * 2


def test_the_yolov3_formulas():
    assert rows(heads([0, THIRD, math.log(2), 0, THIRD, -9, 0])) == [[7.5 * 16, 3.75 * 16, 124, 45, 0.375, 1]]


def test_scale_x_y():
    wider = replace(V3, heads=tuple(replace(head, scale_x_y=1.2) for head in HEADS))
    assert rows(heads([-THIRD, THIRD, 0, 0, 20, 20, -9]), wider) == [[7.2 * 16, 3.8 * 16, 62, 45, 1, 0]]


def test_new_coords():
    new = replace(V3, heads=tuple(replace(head, scale_x_y=2, new_coords=True) for head in HEADS))
    found = rows(heads([0.25, 1, 1, 0.25, 0.5, 0, 0.8], background=0), new)
    assert found == [[7 * 16, 4.5 * 16, 62 * 4, 45 / 4, 0.4, 1]]


def test_a_darknet_box_passes_for_every_class_above_the_threshold():
    outputs, box = heads([0, 0, 0, 0, 30, 0, THIRD]), [120, 56, 62, 45]
    assert rows(outputs) == [[*box, 0.5, 0], [*box, 0.75, 1]]
    assert rows(outputs, conf=0.5) == [[*box, 0.75, 1]]
    assert rows(outputs, classes=frozenset([0])) == [[*box, 0.5, 0]]


@pytest.mark.parametrize("layout", [Layout.YOLOV5, Layout.YOLOV8])
def test_an_export_keeps_only_the_best_class_even_if_it_is_not_wanted(layout):
    table = np.array([[50, 60, 20, 10, 1, 0.5, 0.75], [9, 9, 9, 9, 1, 0.1, 0.2]], "f")
    outputs = [table if layout is Layout.YOLOV5 else np.delete(table, 4, axis=1).T]
    description = replace(V3, layout=layout, multi_label=False)
    assert rows(outputs, description) == [[50, 60, 20, 10, 0.75, 1]]
    assert rows(outputs, description, classes=frozenset([0])) == []


def test_yolox_counts_cells_across_a_wide_input():
    description = Description(Size(64, 32), ("a",), (Head(8), Head(16), Head(32)), Layout.YOLOX)
    table = np.zeros((32 + 8 + 2, 6), "f")
    table[32 + 4 + 2] = 0.5, -0.25, math.log(2), 0, 0.5, 0.8
    assert rows([table], description) == [[40, 12, 32, 16, 0.4, 0]]


def test_final_rows_with_an_unknown_class_are_dropped():
    table = np.array([[0, 0, 4, 2, 0.9, class_id] for class_id in (1, 2, -1, np.nan)], "f")
    assert rows([table], replace(V3, layout=Layout.FINAL)) == [[2, 1, 4, 2, 0.9, 1]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("field", "value"), [(0, np.nan), (2, 100), (3, np.inf), (4, np.nan), (5, np.nan)])
def test_what_is_not_a_number_gives_no_box(field, value):
    values = [0, 0, 0, 0, 9, 9, -np.inf]
    assert len(rows(heads(values))) == 1
    values[field] = value
    assert rows(heads(values)) == []

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtyolo.detect.cpu.decode import decode
from rtyolo.geometry import Letterbox, Size
from rtyolo.models.description import Description, Head
from rtyolo.thresholds import Thresholds
from rtyolo.train.anchors import kmeans_anchors, shape_iou
from rtyolo.train.targets import encode, ignored

NETWORK = Size(416, 416)
ANCHORS = {
    32: ((116, 90), (156, 198), (373, 326)),
    16: ((30, 61), (62, 45), (59, 119)),
    8: ((10, 13), (16, 30), (33, 23)),
}


def heads(scale_x_y=1.0):
    return tuple(Head(stride, anchors, scale_x_y) for stride, anchors in ANCHORS.items())


def corners(*boxes):
    """From centres and sizes."""
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def perfect_output(targets, head, network, class_id):
    """The raw head of a network that has learnt `targets` exactly."""
    raw = np.full((3, 8, network.height // head.stride, network.width // head.stride), -20, np.float32)
    for (anchor, row, column), values in zip(targets.places, targets.values.astype(float), strict=True):
        share = np.clip((values[:2] + (head.scale_x_y - 1) / 2) / head.scale_x_y, 1e-7, 1 - 1e-7)
        raw[anchor, :5, row, column] = *np.log(share / (1 - share)), *values[2:], 20
        raw[anchor, 5 + class_id, row, column] = 20
    return raw.reshape(24, *raw.shape[2:])


spans = st.tuples(st.floats(0, 1), st.floats(0, 1)).map(sorted).filter(lambda span: span[1] - span[0] > 0.01)
sides, steps = st.integers(16, 4000), st.integers(2, 20).map(lambda cells: 32 * cells)


@given(
    picture=st.builds(Size, sides, sides),
    network=st.builds(Size, steps, steps),
    across=spans,
    down=spans,
    scale_x_y=st.sampled_from([1.0, 1.05, 2.0]),
    anchor_iou=st.sampled_from([0.2, 0.45, 1.0]),
    class_id=st.integers(0, 2),
)
def test_an_encoded_label_decodes_to_itself(picture, network, across, down, scale_x_y, anchor_iou, class_id):
    label = (np.array([across, down]).T * picture).astype(np.float32).reshape(1, 4)
    box, description = Letterbox.fit(picture, network), Description(network, tuple("abc"), heads(scale_x_y))
    targets = encode(box.to_network(label), network, description.heads, anchor_iou)
    outputs = [
        perfect_output(*pair, network, class_id) for pair in zip(targets, description.heads, strict=True)
    ]

    found = decode(outputs, description, network, Thresholds())
    assert len(found.boxes) == sum(len(own.labels) for own in targets) > 0
    assert set(found.class_ids) == {class_id}
    assert (np.abs(box.to_picture(found.boxes) - label) * (box.scale * 2)).max() < 0.01


def test_the_cell_of_the_centre_learns_through_the_best_anchor():
    coarse, middle, fine = encode(corners((200, 150, 150, 200)), NETWORK, heads())
    assert coarse.places.tolist() == [[1, 4, 6]] and not len(middle.labels) and not len(fine.labels)
    assert coarse.values[0] == pytest.approx([0.25, 0.6875, np.log(150 / 156), np.log(200 / 198)], abs=1e-6)
    assert coarse.weights[0] == pytest.approx(2 - 150 * 200 / 416**2)


@pytest.mark.parametrize(("anchor_iou", "anchors"), [(1.0, [[], [2], []]), (0.5, [[0], [2], []])])
def test_a_threshold_adds_the_anchors_above_it(anchor_iou, anchors):
    targets = encode(corners((200, 150, 80, 110)), NETWORK, heads(), anchor_iou)
    assert [own.places[:, 0].tolist() for own in targets] == anchors


def test_with_scale_x_y_the_two_nearest_neighbours_learn_too():
    coarse = encode(corners((200, 150, 150, 200)), NETWORK, heads(2.0))[0]
    assert coarse.places.tolist() == [[1, 4, 5], [1, 4, 6], [1, 5, 6]]


def test_of_two_boxes_in_one_place_the_better_fit_wins():
    boxes = corners((200, 150, 140, 180), (201, 151, 156, 198))
    assert encode(boxes, NETWORK, heads())[0].labels.tolist() == [1]
    assert encode(boxes[::-1], NETWORK, heads())[0].labels.tolist() == [0]


def test_a_box_keeps_its_own_cell_from_a_neighbour_that_fits_better():
    coarse = encode(corners((200, 150, 156, 198), (185, 150, 140, 180)), NETWORK, heads(2.0))[0]
    owners = dict(zip(map(tuple, coarse.places.tolist()), coarse.labels, strict=True))
    assert (owners[1, 4, 6], owners[1, 4, 5]) == (0, 1)


def test_an_empty_picture_has_no_targets_and_spares_nothing():
    assert [own.places.shape for own in encode(corners(), NETWORK, heads(2.0))] == [(0, 3)] * 3
    assert not ignored(corners((5, 5, 9, 9)), corners(), corners()).any()


def test_predictions_near_a_label_or_a_doubtful_box_are_spared_but_not_those_inside_a_crowd():
    label, crowd = corners((50, 50, 100, 100)), corners((300, 300, 100, 100))
    predicted = corners((50, 50, 100, 71), (50, 50, 100, 69), (300, 300, 100, 41), (300, 300, 10, 10))
    assert ignored(predicted, label, crowd).tolist() == [True, False, True, False]


def test_k_means_finds_the_clusters_that_the_shapes_came_from():
    rng = np.random.default_rng(0)
    truth = np.array([(10, 20), (60, 25), (30, 90), (200, 220)], np.float32)
    shapes = (truth.repeat([300, 200, 150, 100], axis=0) * rng.uniform(0.9, 1.1, (750, 2))).astype(np.float32)
    assert shape_iou(kmeans_anchors(rng.permutation(shapes), 4), truth).diagonal().min() > 0.95


def test_k_means_copes_with_fewer_shapes_than_anchors():
    assert kmeans_anchors(np.array([(10, 20)], np.float32), 9).tolist() == [[10, 20]] * 9

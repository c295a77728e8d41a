from rtyolo.thresholds import Thresholds
from tests.tracking.scenes import Scene, thing


def test_without_tracking_nothing_changes():
    scene = Scene()
    result = scene.show(thing(100, 200))
    assert scene.follower.thresholds == Thresholds()
    assert result.detections.track_ids is None and result.tally is None


def test_tracking_asks_for_weaker_boxes_than_it_gives_back():
    scene = Scene(track=True)
    result = scene.show(thing(100, 200, 0.9), thing(300, 200, 0.2))
    assert scene.follower.thresholds.conf < 0.2
    assert [row["track_id"] for row in result.to_record()["detections"]] == [1]


def test_a_zone_turns_tracking_on():
    assert [box.track_id for box in Scene(zones="yard=0,0,50,50").show(thing(100, 200)).detections] == [1]


def test_ids_start_afresh_when_the_resolution_changes():
    scene = Scene(track=True)
    scene.show(thing(100, 200), frames=5)
    scene.size = (320, 240)
    assert scene.show(thing(100, 200), frames=5).detections.track_ids.tolist() == [2]

import pytest

from rtyolo.errors import OptionError
from rtyolo.regions import Line, LineCount, Tally, Zone, ZoneCount
from rtyolo.settings.boxes import BoxOptions
from rtyolo.settings.tracking import TrackOptions


@pytest.mark.parametrize(
    "given",
    [
        "door=64,240,320,480",
        " door = (64, 240); (320, 480)",
        "door=10%,50%,50 %,100%",
        "door=0.1,0.5,0.5,1",
        {"door": [[64, 240], [320, 480]]},
        {"door": ["10%", "50%", "50%", "100%"]},
        [Line("door", (64, 240, 320, 480))],
    ],
)
def test_every_way_to_write_a_line_gives_the_same_one(given):
    (line,) = TrackOptions(lines=given).lines
    assert (line.name, line.in_pixels((640, 480), (640, 480))) == ("door", ((64, 240), (320, 480)))
    assert TrackOptions(lines=(line,)).lines == (line,)


@pytest.mark.parametrize(
    "given",
    [
        "64,240,320,480",
        ["tv=10%,50%,50%,100%"],
        [64, 240, 320, 480],
        ["10%", "50%", "50%", "100%"],
        [(64, 240), (320, 480)],
        [[64, 240, 320, 480]],
        [[(64, 240), (320, 480)]],
        {"tv": [0.1, 0.5, 0.5, 1]},
    ],
)
def test_every_way_to_write_an_ignored_area_gives_the_same_one(given):
    (area,) = BoxOptions(ignore=given).ignore
    assert area.in_pixels((640, 480), (640, 480))[::2] == ((64, 240), (320, 480))
    assert BoxOptions(ignore=(area, area)).ignore == (area, area)


def test_two_corners_make_a_rectangle():
    assert Zone.parse("yard=10,20,30,40").points == ((10, 20), (30, 20), (30, 40), (10, 40))


@pytest.mark.parametrize(
    ("key", "given", "problem"),
    [
        ("lines", "1,2,3,4", "is not a line"),
        ("lines", "=1,2,3,4", "is not a name"),
        ("lines", "a\nb=1,2,3,4", "is not a name"),
        ("lines", "door=", "has 0 numbers"),
        ("lines", "door=1,2,3", "don't make pairs"),
        ("lines", "door=1,2,3,4,5,6", "not 4"),
        ("lines", "door=1,2,x,4", "'x' where a coordinate"),
        ("lines", "door=1,2,nan,4", "'nan' where a coordinate"),
        ("lines", "door=5,5,5,5", "one place"),
        ("lines", "door=10%,20,30,40", "mixes"),
        ("lines", ["door=1,2,3,4", "door=5,6,7,8"], "two lines"),
        ("lines", {"door": None}, "where a coordinate"),
        ("zones", "yard=", "encloses nothing"),
        ("zones", "yard=0,0,10,10,20,20", "encloses nothing"),
        ("zones", "yard=0,0,10,10,10,0,0,10", "crosses itself"),
        ("zones", "yard=" + "1,2," * 101, "limit of 100"),
    ],
)
def test_a_malformed_region_gets_one_line_with_the_cause(key, given, problem):
    with pytest.raises(OptionError, match=problem) as caught:
        TrackOptions(**{key: given})
    assert caught.value.key == key and "\n" not in str(caught.value)


def test_a_tally_is_described_by_label():
    door = LineCount("door", (), {"in": {"person": 2, "car": 1}, "out": {}})
    tally = Tally({"door": door}, {"yard": ZoneCount("yard", (), {"car": 1})})
    assert tally.describe() == ["door: in 3 (1 car, 2 person), out 0", "yard: inside 1 (1 car)"]

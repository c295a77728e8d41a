"""The scheduler's line, the ordering and the queues, driven by hand on one thread."""

import threading

from hypothesis import given
from hypothesis import strategies as st

from rtyolo.detections import Detections
from rtyolo.geometry import Size
from rtyolo.pipeline.ordering import MOST_DETECTED, Ordering
from rtyolo.pipeline.scheduler import Client, Turns
from rtyolo.pipeline.ticket import State, Ticket
from rtyolo.results import Event, Moment
from rtyolo.system.queue import BoundedQueue
from rtyolo.thresholds import Thresholds

NOTHING = Detections.empty()


def ticket(frame, source="a"):
    return Ticket(Moment(source, frame, 0, None), None, 0, 0, 0)


def client(side=64):
    return Client(Thresholds(), Ordering(), Size(side, side))


def names(batch):
    return [f"{one.moment.source}{one.moment.frame}" for _, one in batch]


def test_each_source_gets_a_turn_before_any_gets_a_second():
    turns, clients = Turns(), {name: client() for name in "abc"}
    for name, frame in [("a", 0), ("a", 1), ("a", 2), ("b", 0), ("c", 0), ("c", 1)]:
        turns.submit(clients[name], ticket(frame, name), newest_only=False)
    assert [names(turns.take(most)) for most in (2, 3, 8)] == [["a0", "b0"], ["c0", "a1", "c1"], ["a2"]]


def test_a_cameras_newest_frame_keeps_its_place_in_the_line():
    turns, a, b, old = Turns(), client(), client(), ticket(0)
    assert turns.submit(a, old, newest_only=True) is None
    turns.submit(b, ticket(0, "b"), newest_only=True)
    assert turns.submit(a, ticket(1), newest_only=True) is old
    assert names(turns.take(8)) == ["a1", "b0"]


def test_a_batch_has_one_input_size_and_the_other_goes_next():
    turns = Turns()
    for name, side in zip("abcd", (64, 96, 64, 96), strict=True):
        turns.submit(own := client(side), ticket(0, name), newest_only=False)
        turns.submit(own, ticket(1, name), newest_only=False)
    assert [names(turns.take(2)) for _ in range(3)] == [["a0", "c0"], ["b0", "d0"], ["a1", "c1"]]


def test_withdrawn_frames_are_not_detected_and_a_closed_line_gives_none():
    turns, a, first = Turns(), client(), ticket(0)
    turns.submit(a, first, newest_only=False)
    turns.submit(client(), ticket(0, "b"), newest_only=False)
    assert turns.withdraw(a) == [first] and names(turns.take(8)) == ["b0"]
    turns.close()
    assert turns.take(8) == []


@given(st.permutations(range(7)), st.sets(st.integers(0, 6)))
def test_frames_come_back_in_order_however_the_lanes_finish(finishing, skipped):
    ordering, tickets = Ordering(), [ticket(frame) for frame in range(7)]
    event = Event("a", 3, 0, None, "connected", {})
    for one in tickets:
        if one.moment.frame == 3:
            ordering.add_event(event)
        ordering.add(one, newest_only=False)
    for frame in finishing:
        ordering.drop(tickets[frame], State.SKIPPED) if frame in skipped else ordering.detected(
            tickets[frame], NOTHING
        )
    ordering.close()
    expected = [*tickets[:3], event, *tickets[3:]]
    assert list(ordering) == [item for item in expected if item is event or item.moment.frame not in skipped]
    assert {one.moment.frame for one in tickets if one.settled} == skipped


def test_only_a_cameras_newest_frames_wait_for_a_slow_step():
    for live, first in (True, 20 - MOST_DETECTED), (False, 0):
        ordering, skipped = Ordering(), 0
        for frame in range(20):
            skipped += ordering.add(one := ticket(frame), newest_only=live)
            ordering.detected(one, NOTHING)
        ordering.close()
        assert ([one.moment.frame for one in ordering], skipped) == (list(range(first, 20)), first)


def test_abandoning_settles_every_frame_and_keeps_the_events():
    ordering, tickets = Ordering(), [ticket(frame) for frame in range(4)]
    for one in tickets[:3]:
        ordering.add(one, newest_only=False)
        ordering.detected(one, NOTHING)
    ordering.add_event(event := Event("a", 2, 0, None, "disconnected", {}))
    items = iter(ordering)
    assert ordering.finish(next(items), "result")
    in_its_steps = next(items)
    ordering.abandon()
    ordering.add(tickets[3], newest_only=False)
    assert not ordering.finish(in_its_steps, "late")
    assert [one.state for one in tickets] == [State.DONE, *[State.ABANDONED] * 3]
    assert (list(items), ordering.latest, ordering.first_abandoned) == ([event], tickets[0], 1)


def test_a_full_key_loses_its_own_oldest_and_no_other_keys():
    queue = BoundedQueue()
    lost = [queue.put(item, item[0], 2) for item in ("a0", "b0", "a1", "a2", "b1")]
    queue.close()
    assert (lost, list(queue), queue.exhausted) == (
        [False, False, False, True, False],
        ["b0", "a1", "a2", "b1"],
        True,
    )


def test_taking_discarding_and_stopping_each_make_room():
    queue, stop = BoundedQueue(), threading.Event()
    for item in "a0", "a1", "b0":
        queue.put(item, item[0])
    assert queue.get() == "a0"
    queue.wait_for_room("a", 2, stop)
    queue.discard("a")
    queue.wait_for_room("a", 1, stop)
    stop.set()
    queue.wait_for_room("b", 1, stop)
    assert (queue.take_all(), queue.get(0)) == (["b0"], None)

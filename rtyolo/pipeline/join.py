"""Which boxes go on a frame."""

from time import perf_counter

from rtyolo.outputs.draw.annotate import Scene
from rtyolo.pipeline.ordering import Ordering
from rtyolo.pipeline.ticket import State, Ticket

_WAIT_FOR_BOXES_SECONDS = 0.4
"""A camera's frame then goes on with the latest boxes, so that a slow detector costs no frames."""


class Join:
    def __init__(self, ordering: Ordering) -> None:
        self._ordering = ordering
        self._carried: Ticket | None = None

    def scene(self, ticket: Ticket, live: bool) -> Scene | None:
        """Give it every frame, in order. None for a frame of a file that was stopped before its turn."""
        patience = ticket.arrived + _WAIT_FOR_BOXES_SECONDS - perf_counter() if live else None
        self._ordering.wait_until_settled(ticket, patience)
        if not live and ticket.moment.frame >= self._ordering.first_abandoned:
            return None
        moment, latest = ticket.moment, self._ordering.latest
        if ticket.state is State.DONE:
            self._carried = ticket
        elif latest and latest.moment.frame <= moment.frame:
            self._carried = latest
        carried = self._carried
        if carried and (carried.connection, carried.picture.size) == (ticket.connection, ticket.picture.size):
            return Scene(ticket.picture, carried.result, moment.time - carried.moment.time)
        return Scene(ticket.picture, None, 0)

    def latest(self) -> Scene | None:
        """The newest frame that has a result."""
        latest = self._ordering.latest
        return Scene(latest.picture, latest.result, 0) if latest else None

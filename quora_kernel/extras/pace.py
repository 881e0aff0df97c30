"""How much more work fits in the time left, judged by the work so far."""

import time
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

CAUTION = 1.1  # on estimates from what has been timed
PACE_KNOWN_AFTER = 60  # seconds; the first ones go to warming up


class Pace:
    """Its owner adds to `done`, in any unit. Instants are those of `time.monotonic`."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.done = 0

    def spent(self) -> float:
        return time.monotonic() - self.began

    def seconds_for(self, amount: float) -> float:
        """0 until some work is done."""
        return self.spent() * amount / self.done if self.done else 0

    def fits(self, amount: float, until: float) -> bool:
        return not self.done or time.monotonic() + CAUTION * self.seconds_for(amount) < until

    def is_hopeless(self, amount: float, until: float) -> bool:
        """For work under way, which is dropped only once it clearly can't end in time."""
        spare = until - time.monotonic()
        return spare < 0 or (self.spent() > PACE_KNOWN_AFTER and self.seconds_for(amount) > spare)


def while_time_allows[Piece](pieces: Iterable[Piece], until: float) -> Iterator[Piece]:
    """The first, and then each that the loop over them has time for, if all take about as long."""
    pace = Pace()
    for piece in pieces:
        if not pace.fits(1, until):
            return
        yield piece
        pace.done += 1


def runs_in_time(sizes: Sequence[int], first: int, most: int, until: float) -> Iterator[slice]:
    """Runs of neighbours, for as long as the loop over them has time for another.

    The sizes in the first run add up to about `first`, to show the pace; in the others, to at
    most about `most`.
    """
    before = [0, *accumulate(sizes)]
    pace = Pace()
    start = 0
    room = float(first)
    while start < len(sizes) and (not start or sizes[start] <= room):
        end = max(start + 1, bisect(before, before[start] + min(room, most)) - 1)
        yield slice(start, end)
        start = end
        pace.done = max(first, before[end])
        # Only half of the time is planned at once, as pieces of one size still vary in cost.
        room = (until - time.monotonic()) / 2 / max(pace.seconds_for(1), 1e-9)

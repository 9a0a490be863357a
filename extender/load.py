"""What the scheduler cannot know: the true offer, the load, and when in the day each node is busy."""

from collections.abc import Callable, Iterator

import numpy as np

from extender.advisor import Advisor, Victims
from extender.ledgers import overdrawn
from sublet.capacity.book import Book, gather, is_firm
from sublet.capacity.placement import overloaded, placement_scores
from sublet.capacity.standing import FIRST_CLOSED, STANDINGS
from sublet.capacity.survey import BATCH, MID
from sublet.model.arrays import Floats, Mask, Rows
from sublet.model.pods import Pod
from sublet.model.reasons import Reason
from sublet.model.tiers import RESOURCES, Tier


class LoadRefusal(Reason):
    OFFER_FALLING = "OfferAboutToFall"
    OFFER_TAKEN = "OfferTaken"
    WOULD_RUN_HOT = "NodeWouldRunHot"


class LoadAdvisor(Advisor):
    weight = 2.0  # measured load says more than a ledger of requests

    def __init__(self, book: Book, clock: Callable[[], float]) -> None:
        self._book, self._clock = book, clock

    def refusals(self, pod: Pod, rows: Rows, victims: Victims = ()) -> Iterator[tuple[Reason, Mask]]:
        columns = self._book.covering(rows, self._clock())
        standing = columns.standing.take(rows)
        for closed in np.bincount(standing)[FIRST_CLOSED:].nonzero()[0].tolist():
            yield STANDINGS[FIRST_CLOSED + closed], standing == FIRST_CLOSED + closed
        part = MID if pod.tier is Tier.MID else BATCH
        if pod.tier is not Tier.FREE:
            falling = gather(columns.falling[:, part], rows)
            yield LoadRefusal.OFFER_FALLING, falling[:, 0] | falling[:, 1]
            # The offer may be below the published figure, which is all that the scheduler sees.
            offer = dict(zip(RESOURCES[pod.tier], gather(columns.offer[:, part], rows).T, strict=True))
            yield LoadRefusal.OFFER_TAKEN, overdrawn(self._book.inputs.state, pod, rows, offer, victims)
        headroom = gather(columns.headroom[:, part], rows)
        for at, leaving in enumerate(victims):
            headroom[at] += sum(self._book.load_of(v) for v in leaving if part is BATCH or is_firm(v))
        load = self._book.expectation(pod).load
        hot = overloaded(headroom, load)
        if np.count_nonzero(hot) == len(rows):
            # A profile changes only while a pod runs, so one too large for every node would never shrink.
            trial = np.maximum(gather(columns.ceiling, rows) / 2, (pod.cpu_milli, pod.memory_bytes))
            hot = (headroom < np.minimum(load, trial)).any(axis=1)
        yield LoadRefusal.WOULD_RUN_HOT, hot

    def scores(self, pod: Pod, rows: Rows) -> Floats | None:
        if not self._book.inputs.reports:
            return None
        columns = self._book.covering(rows, self._clock())
        days = columns.firm_day if is_firm(pod) else columns.whole_day
        incoming = self._book.expectation(pod).day
        scores = placement_scores(gather(days, rows), incoming, gather(columns.capacity, rows))
        return scores.astype(np.float64, copy=False)

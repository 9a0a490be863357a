"""The baseline: Koordinator's peak prediction and offers at its defaults, re-implemented."""

import numpy as np

from sublet.capacity.forecast.arrays import sum_by_node
from sublet.capacity.replay.recording import Pods
from sublet.model.arrays import Floats, Rows
from sublet.model.durations import DAY, HOUR

PERCENTILES = (0.95, 0.98)
MARGIN = 1.1
COLD_SECONDS = DAY
BATCH_THRESHOLDS = np.array([0.60, 0.65])
USAGE_THRESHOLDS = np.array([0.65, 0.95])  # above these, load-aware scheduling refuses a node

_GROWTH = 1.05
_BUCKETS = 206
_FIRST_BUCKET = np.array([25.0, 5.0 * 2**20])
_HALF_LIFE_SECONDS = np.array([12.0 * HOUR, 24.0 * HOUR])


class Histograms:
    """Decaying histograms with exponential buckets, for each row and resource."""

    def __init__(self, rows: int, percentiles: tuple[float, float] = PERCENTILES) -> None:
        self._percentiles = np.array(percentiles)
        self._weights = np.zeros((rows, 2, _BUCKETS))
        self._slot: Rows = np.arange(rows)  # each row's place in `_weights`
        self._total = np.zeros((rows, 2))
        # The bucket that holds the percentile, and the weight under it. It is sought only when it moves.
        self._bucket = np.zeros((rows, 2), np.intp)
        self._under = np.zeros((rows, 2))
        self._epoch = -np.inf

    def rearrange(self, sources: Rows) -> None:
        """Make each row the one that `sources` names; -1 starts an empty one. The large table stays put."""
        new = sources < 0
        kept = self._slot[sources[~new]]
        if (lacking := len(sources) - len(self._weights)) > 0:
            self._weights = np.pad(self._weights, [(0, lacking + len(sources) // 8), (0, 0), (0, 0)])
        self._slot = np.empty_like(sources)
        self._slot[~new] = kept
        self._slot[new] = np.delete(np.arange(len(self._weights)), kept)[: new.sum()]
        self._weights[self._slot[new]] = 0
        self._total = np.vstack([self._total, (0, 0)])[sources]
        self._bucket = np.vstack([self._bucket, (0, 0)])[sources]
        self._under = np.vstack([self._under, (0, 0)])[sources]

    def add(self, now: float, usage: Floats) -> Floats:
        """Add a sample to every row, and return the upper edge of the bucket at the percentile."""
        if now - self._epoch > 30 * DAY:  # new samples weigh ever more, in place of old ones fading
            fading = 0.5 ** ((now - self._epoch) / _HALF_LIFE_SECONDS)
            self._weights *= fading[:, None]
            self._total *= fading
            self._under *= fading
            self._epoch = now
        weight = 2 ** ((now - self._epoch) / _HALF_LIFE_SECONDS)
        bucket = (np.log1p(usage * (_GROWTH - 1) / _FIRST_BUCKET) / np.log(_GROWTH)).astype(np.intp)
        cells, firsts = self._weights.reshape(-1), (2 * self._slot[:, None] + (0, 1)) * _BUCKETS
        cells[firsts + np.minimum(bucket, _BUCKETS - 1)] += weight
        self._total += weight
        self._under += weight * (bucket < self._bucket)

        wanted = self._total * self._percentiles
        moved = np.nonzero((self._under >= wanted) | (self._under + cells[firsts + self._bucket] < wanted))
        if len(moved[0]):
            cumulative = self._weights[self._slot[moved[0]], moved[1]].cumsum(axis=-1)
            below = cumulative < wanted[moved][:, None]
            self._bucket[moved] = below.sum(axis=-1)
            self._under[moved] = (cumulative * below).max(axis=-1)
        edges: Floats = _FIRST_BUCKET * np.expm1((self._bucket + 1) * np.log(_GROWTH)) / (_GROWTH - 1)
        return edges


class KoordinatorForecast:
    """Requests less `prodReclaimable`. History belongs to the pod, so a new one starts cold."""

    def __init__(self, nodes: int) -> None:
        self._nodes = nodes
        self._by_node, self._by_pod = Histograms(nodes), Histograms(0)
        self._ids: Rows = np.zeros(0, np.intp)
        self._born: Floats = np.zeros(0)

    def step(self, now: float, pods: Pods, usage: Floats, requests: Floats) -> Floats:
        """`usage` and `requests` are the nodes' sums."""
        if not np.array_equal(pods.id, self._ids):
            sources = np.where(np.isin(pods.id, self._ids), np.searchsorted(self._ids, pods.id), -1)
            self._by_pod.rearrange(sources)
            self._ids, self._born = pods.id, np.append(self._born, now)[sources]
        warm = (now - self._born >= COLD_SECONDS)[:, None]
        unused = np.maximum(pods.requests - MARGIN * self._by_pod.add(now, pods.usage), 0) * warm
        by_pod = requests - sum_by_node(pods.node, unused, self._nodes)
        forecast: Floats = np.maximum(by_pod, MARGIN * self._by_node.add(now, usage))
        return forecast


def mid_offer(capacity: Floats, requests: Floats, forecast: Floats, node_usage: Floats) -> Floats:
    """What is reclaimable, as far as it is unused; Mid's own load counts as use."""
    reclaimable = np.minimum(requests, capacity) - forecast
    return np.maximum(np.minimum(reclaimable, capacity - node_usage), 0)


def batch_offer(capacity: Floats, node_usage: Floats) -> Floats:
    offer: Floats = np.maximum(capacity * BATCH_THRESHOLDS - node_usage, 0)
    return offer

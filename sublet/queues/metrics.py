"""The queues' metrics. Decisions are counted by reason in `sublet_decisions_total`."""

import heapq
from collections.abc import Iterator

from prometheus_client import Counter, Gauge, Histogram

from sublet.model.state import PODS
from sublet.model.tiers import MEMORY
from sublet.queues.engine import Engine
from sublet.queues.tree import Queue
from sublet.queues.units import VCORE

_QUEUES_SHOWN = 50  # the busiest; the REST routes have them all
_RANKED_AT_ONCE = 500

RELEASES = Counter("sublet_queue_releases_total", "Gates removed")
WAIT = Histogram(
    "sublet_queue_wait_seconds",
    "From a pod's creation, which Kubernetes records in whole seconds, to its release",
    buckets=(2, 5, 15, 60, 300, 1800, 7200),
)
UNGATING = Histogram(
    "sublet_queue_ungating_seconds",
    "From the decision to release a pod until the API server has removed its gate",
    buckets=(0.005, 0.02, 0.05, 0.2, 1, 5),
)
CONFIG_VALID = Gauge(
    "sublet_queue_config_valid", "0 while queues.yaml is bad and the last good one is in force"
)
SET_ASIDE = Gauge("sublet_queue_set_aside_pods", "Pods that cannot fit as things are")
_PODS = Gauge("sublet_queue_pods", "By state: waiting or released", ["queue", "state"])
_CORES = Gauge("sublet_queue_cpu_cores", "By kind: used, guaranteed or max", ["queue", "kind"])
_BYTES = Gauge("sublet_queue_memory_bytes", "By kind: used, guaranteed or max", ["queue", "kind"])

_published: dict[tuple[Gauge, str, str], float] = {}


def publish(engine: Engine) -> Iterator[None]:
    CONFIG_VALID.set(not engine.sources.problem)
    SET_ASIDE.set(sum(map(len, engine.waiting.aside.values())))
    queues, busiest = list(engine.tree.queues.values()), list[Queue]()
    for start in range(0, len(queues), _RANKED_AT_ONCE):
        busiest = heapq.nlargest(
            _QUEUES_SHOWN, busiest + queues[start : start + _RANKED_AT_ONCE], key=_pods_in
        )
        yield None
    outdated = set(_published)
    for queue in busiest:
        yield None
        for gauge, kind, value in _series(queue):
            outdated.discard(key := (gauge, queue.path, kind))
            if _published.get(key) != value:
                _published[key] = value
                gauge.labels(queue.path, kind).set(value)
    for key in outdated:
        del _published[key]
        key[0].remove(*key[1:])


def _pods_in(queue: Queue) -> int:
    return queue.used.get(PODS, 0) + queue.waiting.get(PODS, 0)


def _series(queue: Queue) -> Iterator[tuple[Gauge, str, float]]:
    yield _PODS, "waiting", queue.waiting.get(PODS, 0)
    yield _PODS, "released", queue.used.get(PODS, 0)
    for gauge, name, unit in ((_CORES, VCORE, 1000), (_BYTES, MEMORY, 1)):
        yield gauge, "used", queue.used.get(name, 0) / unit
        for kind, amounts in (("guaranteed", queue.terms.guaranteed), ("max", queue.limit)):
            if name in amounts:
                yield gauge, kind, amounts[name] / unit

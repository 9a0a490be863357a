"""What serving request types in order does to each one's wait at a shared microservice."""

from collections.abc import Mapping, Sequence

# The starvation guard: a request of any rank is served with the first rank with this probability.
PROMOTION = 0.05


def wait_factor(order: Sequence[str], rates: Mapping[str, float], request_type: str, busy: float) -> float:
    """A request type's wait as a multiple of its wait in a first-come queue that is `busy` of the time.

    This is Cobham's formula for priority without preemption: the first rank still waits for whatever is being
    served, and the last pays for what the others gain. Types that the order leaves out share the last rank.
    """
    total = sum(rates.values())
    rank = order.index(request_type) if request_type in order else len(order)

    def free_of(ranks: int) -> float:
        """The share of time not taken by the first `ranks` ranks and the requests promoted to them."""
        share = sum(rates.get(name, 0) for name in order[:ranks]) / total if ranks <= len(order) else 1
        return 1 - busy * (share + PROMOTION * (1 - share)) if ranks else 1

    return (1 - busy) / (free_of(rank) * free_of(rank + 1))

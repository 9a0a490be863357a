"""The traces that one objective's models are fitted to: bounded in size, and kept for their variety."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sublet.model.durations import DAY
from sublet.planner.models.load import Readings, Series
from sublet.planner.traces.requests import Request, TypeKey

MOST_CALLS = 150_000
RETENTION_S = 7 * DAY
_BATCH = 150  # requests
_LOAD_STEP = 1.15

ByPlace = Mapping[str, tuple[float, float]]  # CPU and memory utilisation


@dataclass(frozen=True, slots=True)
class _Batch:
    requests: Sequence[Request]
    utilisation: ByPlace
    calls: int
    situation: tuple[int, int]  # load per replica and CPU utilisation, coarsely


class TraceStore:
    """When full, it forgets the oldest of the commonest situation, so a rare peak outlives a quiet week."""

    def __init__(self) -> None:
        self.rates: dict[TypeKey, Series] = {}
        self._batches: list[_Batch] = []

    def add_rates(self, rates: Mapping[TypeKey, Series], now: float) -> None:
        self.rates = {key: old for key, old in self.rates.items() if old.times[-1] > now - RETENTION_S}
        for key, new in rates.items():
            old = self.rates.get(key, new)
            kept = (old.times > now - RETENTION_S) & (old.times < new.times[0])
            self.rates[key] = Series(
                np.append(old.times[kept], new.times), np.append(old.values[kept], new.values)
            )

    def add_requests(self, requests: Sequence[Request], utilisation: ByPlace, now: float) -> None:
        """Takes new requests in time order. Those of a type without a rate say nothing about load."""
        rated = [request for request in requests if request.key in self.rates]
        self._batches = [batch for batch in self._batches if batch.requests[0].time > now - RETENTION_S]
        self._batches += [
            self._batch(rated[at : at + _BATCH], utilisation) for at in range(0, len(rated), _BATCH)
        ]
        while len(self._batches) > 1 and sum(batch.calls for batch in self._batches) > MOST_CALLS:
            alike = defaultdict(list)
            for index, batch in enumerate(self._batches):
                alike[batch.situation].append(index)
            del self._batches[max(alike.values(), key=len)[0]]

    def contents(self) -> tuple[list[Request], Readings]:
        samples = defaultdict(list)
        for batch in self._batches:
            for place, shares in batch.utilisation.items():
                samples[place].append((batch.requests[0].time, *shares))
        columns = {place: np.array(rows).T for place, rows in samples.items()}
        cpu, memory = (
            {place: Series(each[0], each[row]) for place, each in columns.items()} for row in (1, 2)
        )
        requests = [request for batch in self._batches for request in batch.requests]
        return requests, Readings(self.rates, cpu, memory)

    def _batch(self, requests: Sequence[Request], utilisation: ByPlace) -> _Batch:
        middle = np.array([requests[len(requests) // 2].time])
        rate = sum(float(series.at(middle)[0]) for series in self.rates.values())
        processes = {call.process for request in requests for call in request.calls}
        cpu = sum(cpu for cpu, _ in utilisation.values()) / max(len(utilisation), 1)
        situation = round(math.log(rate / len(processes) + 1e-9, _LOAD_STEP)), round(cpu * 5)
        return _Batch(requests, utilisation, sum(len(request.calls) for request in requests), situation)

"""The call graph of a request type, voted from its traces."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sublet.planner.arrays import Floats, Ints
from sublet.planner.traces.requests import Request

MAX_STAGES = 2000
_RAREST_STAGE = 0.01
_STEPS_COMPARED = 8  # a loop of a thousand calls must not cost a million comparisons


@dataclass(frozen=True, slots=True)
class Stage:
    """One place in a call graph. A microservice that is called twice has two."""

    microservice: str
    steps: tuple[tuple[int, ...], ...] = ()  # steps follow one another; the stages in a step run in parallel
    share: float = 1.0  # of requests that come here


@dataclass(frozen=True, slots=True)
class Graph:
    stages: tuple[Stage, ...]  # the entry first, and every caller before its callees

    def end_to_end(self, latencies: Floats) -> Floats:
        """Combines one row of latencies per stage: sums along steps, maxima across them."""
        return np.asarray(self.subtree_latencies(latencies)[0])

    def subtree_latencies(self, latencies: Floats) -> Floats:
        totals = latencies.copy()
        for index in reversed(range(len(self.stages))):
            for step in self.stages[index].steps:
                totals[index] += totals[step[0]] if len(step) == 1 else totals[list(step)].max(axis=0)
        return totals

    def slack(self, latencies: Floats) -> Floats:
        """How much slower each stage could be without delaying the request: 0 on the critical path."""
        totals, slack = self.subtree_latencies(latencies), np.zeros_like(latencies)
        for index, stage in enumerate(self.stages):
            for step in stage.steps:
                if len(step) == 1:
                    slack[step[0]] = slack[index]
                else:
                    branches = totals[list(step)]
                    slack[list(step)] = slack[index] + (branches.max(axis=0) - branches)
        return slack


def vote_graph(requests: Sequence[Request]) -> tuple[Graph, Ints]:
    """The graph of all these requests together and, by stage and request, the index of the call (or -1).

    No single trace need show the whole graph. Stages that under 1% of requests reach are left out.
    """
    keys, places = _name_stages(requests)
    counts = Counter(stage for stage, _, _ in places)
    common = counts.most_common(MAX_STAGES)  # stable, so a caller is never cut off before its callees
    kept = sorted(stage for stage, count in common if count >= _RAREST_STAGE * len(requests))
    rows = {stage: row for row, stage in enumerate(kept)}

    calls = np.full((len(kept), len(requests)), -1)
    starts, ends = np.full((2, *calls.shape), np.nan)
    for stage, column, index in places:
        if (row := rows.get(stage)) is not None:
            call = requests[column].calls[index]
            calls[row, column], starts[row, column], ends[row, column] = index, call.start_us, call.end_us

    callees = defaultdict(list)
    for stage in kept[1:]:
        callees[keys[stage][0]].append(rows[stage])
    stages = (
        Stage(keys[stage][1], _vote_steps(callees[stage], starts, ends), counts[stage] / len(requests))
        for stage in kept
    )
    return Graph(tuple(stages)), calls


_StageKey = tuple[int, str, int]  # the caller's stage, the microservice, and how often it was called before


def _name_stages(requests: Sequence[Request]) -> tuple[list[_StageKey], list[tuple[int, int, int]]]:
    """The stages there are, and (stage, request, call) for each awaited call.

    Operation names play no part, because they often hold ids.
    """
    stages: dict[_StageKey, int] = {(-1, requests[0].service, 0): 0}
    places = []
    for column, request in enumerate(requests):
        stage_of = {0: 0}
        repeats: dict[tuple[int, str], int] = {}
        places.append((0, column, 0))
        for index, call in enumerate(request.calls):
            if call.caller in stage_of:
                edge = stage_of[call.caller], call.process.service
                repeats[edge] = repeat = repeats.get(edge, -1) + 1
                stage_of[index] = stage = stages.setdefault((*edge, repeat), len(stages))
                places.append((stage, column, index))
    return list(stages), places


def _vote_steps(callees: list[int], starts: Floats, ends: Floats) -> tuple[tuple[int, ...], ...]:
    """A callee joins the first step that it overlaps in most traces, or that it is an alternative to."""
    steps: list[list[int]] = []
    extents = np.full((2, len(callees), starts.shape[1]), np.nan)
    for callee in sorted(callees, key=lambda callee: np.nanmedian(starts[callee])):
        first = max(len(steps) - _STEPS_COMPARED, 0)
        opened, closed = extents[:, first : len(steps)]
        apart = ((starts[callee] >= closed) | (ends[callee] <= opened)).sum(axis=1)
        together = ((starts[callee] < closed) & (ends[callee] > opened)).sum(axis=1)
        step = next(iter(first + np.flatnonzero(together >= apart)), len(steps))
        if step == len(steps):
            steps.append([])
        steps[step].append(callee)
        extents[0, step] = np.fmin(extents[0, step], starts[callee])
        extents[1, step] = np.fmax(extents[1, step], ends[callee])
    return tuple(tuple(step) for step in steps)

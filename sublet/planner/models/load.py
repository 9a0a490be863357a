"""How busy a microservice was when each call reached it: request rates, replicas and node utilisation."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from sublet.planner.arrays import Floats, Ints, split_by
from sublet.planner.traces.requests import TypeKey

_SHORTEST_STRETCH = 30  # arrivals
_EVIDENCE_OF_CHANGE = 9.0  # log-likelihood; steady Poisson arrivals seldom reach it
_PAUSE_NEIGHBOURS = 50


@dataclass(frozen=True, slots=True)
class Series:
    """A figure that holds from each of `times` until the next."""

    times: Floats
    values: Floats

    def at(self, times: Floats) -> Floats:
        return self.values[np.maximum(np.searchsorted(self.times, times, side="right") - 1, 0)]


@dataclass(frozen=True, slots=True)
class Readings:
    """What is known beside the traces. Rates and replicas that are not given are counted from them."""

    rates: Mapping[TypeKey, Series] = field(default_factory=dict)
    cpu: Mapping[str, Series] = field(default_factory=dict)  # utilisation from 0 to 1, by node
    memory: Mapping[str, Series] = field(default_factory=dict)
    replicas: Mapping[str, int] = field(default_factory=dict)  # by microservice, throughout the traces
    sampling: float | None = None  # overrides what the traces say


def counted_rate(times: Floats, weights: Floats, breaks: Floats) -> Series:
    """Requests per second, from sorted arrivals that each stand for `weights` requests.

    Fixed windows would mistake chance for changes of load and overstate the highest load sustained, so the
    rate is held over each stretch in which it does not change significantly. It is not counted across
    `breaks`, the times when recording resumed.
    """
    edges, rates = [-np.inf], [0.0]
    pauses = np.setdiff1d(times.searchsorted(np.append(breaks, resumptions(times))), [0, len(times)])
    for run, run_weights in zip(np.split(times, pauses), np.split(weights, pauses), strict=True):
        for first, last in _steady_stretches(run):
            edges.append(run[first])
            rates.append(run_weights[first:last].sum() / max(run[last] - run[first], 1e-3))
        edges.append(np.nextafter(run[-1], np.inf))
        rates.append(0.0)
    return Series(np.array(edges), np.array(rates))


def resumptions(times: Floats) -> Floats:
    """The arrivals that follow a pause: a gap that dwarfs the gaps on both sides."""
    gaps = np.diff(times)
    if len(gaps) < _SHORTEST_STRETCH:
        return np.zeros(0)
    around = np.lib.stride_tricks.sliding_window_view(
        np.pad(gaps, _PAUSE_NEIGHBOURS, mode="reflect"), 2 * _PAUSE_NEIGHBOURS + 1
    )
    suspects = np.flatnonzero(gaps > 20 * np.median(gaps))
    return times[1:][suspects[gaps[suspects] > 10 * np.quantile(around[suspects], 0.95, axis=1)]]


def _steady_stretches(times: Floats) -> list[tuple[int, int]]:
    """Binary segmentation of a Poisson process, as the first and last arrival of each stretch."""

    def cost(count: Ints | int, seconds: Floats) -> Floats:
        return np.asarray(count * np.log(np.maximum(seconds, 1e-3) / count))

    stretches, pending = [], [(0, len(times) - 1)]
    while pending:
        first, last = pending.pop()
        cuts = np.arange(first + _SHORTEST_STRETCH, last - _SHORTEST_STRETCH + 1)
        split = cost(cuts - first, times[cuts] - times[first]) + cost(last - cuts, times[last] - times[cuts])
        if len(cuts) and cost(last - first, times[last] - times[first]) - split.min() > _EVIDENCE_OF_CHANGE:
            cut = int(cuts[split.argmin()])
            pending += [(cut, last), (first, cut)]
        else:
            stretches.append((first, last))
    return stretches


def counted_replicas(instances: Ints) -> Ints:
    """For each call in time order, how many instances were taking calls about then."""
    by_instance = np.argsort(instances, kind="stable")
    same = np.diff(instances[by_instance]) == 0
    turns = np.diff(by_instance)[same]
    reach = 2 * int(np.quantile(turns, 0.9)) + 2 if len(turns) else len(instances)
    # An instance is alive within `reach` calls of each of its own; overlapping spells are merged.
    continued = same & (np.diff(by_instance) <= 2 * reach)
    born = np.maximum(by_instance[np.append(True, ~continued)] - reach, 0)
    gone = np.minimum(by_instance[np.append(~continued, True)] + reach + 1, len(instances))
    size = len(instances) + 1
    return np.cumsum(np.bincount(born, minlength=size) - np.bincount(gone, minlength=size))[:-1]


def utilisation_by_call(by_node: Mapping[str, Series], nodes: list[str], rows: Ints, times: Floats) -> Floats:
    """For each call, the reading of node `nodes[row]`, or the mean of all nodes if it has none; else NaN."""
    readings = np.full(len(times), np.nan)
    if not by_node:
        return readings
    for node, here in zip(nodes, split_by(rows, np.argsort(rows, kind="stable")), strict=True):
        if node in by_node:
            readings[here] = by_node[node].at(times[here])
    unknown = np.isnan(readings)
    readings[unknown] = _mean(list(by_node.values())).at(times[unknown])
    return readings


def _mean(series: list[Series]) -> Series:
    times = np.unique(np.concatenate([each.times for each in series]))
    return Series(times, sum((each.at(times) for each in series), np.zeros(len(times))) / len(series))

"""A microservice's tail latency as a function of its load per replica, and how that is fitted."""

from dataclasses import dataclass

import numpy as np

from sublet.planner.arrays import Floats, Ints, split_by
from sublet.planner.models.least_squares import nonnegative_least_squares

_FEWEST_CALLS = 50  # in a window
_TAIL_CALLS = (5, 12)  # above the percentile in a window: with few calls to share out, and with many
_WINDOWS = (16, 150)  # as many as are wanted, and the most
_LOAD_CELL, _UTILISATION_CELL = 0.06, 0.1  # calls this close in relative load and in utilisation are alike
_FOLDS = 4
_KNOTS = np.array([0.25, 0.45, 0.6, 0.75, 0.99])  # as quantiles of the loads seen; queues bend late
_NARROWEST_LOAD_RATIO = 1.2
_NARROWEST_UTILISATION = 0.1
SHORTEST_LATENCY_MS = 1e-3


@dataclass(frozen=True, slots=True)
class Windows:
    """Groups of calls made under like conditions; each is one point to fit."""

    loads: Floats  # calls per second and replica
    utilisation: Floats  # CPU and memory utilisation in two columns, NaN where unknown
    latencies: Floats  # the percentile, in ms

    def __getitem__(self, rows: Ints) -> "Windows":
        return Windows(self.loads[rows], self.utilisation[rows], self.latencies[rows])


@dataclass(frozen=True, slots=True)
class Curve:
    """Convex and piecewise linear in load, with slopes that rise with the node's CPU and memory use.

    It is flat below the lowest load seen, because no gain was ever measured there.
    """

    base_ms: float
    knots: Floats  # loads at which the slope rises; the first is 0
    slopes: Floats  # the rise at each knot: one row for load alone, one per unit of CPU, one of memory
    lowest_load: float
    highest_load: float
    lowest_utilisation: Floats  # the utilisation that the first row of slopes stands for

    def latency(self, loads: Floats, utilisation: Floats) -> Floats:
        features = _features(
            np.maximum(loads, self.lowest_load), utilisation - self.lowest_utilisation, self.knots
        )
        return np.asarray(features @ np.append(self.base_ms, self.slopes))

    def lines(self, utilisation: Floats) -> tuple[Floats, Floats]:
        """Slopes and intercepts of the lines whose maximum this curve is, the flat one first."""
        rises = np.append(1, np.fmax(utilisation - self.lowest_utilisation, 0)) @ self.slopes
        flat = self.base_ms + rises @ np.maximum(self.lowest_load - self.knots, 0)
        return np.append(0, np.cumsum(rises)), np.append(flat, self.base_ms - np.cumsum(rises * self.knots))

    def sensitivity(self, load: float) -> Floats:
        """Milliseconds added at this load per unit of a node's CPU and memory utilisation."""
        return self.slopes[1:] @ np.maximum(load - self.knots, 0)


@dataclass(frozen=True, slots=True)
class Fit:
    curve: Curve
    windows: Windows
    error: float | None  # median, relative, on windows left out of the fit; None with too few to leave out
    load_varied: bool
    missing: tuple[str, ...]  # what the data could not show


def group_calls(
    loads: Floats, utilisation: Floats, latencies: Floats, percentile: float
) -> tuple[Windows, Ints]:
    """Windows of calls that are in time order, and the window of each call (-1 if too few were like it)."""
    fewest = min(_FEWEST_CALLS, len(loads))
    position = np.column_stack([np.log(loads) / _LOAD_CELL, np.nan_to_num(utilisation) / _UTILISATION_CELL])
    position -= position.min(axis=0)
    for width in 2.0 ** np.arange(12):  # coarser cells until most calls have company
        cells = (position // width) @ [1e6, 1e3, 1]  # one number for each cell
        _, cells, sizes = np.unique(cells, return_inverse=True, return_counts=True)
        if sizes[sizes >= fewest].sum() >= 0.7 * len(loads):
            break
    smallest, ample = (count * 100 / (100 - percentile) for count in _TAIL_CALLS)
    size = max(smallest, min(ample, len(loads) / _WINDOWS[0]), len(loads) / _WINDOWS[1])
    groups = [
        group
        for cell in split_by(cells, np.argsort(cells, kind="stable"))
        if len(cell) >= fewest
        for group in np.array_split(cell, max(int(len(cell) / size), 1))
    ]
    members, lengths = np.concatenate(groups), np.array([len(group) for group in groups])
    window_of = np.full(len(loads), -1)
    window_of[members] = labels = np.repeat(np.arange(len(groups)), lengths)
    starts = np.cumsum(lengths) - lengths
    ranked = latencies[members][np.lexsort((latencies[members], labels))]
    ranks = np.minimum((lengths + 1) * percentile / 100 - 1, lengths - 1).clip(0)
    tails = np.interp(starts + ranks, np.arange(len(ranked)), ranked)
    windows = Windows(
        np.add.reduceat(loads[members], starts) / lengths,
        np.add.reduceat(utilisation[members], starts) / lengths[:, None],
        np.maximum(tails, SHORTEST_LATENCY_MS),
    )
    return windows, window_of


def fit_curve(windows: Windows) -> Fit:
    load_varied = windows.loads.max() >= _NARROWEST_LOAD_RATIO * windows.loads.min()
    missing = [] if load_varied else ["traces at a second load per replica"]
    usable = np.array([_varies_apart_from_load(column, windows.loads) for column in windows.utilisation.T])
    for name, column, used in zip(("CPU", "memory"), windows.utilisation.T, usable, strict=True):
        if not used and not np.isnan(column).all():
            missing.append(f"node {name} use that varies apart from load")
    fitted = Windows(windows.loads, np.where(usable, windows.utilisation, 0), windows.latencies)
    return Fit(_fit(fitted), windows, _unseen_error(fitted), bool(load_varied), tuple(missing))


def _varies_apart_from_load(utilisation: Floats, loads: Floats) -> bool:
    """Utilisation that only follows the load would take the blame for what the load does."""
    if len(loads) < 2 * _FOLDS or np.isnan(utilisation).any():
        return False
    trend = np.column_stack([np.ones_like(loads), loads])
    return bool(
        np.ptp(utilisation - trend @ np.linalg.lstsq(trend, utilisation)[0]) >= _NARROWEST_UTILISATION
    )


def _features(loads: Floats, utilisation: Floats, knots: Floats) -> Floats:
    hinges = np.maximum(loads[:, None] - knots, 0)
    cpu, memory = np.fmax(np.atleast_2d(utilisation), 0).T[:, :, None]
    return np.hstack([np.ones((len(loads), 1)), hinges, hinges * cpu, hinges * memory])


def _fit(windows: Windows) -> Curve:
    lowest, highest = float(windows.loads.min()), float(windows.loads.max())
    # Knots sit on loads that were seen, so a gap is bridged by its chord: the cautious convex guess.
    inner = np.unique(windows.loads[windows.loads <= max(0.9 * highest, lowest)])
    knots = np.append(0, inner[(_KNOTS * len(inner)).astype(np.intp)])
    lowest_utilisation = windows.utilisation.min(axis=0)
    features = _features(windows.loads, windows.utilisation - lowest_utilisation, knots)
    if highest < _NARROWEST_LOAD_RATIO * lowest:
        features[:, 1 : 1 + len(knots)] = 0
    # Errors count in proportion, and far ones less than squared: an incident is not what the load does.
    weights = 1 / windows.latencies
    for _ in range(3):
        solution = nonnegative_least_squares(features * weights[:, None], windows.latencies * weights)
        predicted = np.maximum(features @ solution, SHORTEST_LATENCY_MS)
        weights = 1 / predicted / np.maximum(abs(windows.latencies / predicted - 1) / 0.4, 1) ** 0.75
    return Curve(float(solution[0]), knots, solution[1:].reshape(3, -1), lowest, highest, lowest_utilisation)


def _unseen_error(windows: Windows) -> float | None:
    if len(windows.loads) < _FOLDS:
        return None
    by_load = np.argsort(windows.loads, kind="stable")
    errors = []
    for fold in range(_FOLDS):
        unseen = windows[by_load[fold::_FOLDS]]
        curve = _fit(windows[np.delete(by_load, slice(fold, None, _FOLDS))])
        errors.append(abs(curve.latency(unseen.loads, unseen.utilisation) / unseen.latencies - 1))
    return float(np.median(np.concatenate(errors)))

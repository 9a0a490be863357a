"""The fewest whole replicas that keep every request type within its aim.

Rounding each fraction up wastes half a replica per microservice, and planning request types apart wastes
more. So a rounded plan is only the start: replicas are taken away and moved until no aim has room left, and
then the most promising smaller plans nearby are tried one by one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sublet.planner.arrays import Floats, Ints
from sublet.planner.plans.prediction import Prediction, Predictor

_SOFTNESS = 0.01  # a request type this much nearer its aim than another counts e times as much
_EFFORT = 100_000  # stages replayed; counting work rather than time keeps plans reproducible
_REACH = np.arange(-2, 3)  # how far each microservice may move in the last search
_BEAM = 3000
_TRIED = 30


@dataclass(frozen=True, slots=True)
class _Trial:
    replicas: Ints
    predictions: list[Prediction]
    usage: Floats  # by request type, the share of its aim that it takes

    @property
    def fits(self) -> bool:
        return bool(self.usage.max() <= 1)

    @property
    def pressure(self) -> float:
        """A smooth maximum: the true one would not notice help for one of two tight request types."""
        return float(np.logaddexp.reduce(self.usage / _SOFTNESS))

    @property
    def prices(self) -> Floats:
        return np.exp(self.usage / _SOFTNESS - self.pressure)


class Search:
    """One search. `most` must meet the aims."""

    def __init__(self, predictors: Sequence[Predictor], aims: Floats, fewest: Ints, most: Ints) -> None:
        self._predictors, self._aims, self._fewest, self._most = predictors, aims, fewest, most
        self._trials_left = _EFFORT // sum(len(each.owners) for each in predictors)

    def run(self, start: Ints) -> Ints:
        """Never more replicas than `start`, if that meets the aims."""
        best = self._descend(self._grow(self._try(start)))
        while smaller := self._smaller_neighbour(best):
            best = self._descend(smaller)
        return best.replicas

    def top_up(self, replicas: Ints) -> Ints:
        """These replicas, and more if they miss an aim."""
        return self._grow(self._try(replicas)).replicas

    def _try(self, replicas: Ints) -> _Trial:
        self._trials_left -= 1
        predictions = [predictor.predict(replicas) for predictor in self._predictors]
        return _Trial(replicas, predictions, np.array([each.latency for each in predictions]) / self._aims)

    def _changes(self, trial: _Trial, change: Ints | int) -> Floats:
        """By request type and microservice, the change in usage if it alone changed; infinite if barred."""
        wanted = trial.replicas + change
        allowed = np.clip(wanted, self._fewest, self._most)
        pairs = zip(self._predictors, trial.predictions, strict=True)
        changes = np.array([predictor.changes(prediction, allowed) for predictor, prediction in pairs])
        return np.where(wanted == allowed, changes / self._aims[:, None], np.inf)

    def _effects(self, trial: _Trial, change: Ints | int) -> Floats:
        """By microservice, the pressure that its change would lead to."""
        usage = trial.usage[:, None] + self._changes(trial, change)
        return np.asarray(np.logaddexp.reduce(usage / _SOFTNESS))

    def _grow(self, trial: _Trial) -> _Trial:
        """Adds replicas where each helps most, in ever larger strides."""
        share = 0.02
        while not trial.fits and (room := self._most - trial.replicas).any():
            strides = np.minimum(np.ceil(trial.replicas * share).astype(np.intp), room)
            relief = np.where(
                room > 0, (self._effects(trial, strides) - trial.pressure) / strides.clip(1), np.inf
            )
            takers = _best(relief, 1 + int(len(room) * share * 4))
            trial = self._try(trial.replicas + strides * np.isin(np.arange(len(room)), takers))
            share = min(share * 1.3, 1)
        return trial

    def _descend(self, best: _Trial) -> _Trial:
        """Takes replicas away in batches that halve whenever the rest cannot be arranged to fit."""
        batch = max(len(best.replicas) // 4, 1)
        while batch and self._trials_left > 0 and (best.replicas > self._fewest).any():
            replicas = best.replicas.copy()
            replicas[_best(self._effects(best, -1), batch)] -= 1
            trial = self._rearrange(self._try(replicas), batch)
            best, batch = (trial, batch) if trial.fits else (best, batch // 2)
        return best

    def _rearrange(self, trial: _Trial, batch: int) -> _Trial:
        """Moves replicas to where they relieve the most pressure, until the plan fits or nothing helps."""
        while batch and self._trials_left > 0 and not trial.fits:
            takers, losses = _best(self._effects(trial, +1), batch), self._effects(trial, -1)
            losses[takers] = np.inf
            givers = _best(losses, len(takers))
            replicas = trial.replicas.copy()
            replicas[takers[: len(givers)]] += 1
            replicas[givers] -= 1
            moved = self._try(replicas)
            trial, batch = (moved, batch) if moved.pressure < trial.pressure - 1e-3 else (trial, batch // 2)
        return trial

    def _smaller_neighbour(self, best: _Trial) -> _Trial | None:
        """A beam search on sums of single changes; its best plans with one replica fewer are replayed."""
        if self._trials_left < 2 * _TRIED:
            return None
        changes = np.array([self._changes(best, change) for change in _REACH.tolist()])
        prices = best.prices + 0.2 / len(self._aims)  # a request type with room now may have none then
        net_change, usage = np.zeros(1, np.intp), best.usage[None, :]
        choices = []  # by microservice: the earlier plan that each plan in the beam extends, and by what move
        for options in changes.transpose(2, 0, 1):
            allowed = np.isfinite(options[:, 0])
            usage = (usage[:, None] + options[allowed]).reshape(-1, len(self._aims))
            net_change = (net_change[:, None] + _REACH[allowed]).ravel()
            kept = _best_of_each(net_change, usage @ prices)
            net_change, usage = net_change[kept], usage[kept]
            choices.append((kept // allowed.sum(), _REACH[allowed][kept % allowed.sum()]))
        rows = _best(np.where(net_change == -1, usage.max(axis=1), np.inf), _TRIED)
        moves = np.zeros((len(rows), len(choices)), np.intp)
        for microservice, (earlier, move) in reversed(list(enumerate(choices))):
            moves[:, microservice], rows = move[rows], earlier[rows]
        return next((trial for move in moves if (trial := self._try(best.replicas + move)).fits), None)


def _best(costs: Floats, count: int) -> Ints:
    """The indices of the lowest finite costs."""
    best = np.argsort(costs, kind="stable")[:count]
    return best[np.isfinite(costs[best])]


def _best_of_each(groups: Ints, costs: Floats) -> Ints:
    """A beam's worth of indices, shared evenly between the groups."""
    order = np.lexsort((costs, groups))
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[np.argsort(ranks, kind="stable")[:_BEAM]]

"""Latency targets in closed form, by merging a call graph into one stage (Erms, Luo et al., ASPLOS 2023).

A stage that takes `work / n + base` meets a target T with `work / (T - base)` replicas. Stages in sequence
merge into one whose root of work is the sum of theirs, and share their slack in proportion to those roots.
Stages in parallel add their work, and each gets the whole of their step's budget.
"""

import math
from dataclasses import dataclass

import numpy as np

from sublet.planner.arrays import Floats, Ints
from sublet.planner.models.graph import Graph

_FREE_ROUNDS = 6


@dataclass(frozen=True, slots=True)
class Route:
    """One request type. With n replicas, a stage takes the largest of `work / n + base` in its row."""

    graph: Graph
    owners: Ints  # each stage's microservice
    work: Floats  # by stage and line; lines get steeper along a row, and the first is flat
    base: Floats

    def latencies(self, replicas: Floats | Ints) -> Floats:
        return np.asarray((self.work / replicas[self.owners, None] + self.base).max(axis=1))


def latency_targets(graph: Graph, work: Floats, base: Floats, budget: float) -> Floats:
    """The shares of the budget that need the fewest replicas, if those come in fractions."""
    roots, bases = np.sqrt(work).tolist(), base.tolist()
    merged_steps: list[list[tuple[float, float]]] = [[] for _ in graph.stages]
    for index in reversed(range(len(graph.stages))):
        for step in graph.stages[index].steps:
            step_root = math.hypot(*[roots[each] for each in step])
            step_base = max([bases[each] for each in step])
            merged_steps[index].append((step_root, step_base))
            roots[index] += step_root
            bases[index] += step_base

    budgets, slack_per_root = [budget] * len(roots), [0.0] * len(roots)
    for index, stage in enumerate(graph.stages):
        if roots[index]:
            slack_per_root[index] = (budgets[index] - bases[index]) / roots[index]
        for step, (step_root, step_base) in zip(stage.steps, merged_steps[index], strict=True):
            for callee in step:
                budgets[callee] = step_base + step_root * slack_per_root[index]
    return np.asarray(base + np.sqrt(work) * slack_per_root)


def replicas_needed(route: Route, budget: float, most: Ints) -> Floats:
    """By stage, in fractions.

    Every stage starts on its steepest line and moves towards the line that its target falls on. After a few
    rounds it may only move to flatter ones, which ends the search.
    """
    stages = np.arange(len(route.owners))
    floors = route.latencies(most)
    base = np.column_stack([floors, route.base[:, 1:]])
    lines = np.full(len(stages), base.shape[1] - 1)
    rounds = 0
    while True:
        targets = latency_targets(route.graph, route.work[stages, lines], base[stages, lines], budget)
        needs = route.work / np.maximum(np.maximum(targets, floors)[:, None] - base, 1e-12)
        wanted = np.where(targets < floors, 0, needs.argmax(axis=1))
        moves = np.clip(wanted - lines, -1, int(rounds < _FREE_ROUNDS))
        if not moves.any():
            return np.asarray(needs.max(axis=1))
        lines += moves
        rounds += 1


def rounded_up(replicas: Floats) -> Ints:
    return np.ceil(replicas * (1 - 1e-12)).astype(np.intp)

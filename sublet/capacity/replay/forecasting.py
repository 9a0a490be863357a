"""Drives the agents' and the service's forecasting code, one recorded step at a time."""

import numpy as np

from sublet.capacity.forecast.calibrated import calibrated_peak
from sublet.capacity.forecast.features import Feature, Outlooks
from sublet.capacity.forecast.history import PodRows
from sublet.capacity.forecast.learner import Learner
from sublet.capacity.forecast.simple import node_resource_peak, pod_profile_peak
from sublet.capacity.forecast.slow_fall import SlowFall
from sublet.capacity.forecast.sums import ProfileSums, sum_profiles
from sublet.capacity.profiles import Profiles
from sublet.capacity.replay.recording import Pods
from sublet.model.arrays import Floats, Rows
from sublet.model.policy.colocation import ColocationPolicy, Method


class Agents:
    """The history that every node's agent keeps, side by side."""

    def __init__(self, nodes: int, horizon_s: float) -> None:
        self._pod_rows, self._fall, self._horizon_s = PodRows(nodes), SlowFall(nodes), horizon_s
        self._ids: Rows = np.zeros(0, np.intp)
        self._rows: Rows = np.zeros(0, np.intp)

    def step(self, now: float, pods: Pods) -> Outlooks:
        if not np.array_equal(pods.id, self._ids):
            self._follow(pods)
        series = self._pod_rows.series
        series.record(now, self._rows, pods.usage)
        features = self._fall.apply(
            now, series.features(self._rows, pods.usage, pods.requests, self._horizon_s)
        )
        return Outlooks(features, np.ones(len(features), bool))

    def _follow(self, pods: Pods) -> None:
        stayed, old = np.isin(self._ids, pods.id), np.isin(pods.id, self._ids)
        for row in self._rows[~stayed].tolist():
            self._pod_rows.leave(row)
        rows = np.empty_like(pods.id)
        rows[old] = self._rows[stayed]
        for at in np.flatnonzero(~old):
            rows[at] = self._pod_rows.arrive(int(pods.node[at]), str(pods.workload[at]))
        self._ids, self._rows = pods.id, rows


class Forecasts:
    """After `step`, `usage`, `sums` and `peaks` describe each node at that moment."""

    usage: Floats
    sums: ProfileSums
    peaks: dict[Method, Floats]

    def __init__(self, nodes: int, workloads: int, step_s: float, policy: ColocationPolicy) -> None:
        self.profiles = Profiles(workloads)
        self._agents = Agents(nodes, policy.horizon_seconds)
        self._learner = Learner(policy.risk, policy.horizon_seconds)
        self._all_nodes = np.arange(nodes)
        self._step_s, self._policy = step_s, policy

    def step(self, now: float, pods: Pods) -> None:
        outlooks = self._agents.step(now, pods)
        profiles = self.profiles
        profiles.observe(now, pods.workload, pods.usage, self._step_s)
        columns = profiles.mean, profiles.deviation, profiles.peak, profiles.observed_s
        mean, deviation, peak, observed_s = (column.take(pods.workload, axis=0) for column in columns)
        period_s, nodes = self._policy.profile_period_seconds, len(self._all_nodes)
        self.sums = sum_profiles(
            pods.node, pods.requests, mean, deviation, peak, observed_s, period_s, nodes=nodes
        )
        self.usage = outlooks[Feature.USAGE]
        self.peaks = {
            Method.CALIBRATED: calibrated_peak(outlooks, self.sums, self._learner.calibration),
            Method.POD_PROFILE: pod_profile_peak(self.sums, self._policy.confidence),
            Method.NODE_RESOURCE: node_resource_peak(self.usage, self.sums),
        }
        self._learner.observe(now, self._all_nodes, outlooks, self.sums, self.peaks[Method.CALIBRATED])

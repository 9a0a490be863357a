"""A stand-in for a node's agent: made-up readings go through the real history and the real eviction rule."""

import math
import random
from collections.abc import Sequence
from datetime import UTC, datetime

from sublet.capacity.recorder import Recorder
from sublet.model.durations import DAY, HOUR
from sublet.model.pods import Pod
from sublet.model.policy.colocation import ColocationPolicy
from sublet.model.policy.thresholds import Thresholds
from sublet.model.pressure import Load, Pressure, TierPod, assess, plan_evictions
from sublet.model.report import (
    EvictionReport,
    NodeUsage,
    Phase,
    PodReport,
    PodSample,
    ReportStatus,
    Sample,
    Usage,
    pack_pods,
)
from sublet.model.tiers import QoS, Tier
from sublet.operations.sample.layout import APPS, CACHE, CORES, GIB

_SYSTEM = Usage(600, 3 * 2**30)
_NOISE = 0.12  # of the distance from a workload's usage to its request, or to nothing if that is nearer
_LEAK = 3.2  # times the cache's usual memory


class SampleAgent:
    def __init__(self, seed: str) -> None:
        self.leaking = False
        self.evicted: list[Pod] = []  # by the last report
        self._random, self._recorder, self._pressure = random.Random(seed), Recorder(), Pressure()
        self._evictions: tuple[EvictionReport, ...] = ()
        self._cooling_until = 0.0

    def report(
        self,
        pods: Sequence[Pod],
        policy: ColocationPolicy,
        thresholds: Thresholds,
        now: float,
        seconds: float,
    ) -> ReportStatus:
        samples = self._measure(pods, now)
        used = {tier: sum((s.usage for s in samples if s.pod.tier is tier), Usage()) for tier in Tier}
        usage = NodeUsage(_SYSTEM, used[Tier.PROD], mid_ls=used[Tier.MID], batch=used[Tier.BATCH])
        self._recorder.observe(Sample(now, seconds, usage, samples), policy)
        self._evict(samples, usage.total, thresholds, now)
        is_cooling = now < self._cooling_until
        return ReportStatus(
            sampled_at=datetime.fromtimestamp(now, UTC),
            phase=Phase.ENFORCING,
            usage=usage,
            hot=self._pressure.reasons,
            cooling_until=datetime.fromtimestamp(self._cooling_until, UTC) if is_cooling else None,
            packed_pods=pack_pods(
                PodReport(s.pod.uid, s.pod.namespace, s.pod.name, s.pod.qos, s.usage, s.pod.tier)
                for s in samples
            ),
            evictions=self._evictions,
            history=self._recorder.summary(),
        )

    def _measure(self, pods: Sequence[Pod], now: float) -> list[PodSample]:
        samples, idle = [], 1000 * CORES - _SYSTEM.cpu_milli
        for pod in sorted(pods, key=lambda pod: pod.qos is QoS.BE):  # BE pods get what is left
            app = APPS[pod.labels["app"]]
            daylight = (1 + math.cos(2 * math.pi * (now - app.peak_hour * HOUR) / DAY)) / 2
            share = app.low + (app.high - app.low) * daylight**2
            share += self._random.uniform(-2, 2) * _NOISE * min(share, 1 - share)
            memory = app.memory * (0.9 + 0.1 * daylight) * (_LEAK if self.leaking and app is CACHE else 1)
            idle -= (cpu := min(round(share * pod.cpu_milli), idle))
            samples.append(PodSample(pod, Usage(cpu, round(memory * pod.memory_bytes))))
        return samples

    def _evict(self, samples: Sequence[PodSample], total: Usage, thresholds: Thresholds, now: float) -> None:
        pods = {each.pod.uid: each.pod for each in samples}
        tier_pods = [
            TierPod(s.pod.uid, s.pod.tier, s.pod.qos is QoS.BE, s.usage.cpu_milli, s.usage.memory_bytes)
            for s in samples
            if not s.pod.is_production
        ]
        load = Load(1000 * CORES, GIB * 2**30, total.cpu_milli, total.memory_bytes, tier_pods)
        self._pressure = assess(load, thresholds, self._pressure, now)
        self.evicted = []
        for each in plan_evictions(load, self._pressure, thresholds):
            pod, at = pods[each.victim.uid], datetime.fromtimestamp(now, UTC)
            reason, message = each.shortage.reason, f"evicted: {each.message}"
            report = EvictionReport(pod.uid, pod.namespace, pod.name, at, reason, message)
            self._evictions = (*self._evictions[-2:], report)
            self._cooling_until = now + thresholds.evict_cool_down_seconds
            self.evicted.append(pod)

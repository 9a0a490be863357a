"""Quota burst: a throttled LS pod's quota grows past its limit for as long as the node has room."""

from collections.abc import Mapping

from agent.annotations import burst_mode
from sublet.model.policy.burst import BurstMode, BurstPolicy
from sublet.model.report import Sample
from sublet.model.tiers import QoS

_GROWTH, _DECAY = 1.2, 0.8
_CAUTION = 0.9  # of the threshold; from there nothing grows


def next_burst_factors(
    previous: Mapping[str, float], sample: Sample, cpu_milli: int, policy: BurstPolicy
) -> dict[str, float]:
    """By pod UID, the quota as a multiple of the limit, where that is above one."""
    be_milli = sum(each.usage.cpu_milli for each in sample.pods if each.pod.qos is QoS.BE)
    load = 100 * (sample.usage.total.cpu_milli - be_milli) / cpu_milli / policy.share_pool_threshold_percent
    factors = {}
    for each in sample.pods:
        if each.pod.qos is QoS.LS and burst_mode(each.pod, policy) in (BurstMode.QUOTA, BurstMode.BOTH):
            factor = previous.get(each.pod.uid, 1.0)
            if load >= 1:
                factor *= _DECAY
            elif each.throttled_share and load < _CAUTION:
                factor *= _GROWTH
            if factor > 1:
                factors[each.pod.uid] = min(factor, policy.cfs_quota_burst_percent / 100)
    return factors

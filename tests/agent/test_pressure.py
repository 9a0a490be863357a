"""The eviction rule."""

from hypothesis import given
from hypothesis import strategies as st

from sublet.model.policy.thresholds import Thresholds
from sublet.model.pressure import (
    Load,
    Pool,
    Pressure,
    PressureReason,
    TierPod,
    assess,
    ceiling,
    plan_evictions,
)
from sublet.model.tiers import Tier

DEFAULT = Thresholds()


def tier_pod(uid, tier=Tier.BATCH, cpu=0, memory=1, *, ls=False, **fields):
    return TierPod(uid, tier, not ls, cpu, memory, **fields)


def node(*tier_pods, cpu=0, memory=0, **fields):
    """Of 100 millicores and 100 bytes, so that amounts are percentages."""
    return Load(100, 100, cpu, memory, tier_pods, **fields)


def victims(load, policy=DEFAULT, seconds=600):
    pressure = assess(load, policy, assess(load, policy, Pressure(), 0), seconds)
    return [eviction.victim.uid for eviction in plan_evictions(load, pressure, policy)]


def test_free_goes_before_batch_before_mid_then_by_priority_and_usage():
    tier_pods = [
        tier_pod("mid", Tier.MID, memory=5, ls=True),
        tier_pod("important", memory=3, priority=1),
        tier_pod("small", priority=0),
        tier_pod("large", memory=2, priority=0),
        tier_pod("free", Tier.FREE),
    ]
    assert victims(node(*tier_pods, memory=89)) == ["free", "large", "small", "important", "mid"]
    assert victims(node(*tier_pods, memory=81)) == ["free", "large"]
    assert victims(node(*tier_pods, memory=81), Thresholds(evict_mid_ls_first=True)) == ["mid"]


def test_a_spike_evicts_nobody_unless_it_is_critical():
    assert victims(node(tier_pod("etl"), memory=85), seconds=1) == []
    assert victims(node(tier_pod("etl"), memory=90), seconds=0) == ["etl"]
    assert victims(node(tier_pod("etl"), memory=79)) == []


def test_a_dip_restarts_the_window_and_a_hot_node_cools_only_at_the_lower_watermark():
    pressure, hot = Pressure(), []
    for now, memory in enumerate([81, 81, 79, 81, 81, 81, 79, 78]):
        pressure = assess(node(memory=memory), DEFAULT, pressure, now)
        hot.append(bool(pressure.sustained))
    assert hot == [False] * 5 + [True, True, False]


def test_tier_podsalready_leaving_count():
    assert victims(node(tier_pod("going", memory=4, leaving=True), tier_pod("etl"), memory=82)) == []


def test_a_pod_that_is_stuck_leaving_is_neither_counted_on_nor_evicted_again():
    assert victims(node(tier_pod("stuck", memory=20, stuck=True), tier_pod("etl"), memory=95)) == ["etl"]


def test_a_budget_diverts_eviction_until_memory_is_critical():
    tier_pods = tier_pod("guarded", memory=20, blocked=True), tier_pod("mid", Tier.MID, memory=20)
    assert victims(node(*tier_pods, memory=85)) == ["mid"]
    assert victims(node(*tier_pods, memory=95)) == ["guarded"]


def test_be_work_filling_the_node_is_no_pressure_unless_the_operator_says_so():
    full = node(tier_pod("etl", cpu=60), tier_pod("mid", Tier.MID, cpu=10, ls=True), cpu=100)
    assert victims(full) == []
    assert victims(full, Thresholds(cpu_evict_threshold_percent=90)) == ["etl"]


def test_cpu_that_cannot_yield_moves_mid_ls_alone():
    assert victims(node(tier_pod("etl", cpu=5), tier_pod("mid", Tier.MID, cpu=10, ls=True), cpu=95)) == [
        "mid"
    ]


def test_a_full_shared_pool_moves_mid_ls_however_idle_the_pinned_cpus_are():
    mids = [tier_pod(uid, Tier.MID, cpu=5, ls=True) for uid in "ab"]
    assert victims(node(*mids, cpu=25, shared_pool=Pool(25, 25))) == ["a"]
    assert victims(node(*mids, cpu=25, shared_pool=Pool(25, 20))) == []


def test_starved_be_tier_podsare_thinned_out_and_idle_ones_are_not():
    def pods(cpu):
        return [tier_pod(uid, cpu=cpu, cpu_request_milli=30) for uid in "abc"]

    assert victims(node(*pods(5), cpu=65, be_limit_milli=15)) == ["a", "b"]
    assert victims(node(*pods(1), cpu=53, be_limit_milli=15)) == []


def test_a_disabled_policy_evicts_nobody():
    assert victims(node(tier_pod("etl"), memory=99), Thresholds(enable=False)) == []


tier_pods = st.lists(
    st.builds(
        TierPod,
        st.uuids().map(str),
        st.sampled_from([Tier.MID, Tier.BATCH, Tier.FREE]),
        st.booleans(),
        st.just(0),
        st.integers(0, 10),
        leaving=st.booleans(),
    ),
    max_size=8,
)


@given(tier_pods, st.integers(80, 100))
def test_eviction_frees_enough_and_its_last_victim_was_needed(tier_pods, memory):
    sizes = {each.uid: each.memory_bytes for each in tier_pods}
    chosen = victims(node(*tier_pods, memory=memory))
    left = memory - sum(each.memory_bytes for each in tier_pods if each.leaving or each.uid in chosen)
    assert left <= 78 or left == memory - sum(sizes.values())
    assert not chosen or left + sizes[chosen[-1]] > 78


@given(st.integers(3, 100), st.integers(3, 100))
def test_a_node_filled_to_its_ceiling_is_never_hot(memory_percent, cpu_percent):
    policy = Thresholds(
        memory_evict_threshold_percent=memory_percent, ls_cpu_evict_threshold_percent=cpu_percent
    )
    limit = ceiling(100, 100, policy)
    was_hot = assess(node(cpu=100, memory=100), policy, Pressure(dict.fromkeys(PressureReason, 0)), 600)
    assert len(was_hot.sustained) == 2
    assert not assess(node(cpu=limit.ls_cpu_milli, memory=limit.memory_bytes), policy, was_hot, 601).sustained

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet.capacity.damping import next_figures
from sublet.capacity.offers import (
    LIMITING_TERMS,
    LimitingTerm,
    Loads,
    compute_offers,
    limiting_terms,
    rules_of,
)
from sublet.model.policy.colocation import COLOCATION, ColocationPolicy
from sublet.model.policy.thresholds import Thresholds
from sublet.model.pressure import Load, Pressure, assess

CAPACITY = 100_000


def offers_on(policy=None, thresholds=None, **loads):
    """On a node of 100,000 of each resource. Returns CPU's offers and their limits, then all terms."""
    loads = dict.fromkeys(Loads._fields, 0) | {"capacity": CAPACITY} | loads
    rules = rules_of(COLOCATION.overlay(ColocationPolicy(), policy, "test"), thresholds or Thresholds())
    offers = compute_offers(Loads(**{name: np.full((1, 2), float(v)) for name, v in loads.items()}), rules)
    mid_limit, batch_limit = (LIMITING_TERMS[each[0, 0]] for each in limiting_terms(offers, rules))
    return (offers.mid[0, 0], mid_limit), (offers.batch[0, 0], batch_limit), offers


BUSY = {"system": 4000, "requested": 60_000, "forecast": 30_000, "production": 10_000}


@pytest.mark.parametrize(
    ("policy", "loads", "mid"),
    [
        ({}, BUSY, (30_000 + 18_000, LimitingTerm.UNUSED)),
        (
            {"midReclaimablePercent": 50, "midUnallocatedPercent": 25},
            BUSY,
            (15_000 + 9000, LimitingTerm.UNUSED),
        ),
        ({}, {}, (50_000, LimitingTerm.UNUSED)),
        ({"midReclaimMode": "unallocated"}, BUSY, (18_000, LimitingTerm.UNUSED)),
        (
            {"midReclaimMode": "static", "midStaticCPUReservedPercent": 20},
            BUSY,
            (20_000, LimitingTerm.STATIC),
        ),
        (
            {"midReclaimMode": "static", "midStaticCPUReservedPercent": 90},
            BUSY,
            (69_000, LimitingTerm.CEILING),
        ),
        ({"midCPUThresholdPercent": 15}, BUSY, (15_000, LimitingTerm.CAP)),
        ({"midUnallocatedPercent": 100}, BUSY, (83_000 - 34_000, LimitingTerm.CEILING)),
        ({"usageThresholds": {"cpu": 65}}, BUSY, (65_000 - 34_000, LimitingTerm.CEILING)),
        ({"midUnallocatedPercent": 0}, BUSY | {"production": 55_000}, (5000, LimitingTerm.UNUSED)),
    ],
)
def test_mid_offer_and_the_term_that_limits_it(policy, loads, mid):
    assert offers_on(policy, **loads)[0] == mid


@pytest.mark.parametrize(
    ("policy", "loads", "batch"),
    [
        ({}, BUSY, (86_000 - 48_000, LimitingTerm.IDLE)),
        ({}, BUSY | {"mid_bound": 60_000}, (26_000, LimitingTerm.IDLE)),
        ({}, BUSY | {"mid_used": 70_000}, (16_000, LimitingTerm.IDLE)),
        ({"cpuReclaimThresholdPercent": 70}, BUSY, (8000, LimitingTerm.IDLE)),
        ({"cpuReclaimThresholdPercent": 150}, BUSY, (88_000, LimitingTerm.IDLE)),
        ({"batchCPUThresholdPercent": 10}, BUSY, (10_000, LimitingTerm.CAP)),
        (
            {"cpuCalculatePolicy": "maxUsageRequest", "midCPUThresholdPercent": 0},
            BUSY,
            (36_000, LimitingTerm.IDLE),
        ),
    ],
)
def test_batch_gets_what_is_idle_after_mid(policy, loads, batch):
    assert offers_on(policy, **loads)[1] == batch


def test_cpu_is_not_oversold_where_the_agent_would_evict_for_it():
    thresholds = Thresholds(cpu_evict_threshold_percent=92)
    assert (
        offers_on({"cpuReclaimThresholdPercent": 150}, thresholds, **BUSY)[1][0] == 90_000 - 14_000 - 48_000
    )


amount = st.integers(0, CAPACITY)


@given(
    amount, amount, amount, amount, st.sampled_from(["dynamic", "unallocated", "static"]), st.integers(10, 99)
)
def test_offers_used_in_full_are_not_taken_back(system, requested, forecast, production, mode, watermark):
    thresholds = Thresholds(
        memory_evict_threshold_percent=watermark,
        memory_evict_time_window_seconds=0,
        cpu_evict_time_window_seconds=0,
    )
    policy = {
        "midReclaimMode": mode,
        "midStaticMemoryReservedPercent": 60,
        "memoryReclaimThresholdPercent": 120,
    }
    loads = {"system": system // 4, "requested": requested, "forecast": forecast, "production": production}
    offers = offers_on(policy, thresholds, **loads)[2]

    def shortages(cpu, memory):
        base = system // 4 + production
        load = Load(CAPACITY, CAPACITY, int(base + cpu), int(base + memory))
        return {shortage.reason for shortage in assess(load, thresholds, Pressure(), 0).sustained}

    assert shortages(offers.mid[0, 0], offers.mid[0, 1] + offers.batch[0, 1]) == shortages(0, 0)
    assert (offers.mid + offers.batch <= max(CAPACITY - system // 4 - production, 0)).all()
    assert (offers.mid >= 0).all()
    assert (offers.batch >= 0).all()


@given(amount, amount)
def test_mid_does_not_shrink_its_own_offer(bound, used):
    assert offers_on(**BUSY, mid_bound=bound, mid_used=used)[0] == offers_on(**BUSY)[0]


def figure(published, offer, bound=0, closed=False, **timing):
    values = (np.array([[value]]) for value in (published, offer, bound, closed, CAPACITY))
    return next_figures(*values, 0.1, **timing)[0, 0]


def test_noise_is_not_written():
    assert figure(40_000, 37_000) == figure(40_000, 43_000) == 40_000


def test_a_drop_waits_only_for_binds_to_settle():
    assert figure(40_000, 30_000, rested=False) == 30_000
    assert figure(40_000, 30_000, settled=False) == 40_000


def test_a_rise_waits_unless_the_ledger_is_full():
    assert figure(40_000, 50_000, rested=False) == 40_000
    assert figure(40_000, 42_000, bound=40_000, rested=False) == 42_000


@given(amount, amount, amount, st.booleans(), st.booleans(), st.booleans())
def test_a_figure_is_never_below_what_is_bound(published, offer, bound, closed, settled, rested):
    written = figure(published, offer, bound, closed, settled=settled, rested=rested)
    assert written >= bound
    assert not (closed and settled) or written == bound


@pytest.mark.parametrize(
    ("policy", "memory"), [({}, (32_000, 8000)), ({"batchMemoryReservedPercent": 0}, (40_000, 0))]
)
def test_a_packed_node_with_steady_memory_keeps_some_for_batch(policy, memory):
    offers = offers_on(policy, requested=90_000, forecast=38_000, production=38_000)[2]
    assert (offers.mid[0, 1], offers.batch[0, 1]) == memory

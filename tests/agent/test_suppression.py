"""Suppression as pure functions, and its loop on a stand-in tree with a clock of the test's own."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.annotations import PREFIX, annotations_of
from agent.suppression.control import STEP_SECONDS, Backoff, follow_harm, follow_threshold
from agent.suppression.shares import Demand, apportion
from agent.suppression.terms import floor_milli, terms_of
from agent.values.bursts import next_burst_factors
from sublet.model.policy.burst import BurstMode, BurstPolicy
from sublet.model.policy.thresholds import AnnotationBounds, SuppressPolicy, Thresholds
from sublet.model.report import NodeUsage, PodSample, Sample, Usage
from sublet.model.tiers import Tier
from tests.support.builders import make_pod
from tests.support.hosts import StandInHost, resident
from tests.support.waiting import eventually

DEFAULT = terms_of(Thresholds(), ())
NODE = 10_000


def asking(name="web", tier=Tier.PROD, **asks):
    return make_pod(name, tier=tier, annotations={PREFIX + key: value for key, value in asks.items()})


def test_the_default_has_no_threshold_and_naming_a_policy_gives_koordinators():
    assert (DEFAULT.policy, DEFAULT.threshold_percent) == (SuppressPolicy.ADAPTIVE, None)
    terms = terms_of(Thresholds(cpu_suppress_policy=SuppressPolicy.CPUSET), ())
    assert (terms.threshold_percent, terms.harm_percent) == (65, None)


def test_the_strictest_annotations_win():
    pods = [
        asking("a", cpuSuppressThreshold="70%", cpuSuppressPolicy="cfsQuota", cpuProtectThreshold="2s"),
        asking("b", cpuSuppressThreshold=" 60 % ", cpuSmoothFactor="0.1", cpuProtectThreshold="500ms"),
    ]
    assert terms_of(Thresholds(), pods) == replace(
        DEFAULT,
        policy="cfsQuota",
        threshold_percent=60,
        asked_by="default/b",
        smooth_factor=0.1,
        protect_seconds=2,
    )


def test_annotations_stay_within_the_operators_bounds():
    greedy = asking(cpuSuppressThreshold="1%", cpuSmoothFactor="0.0001", cpuProtectThreshold="24h")
    terms = terms_of(Thresholds(), [greedy])
    assert (terms.threshold_percent, terms.smooth_factor, terms.protect_seconds) == (50, 0.05, 10)
    lax = asking(cpuSuppressThreshold="100%")
    assert terms_of(Thresholds(cpu_suppress_threshold_percent=65), [lax]).threshold_percent == 65
    assert terms_of(Thresholds(pod_annotations=AnnotationBounds(enable=False)), [greedy]) == DEFAULT
    assert terms_of(Thresholds(), [asking(tier=Tier.BATCH, cpuSuppressThreshold="50%")]) == DEFAULT


@pytest.mark.parametrize(
    ("idle", "policy_cores", "floor"), [("20%", 0.02, 200), ("100%", 0.02, 300), ("0%", 0.2, 200)]
)
def test_a_be_pods_floor(idle, policy_cores, floor):
    assert (
        floor_milli(
            asking(tier=Tier.BATCH, cpuIdle=idle), Thresholds(cpu_suppress_pod_min_cores=policy_cores)
        )
        == floor
    )


@pytest.mark.parametrize("text", ["0.7", "nan%", "-5%", "170%", "high", "", "9" * 10_000])
def test_a_mistaken_annotation_is_ignored_and_corrected(text):
    asks = annotations_of(asking(cpuSuppressThreshold=text))
    assert asks.threshold_percent is None
    assert asks.mistakes[0].endswith("is ignored; write it like 70%")


def test_cpu_is_taken_at_once_and_given_back_by_steps_after_a_quiet_time():
    assert follow_threshold(None, 5000, 4000, NODE, DEFAULT, now=0) is None
    cap = follow_threshold(None, 1000, 4000, NODE, DEFAULT, now=0)
    limits = [cap.limit]
    for step in range(1, 5):
        cap = follow_threshold(cap, 5000, cap.limit, NODE, DEFAULT, now=step * STEP_SECONDS)
        limits.append(round(cap.limit))
    assert limits == [1000, 1000, 2200, 3040, 3628]
    assert follow_threshold(cap, 500, cap.limit, NODE, DEFAULT, now=1.01).limit == 500
    assert follow_threshold(cap, 5000, 100, NODE, DEFAULT, now=10) is None


def be_shares(harm_of, seconds=120):
    state, shares = Backoff(), []
    for now in range(seconds):
        be = min(state.cap.limit, 6000) if state.cap else 6000
        state = follow_harm(state, harm_of(be, now), be, NODE, DEFAULT, now)
        shares.append(be / 6000)
    return shares


def test_the_adaptive_policy_waits_for_sustained_harm():
    assert min(be_shares(lambda be, now: 50 if now % 10 == 0 else 2)) == 1


def test_the_adaptive_policy_holds_be_work_that_does_harm_and_lets_go_afterwards():
    shares = be_shares(lambda be, now: be / 200 if now < 60 else 0)
    assert sum(share * 30 <= 10 for share in shares[5:60]) > 40
    assert shares[-1] == 1


def test_the_adaptive_policy_does_not_punish_be_work_for_harm_that_it_does_not_do():
    shares = be_shares(lambda be, now: 30)
    assert min(shares) == 0.25
    assert sum(shares) > 0.98 * len(shares)


def test_the_adaptive_policy_stops_cutting_where_cuts_stop_helping():
    assert min(be_shares(lambda be, now: 15 + be / 300)) > 0.01


def test_cpu_is_taken_in_proportion_to_use():
    demands = [Demand("a", 3000, False, 1000, 20, NODE), Demand("b", 1000, False, 1000, 20, NODE)]
    assert apportion(2000, demands) == pytest.approx({"a": 1500, "b": 500}, abs=1)


def test_a_newcomer_comes_to_its_fair_share():
    shares = {"old": 2000, "new": 20}
    for _ in range(10):
        shares = apportion(2000, [Demand(uid, used, True, 1000, 20, NODE) for uid, used in shares.items()])
    assert shares == pytest.approx({"old": 1000, "new": 1000}, rel=0.05)


amounts = st.integers(0, 64_000)


@given(
    amounts,
    st.lists(
        st.tuples(amounts, st.booleans(), amounts, st.integers(10, 500), st.integers(1, 64_000)), max_size=8
    ),
)
def test_shares_keep_their_bounds_and_add_up(total, fields):
    demands = [Demand(str(number), *each) for number, each in enumerate(fields)]
    shares = apportion(total, demands)
    assert all(min(each.floor, each.limit) <= shares[each.uid] <= each.limit for each in demands)
    least, most = sum(each.least_use for each in demands), sum(each.limit for each in demands)
    expected, unused_floors = (
        min(max(total, least), most),
        sum(each.floor - each.least_use for each in demands),
    )
    assert 0.99 * expected - len(demands) <= sum(shares.values()) <= expected + unused_floors


def test_idle_pods_keep_their_floors_at_no_cost_to_a_busy_one():
    idle = [Demand(str(number), 0, False, 1000, 20, NODE) for number in range(50)]
    shares = apportion(600, [Demand("busy", 1000, True, 1000, 20, NODE), *idle])
    assert (shares["0"], shares["busy"]) == (20, pytest.approx(600, rel=0.05))


def test_a_throttled_pods_quota_grows_only_while_the_node_has_room():
    pod, policy = make_pod(), BurstPolicy(policy=BurstMode.BOTH)

    def after(burst_factor, node_milli):
        sample = Sample(0, 1, NodeUsage(production=Usage(node_milli)), [PodSample(pod, Usage(), 0.5)])
        return next_burst_factors({pod.uid: burst_factor}, sample, NODE, policy).get(pod.uid, 1)

    assert [after(1, 1000), after(2.9, 1000), after(2, 4800), after(2, 6000), after(1.1, 6000)] == [
        1.2,
        3,
        2,
        1.6,
        1,
    ]


class Loaded:
    """Advances a stand-in host's counters as if pods ran, and the suppressor with them."""

    def __init__(self, agent):
        self._agent, self._used, self._ticks = agent, {}, itertools.count()

    def run(self, seconds, cores):
        host = self._agent.host
        for tick in itertools.islice(self._ticks, round(seconds / 0.05)):
            for cgroup, rate in cores.items():
                parts = cgroup.split("/")
                for depth in range(len(parts) + 1):
                    level = "/".join(parts[:depth])
                    self._used[level] = self._used.get(level, 0) + round(rate * 50_000)
                    host.write(level, "cpu.stat", f"usage_usec {self._used[level]}")
            self._agent.status.suppressor.step(tick * 0.05)


@pytest.mark.parametrize(
    ("policy", "file", "value"), [("cfsQuota", "cpu.max", 200_000), ("cpuset", "cpuset.cpus", None)]
)
async def test_a_load_step_is_answered_in_one_tick(tmp_path, start_agent, policy, file, value):
    host = StandInHost(tmp_path)
    web, etl = host.start(resident("web")), host.start(resident("etl", Tier.BATCH))
    proxy = host.start(resident("proxy", cpu=None, memory=None))
    agent = await start_agent(host, web, etl, proxy)
    agent.set_policy(
        resource_threshold_config={"cpuSuppressPolicy": policy, "cpuSuppressThresholdPercent": 75}
    )
    node = Loaded(agent)
    node.run(4, {host.cgroup(web): 1, host.cgroup(proxy): 1, host.cgroup(etl): 3})
    assert agent.status.suppressor.report is None

    node.run(0.05, {host.cgroup(web): 3, host.cgroup(proxy): 1, host.cgroup(etl): 3})
    held = host.read(host.cgroup(etl), file)
    assert int(held.split()[0]) == pytest.approx(value, abs=200) if value else held == "3,7"
    assert [host.read(host.cgroup(pod), "cpu.max") for pod in (web, proxy)] == ["max 100000"] * 2
    assert host.read(host.group("besteffort"), "cpu.max") == "max 100000"

    agent.set_policy(resource_threshold_config={"enable": False})
    await eventually(lambda: host.read(host.cgroup(etl), file) in ("max 100000", "0-7"))


async def test_pressure_on_an_ls_pod_engages_the_default_policy(tmp_path, start_agent):
    host = StandInHost(tmp_path)
    web, etl = host.start(resident("web")), host.start(resident("etl", Tier.BATCH))
    agent = await start_agent(host, web, etl)
    node, load = Loaded(agent), {host.cgroup(web): 2, host.cgroup(etl): 6}
    for _ in range(2):
        agent.status.meter.sample(agent.reconciler.pods.values())
    node.run(5, load)
    assert agent.status.suppressor.report is None
    for stalled in (300_000, 600_000):
        host.write(host.cgroup(web), "cpu.pressure", f"some avg10=0 total={stalled}")
        node.run(0.95, load)
    assert agent.status.suppressor.report.reason == "LSWaitingForCPU"
    assert int(host.read(host.cgroup(etl), "cpu.max").split()[0]) == pytest.approx(300_000, rel=0.01)


@pytest.mark.parametrize("policy", ["cfsQuota", "cpuset"])
@pytest.mark.parametrize("used_milli", [0, 2])
async def test_an_idle_pod_under_suppression_is_not_starved(tmp_path, start_agent, policy, used_milli):
    host = StandInHost(tmp_path)
    web, etl = host.start(resident("web")), host.start(resident("etl", Tier.BATCH))
    agent = await start_agent(host, web, etl)
    agent.set_policy(resource_threshold_config={"cpuSuppressPolicy": policy, "cpuEvictTimeWindowSeconds": 0})
    pod = agent.reconciler.pods[etl["metadata"]["uid"]].pod
    agent.status.meter.pods[pod.uid] = PodSample(pod, Usage(used_milli))
    Loaded(agent).run(1, {host.cgroup(web): 6, host.cgroup(etl): 0.002})
    assert agent.status.suppressor.report is not None
    await agent.status.evictor.step()
    assert agent.status.evictor.pressure.sustained == ()

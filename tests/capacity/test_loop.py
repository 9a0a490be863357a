"""From samples to figures, refusals and scores, on a clock that the test advances."""

import json
import random
from datetime import UTC, datetime

import numpy as np
import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY

from extender.load import LoadRefusal
from extender.verbs import Extender
from sublet.capacity import metrics
from sublet.capacity.book import Book
from sublet.capacity.publisher import Publisher
from sublet.capacity.standing import Standing
from sublet.model.names import EXCLUDE_LABEL
from sublet.model.pressure import PressureReason
from sublet.model.report import Phase
from sublet.model.tiers import BATCH_CPU, MID_CPU, MID_MEMORY, Tier
from tests.capacity.situations import GIB, MIDNIGHT, Rehearsal, usage
from tests.support.builders import admitted_manifest, container, make_node, make_pod

MID = make_pod("mid", tier=Tier.MID)
BATCH = make_pod("batch", tier=Tier.BATCH)
FREE = make_pod("free", tier=Tier.FREE)
QUICK = {"profilePeriod": "60s", "metricReportIntervalSeconds": 10, "midUnallocatedPercent": 0}


def web(name="web-0", node="node", cpu="12"):
    return make_pod(name, node=node, cpu=cpu, memory="16Gi", owner="StatefulSet/web")


async def offering(**policy):
    """A node of 16 cores with no production, which therefore offers 8 to Mid and 8 to Batch."""
    cluster = Rehearsal([make_node()], **policy)
    await cluster.run(10)
    assert (cluster.figure(MID_CPU), cluster.figure(BATCH_CPU)) == (8000, 8000)
    return cluster


@pytest.mark.parametrize("method", ["calibrated", "podProfile", "nodeResource"])
async def test_an_idle_reservation_is_offered_once_its_workload_is_known(method):
    cluster = Rehearsal([make_node()], [web()], **QUICK, overSubscriptionMethod=method)
    await cluster.run(50)
    assert cluster.breakdown().cpu.forecast == 12_000
    assert not cluster.figure(MID_CPU)
    await cluster.run(400)
    assert 5000 < cluster.figure(MID_CPU) < 12_000


async def test_the_default_grows_bolder_with_history():
    cluster = Rehearsal([make_node()], [web()], midUnallocatedPercent=0)
    offers = []
    for hours in (0.5, 2, 12):
        await cluster.run(hours * 3600, step=300 - 1)
        offers.append(cluster.breakdown().cpu.mid.offer)
    assert 0 == offers[0] < offers[1] < offers[2]


async def test_a_known_workload_is_trusted_on_any_node_and_under_a_new_leader():
    cluster = Rehearsal(
        [make_node(), make_node("other")], [web()], **QUICK, overSubscriptionMethod="podProfile"
    )
    await cluster.run(120)
    cluster.elect()
    cluster.state.pods.remove(web().key)
    cluster.bind("web-1", "other", cpu="12", owner="StatefulSet/web")
    cluster.bind("stranger", "other", cpu="2")
    await cluster.run(20)
    assert cluster.breakdown("other").cpu.forecast == 100 + 2000


@pytest.mark.parametrize(("qos", "batch"), [("LSE", 4000), ("LSR", 15_900)])
async def test_pinned_cpus_are_not_offered_to_pods_that_cannot_run_on_them(qos, batch):
    cluster = Rehearsal([make_node()], [make_pod(node="node", qos=qos, cpu="12")], **QUICK)
    await cluster.run(400)
    found = cluster.breakdown()
    assert (found.cpu.mid.offer, found.cpu.batch.offer) == (0, batch)
    assert found.memory.mid.offer > 0


@pytest.mark.parametrize(("cpu", "idle_is_offered"), [("12", False), ("11500m", True)])
async def test_cpus_that_the_kubelet_pins_are_offered_to_nobody(cpu, idle_is_offered):
    guaranteed = make_pod(node="node", containers=[container(limits={"cpu": cpu, "memory": "1Gi"})])
    cluster = Rehearsal([make_node()], [guaranteed], **QUICK)
    cluster.said["node"] = {"static_cpu_manager": True}
    await cluster.run(400)
    found = cluster.breakdown().cpu
    assert found.mid.offer + found.batch.offer == (15_900 if idle_is_offered else 4000)


async def test_an_owner_with_an_odd_name_costs_only_its_own_profile():
    cluster = Rehearsal(
        [make_node()], [web(), make_pod("odd", node="node", owner="Thing/two\nlines")], **QUICK
    )
    await cluster.run(120)
    assert cluster.breakdown().cpu.unknown_requests == 1000


async def test_a_drop_is_refused_first_and_published_once_binds_have_settled():
    cluster = await offering()
    cluster.bind("web", "node", cpu="10")
    await cluster.tick(1)
    assert (cluster.refusal(MID), cluster.figure(MID_CPU)) == (LoadRefusal.OFFER_FALLING, 8000)
    cluster.bind("late", "node", tier=Tier.MID, cpu="5")
    await cluster.tick(4)
    await cluster.tick(4)
    assert cluster.figure(MID_CPU) == 8000
    await cluster.tick(1)
    assert (cluster.breakdown().cpu.mid.offer, cluster.figure(MID_CPU)) == (3000, 5000)
    assert cluster.refusal(MID) == LoadRefusal.OFFER_TAKEN


async def test_a_drop_that_was_called_off_between_two_passes_settles_anew():
    cluster = await offering()
    web = cluster.bind("web", "node", cpu="10")
    await cluster.tick(1)
    cluster.state.pods.remove(web.key)
    await cluster.book.refresh(cluster.now + 1)
    assert cluster.refusal(MID) is None
    cluster.state.pods.put(web.key, web)
    await cluster.tick(10)
    assert cluster.figure(MID_CPU) == 8000
    await cluster.tick(5)
    assert cluster.figure(MID_CPU) == 3000


async def test_a_drop_settles_anew_after_binds_may_have_gone_unseen():
    cluster = await offering()
    cluster.bind("web", "node", cpu="10")
    await cluster.tick(1)
    cluster.publisher.restart_timers()
    await cluster.tick(60)
    assert cluster.figure(MID_CPU) == 8000
    await cluster.tick(5)
    assert cluster.figure(MID_CPU) == 3000


async def test_a_bind_that_is_seen_over_the_figure_raises_it_without_waiting_for_a_report():
    cluster = await offering()
    await cluster.tick(1)
    cluster.bind("late", "node", tier=Tier.MID, cpu="9")
    await cluster.tick(1)
    assert cluster.figure(MID_CPU) == 9000


async def test_a_new_leader_announces_the_reopening_of_a_node_that_the_last_one_closed():
    cluster = await offering()
    cluster.said["node"] = {"hot": (PressureReason.MEMORY,)}
    await cluster.run(30)
    cluster.elect()
    cluster.said.clear()
    await cluster.run(10)
    assert [decision.reason for decision in cluster.events.recent] == [Standing.HOT, Standing.OPEN]


async def test_pods_that_were_held_off_pass_as_soon_as_the_figure_has_fallen():
    cluster = await offering()
    cluster.bind("web", "node", cpu="6")
    await cluster.tick(1)
    await cluster.tick(5)
    assert (cluster.figure(MID_CPU), cluster.refusal(MID)) == (5000, None)


@pytest.mark.parametrize(
    ("said", "standing"),
    [
        ({"hot": (PressureReason.MEMORY,)}, Standing.HOT),
        ({"cooling_until": datetime(2100, 1, 1, tzinfo=UTC)}, Standing.COOLING),
        ({"phase": Phase.UNPROTECTED}, Standing.UNPROTECTED),
        ({"sampled_at": datetime(2000, 1, 1, tzinfo=UTC)}, Standing.STALE),
        ({"sampled_at": datetime(2100, 1, 1, tzinfo=UTC)}, Standing.STALE),
    ],
)
async def test_a_closed_node_publishes_what_is_bound_and_reopens_at_once(said, standing):
    cluster = await offering()
    cluster.bind("running", "node", tier=Tier.MID, cpu="3")
    cluster.said["node"] = said
    await cluster.run(20)
    assert {cluster.refusal(pod) for pod in (MID, BATCH, FREE)} == {standing}
    assert (cluster.figure(MID_CPU), cluster.figure(BATCH_CPU)) == (3000, 0)
    cluster.said.clear()
    await cluster.run(10)
    assert (cluster.refusal(MID), cluster.figure(MID_CPU)) == (None, 8000)
    assert [event.reason for event in cluster.events.recent] == [standing, Standing.OPEN]


@pytest.mark.parametrize("deleted", [False, True])
async def test_silence_closes_a_node(deleted):
    cluster = await offering()
    if deleted:
        cluster.inputs.reports.remove("node")
    await cluster.tick(0 if deleted else 301)
    await cluster.tick(5)
    assert (cluster.refusal(MID), cluster.figure(MID_CPU)) == (Standing.STALE, 0)


async def test_a_node_without_an_agent_keeps_its_operators_figures():
    cluster = Rehearsal([make_node(mid=("40", "1Ti"))])
    cluster.agents.clear()
    await cluster.run(60)
    assert cluster.refusal(make_pod(tier=Tier.MID, cpu="30")) is None
    assert cluster.refusal(MID, "never-heard-of") is None
    assert not cluster.writes


@pytest.mark.parametrize("by_label", [False, True])
async def test_switching_off_removes_the_figures_after_the_last_pod(by_label):
    cluster = await offering()
    running = cluster.bind("running", "node", tier=Tier.MID, cpu="3")
    if by_label:
        cluster.state.nodes.put("node", replace(cluster.state.nodes["node"], labels={EXCLUDE_LABEL: "true"}))
    else:
        cluster.configure(enable=False)
    await cluster.run(30)
    assert (cluster.refusal(MID), cluster.figure(MID_CPU)) == (Standing.OFF, 3000)
    cluster.state.pods.remove(running.key)
    await cluster.run(40)
    assert cluster.figure(MID_CPU) is None
    assert not cluster.state.nodes["node"].annotations


async def test_pods_placed_since_the_report_count_at_once_and_stop_counting_as_they_leave():
    cluster = await offering()
    cluster.bind("greedy", "node", tier=Tier.MID, cpu="1")
    cluster.used["greedy"] = usage(10)
    await cluster.run(60)
    assert cluster.refusal(MID) is None
    placed = cluster.bind("placed", "node", tier=Tier.MID, cpu="3")
    assert cluster.refusal(MID) == LoadRefusal.WOULD_RUN_HOT
    await cluster.tick()
    assert cluster.refusal(MID) == LoadRefusal.WOULD_RUN_HOT
    cluster.state.pods.remove(placed.key)
    assert cluster.refusal(MID) is None


async def test_batch_soaking_up_every_idle_core_closes_nothing():
    cluster = await offering()
    cluster.bind("spark", "node", tier=Tier.BATCH, cpu="2")
    cluster.used["spark"] = usage(16)
    await cluster.run(120)
    assert (cluster.refusal(MID), cluster.refusal(BATCH), cluster.figure(BATCH_CPU)) == (None, None, 8000)


async def test_a_replica_never_takes_a_node_for_open_before_its_first_survey():
    cluster = await offering()
    cluster.said["node"] = {"hot": (PressureReason.LS_CPU,)}
    await cluster.run(10)
    cluster.advisor._book = Book(cluster.inputs)
    assert cluster.refusal(MID) == Standing.HOT


async def test_a_reused_row_forgets_its_last_node():
    cluster = await offering()
    await cluster.tick(400)
    row = cluster.state.row_of("node")
    cluster.state.nodes.remove("node")
    for number in range(200):
        cluster.state.nodes.put(f"new-{number}", make_node(f"new-{number}"))
    assert cluster.state.row_of("new-0") == row
    assert cluster.refusal(MID, "new-0") is cluster.refusal(MID, "new-199") is None


@pytest.mark.parametrize("tier", [Tier.PROD, Tier.MID])
async def test_workloads_that_peak_together_land_apart(tier):
    def busy(by_day):
        return lambda now: usage(6 if (8 < (now - MIDNIGHT) / 3600 % 24 <= 20) == by_day else 0.5)

    nodes = [make_node(name) for name in ("days", "nights", "nursery")]
    cluster = Rehearsal(nodes, degradeTimeMinutes=120)
    for name, node in (("shop", "days"), ("etl", "nights"), ("search", "nursery"), ("backup", "nursery")):
        cluster.bind(name, node, cpu="6", owner=f"StatefulSet/{name}")
    cluster.used = {"shop": busy(True), "search": busy(True), "etl": busy(False), "backup": busy(False)}
    await cluster.run(26 * 3600, step=1200)
    cluster.state.nodes.remove("nursery")
    assert cluster.best_node(make_pod(tier=tier, owner="StatefulSet/search")) == "nights"
    assert cluster.best_node(make_pod(tier=tier, owner="StatefulSet/backup")) == "days"


async def test_noisy_load_causes_few_writes():
    noise = random.Random(1)
    cluster = Rehearsal([make_node()], [web()])
    cluster.used["web-0"] = lambda _: usage(noise.gauss(3, 0.3), noise.gauss(8, 0.1))
    await cluster.run(6 * 3600, step=120)
    cluster.writes.clear()
    await cluster.run(2 * 3600, step=60)
    assert cluster.writes.count("Node") <= 12
    assert 1 <= cluster.writes.count("ProfileSet") <= 3
    assert 1 <= cluster.writes.count("Calibration") <= 4


async def test_a_workload_that_is_long_gone_is_dropped():
    cluster = Rehearsal([make_node()], **QUICK)
    job = cluster.bind("once", "node", owner="Job/once")
    await cluster.run(60)
    cluster.state.pods.remove(job.key)
    await cluster.run(60)
    assert len(cluster.inputs.workloads) == 1
    await cluster.run(3 * 86_400, step=86_400)
    assert len(cluster.inputs.workloads) == 0


async def test_a_broken_promise_shows_in_the_risk_seen():
    cluster = Rehearsal([make_node()], [web()], **QUICK, horizon="10m")

    def seen():
        metrics.export(cluster.book)
        labels = {"calibration": "calibrated-risk-0.01-horizon-600s", "resource": "cpu"}
        return [REGISTRY.get_sample_value(f"sublet_forecast_{n}", labels) for n in ("risk_seen", "windows")]

    await cluster.run(900)
    assert seen()[0] == 0 < seen()[1]
    cluster.used["web-0"] = usage(11)
    await cluster.run(120)
    assert seen()[0] > 0.1
    assert REGISTRY.get_sample_value("sublet_nodes", {"standing": "NodeOpen"}) == 1


async def test_the_breakdown_adds_up_to_what_the_extender_enforces():
    cluster = Rehearsal([make_node()], [web()], **QUICK | {"midUnallocatedPercent": 50})
    cluster.used["web-0"] = usage(1, 4)
    await cluster.run(300)
    await cluster.run(10)
    found = cluster.breakdown()
    for terms in (found.cpu, found.memory):
        assert terms.mid_wanted == pytest.approx(terms.reclaimable + terms.unallocated / 2, abs=2)
        assert terms.mid.offer == min(terms.mid_wanted, terms.mid.cap, terms.mid_room)
        assert terms.batch.offer == pytest.approx(terms.idle - terms.mid_claim, abs=1)
    assert (found.memory.requested, found.memory.production) == (16 * GIB, 4 * GIB)
    offers = [found.cpu.mid.offer, found.memory.mid.offer, found.cpu.batch.offer, found.memory.batch.offer]
    assert np.allclose(cluster.book.columns.offer[cluster.state.row_of("node")], offers, rtol=0.1)


async def test_a_leak_in_the_profile_does_not_strand_the_workload():
    cluster = await offering(profilePeriod="60s")
    leaky = cluster.bind("leaky", "node", tier=Tier.MID, owner="StatefulSet/cache")
    cluster.used = {"leaky": usage(1, 55), "web-0": usage(1, 30)}
    await cluster.run(180)
    cluster.state.pods.remove(leaky.key)
    await cluster.run(10)
    unlimited = make_pod(tier=Tier.MID, owner="StatefulSet/cache")
    assert cluster.refusal(unlimited) is None

    cluster.bind("web-0", "node", memory="30Gi")
    await cluster.run(60)
    mended = [container(requests={MID_CPU: "1000", MID_MEMORY: "1Gi"}, limits={MID_MEMORY: "2Gi"})]
    assert cluster.refusal(unlimited) == LoadRefusal.WOULD_RUN_HOT
    assert cluster.refusal(make_pod(tier=Tier.MID, owner="StatefulSet/cache", containers=mended)) is None


async def test_a_write_names_only_the_figures_that_change():
    cluster, written = await offering(), []

    async def write(_, figures):
        written.append(figures)

    cluster.publisher = Publisher(cluster.book, write, cluster.events)
    cluster.configure(batchCPUThresholdPercent=25)
    await cluster.tick()
    await cluster.tick(5)
    assert written == [{BATCH_CPU: 4000}]


@pytest.mark.parametrize(("slots", "silence", "nodes"), [(110, 0, ["node"]), (110, 301, []), (1, 0, [])])
async def test_nobody_is_preempted_on_a_node_that_filter_would_still_refuse(slots, silence, nodes):
    cluster = Rehearsal([make_node(pods=slots)])
    victim = cluster.bind("lesser", "node", tier=Tier.MID, cpu="8", priority=-4)
    await cluster.run(10)
    await cluster.tick(silence)
    extender = Extender(cluster.state)
    extender.advisors.append(cluster.advisor)
    victims = {"node": {"Pods": [{"UID": victim.uid}]}}
    request = {"Pod": admitted_manifest(tier=Tier.MID), "NodeNameToMetaVictims": victims}
    _, reply = await extender.preempt(json.dumps(request).encode())
    assert list(json.loads(reply)["NodeNameToMetaVictims"]) == nodes


@pytest.mark.parametrize(("victim", "nodes"), [("idle", []), ("busy", ["node"])])
async def test_a_victim_must_take_enough_load_with_it(victim, nodes):
    cluster = Rehearsal([make_node()])
    for name, cores in (("idle", 0.1), ("busy", 11)):
        cluster.bind(name, "node", tier=Tier.MID, cpu="1", priority=-4)
        cluster.used[name] = usage(cores)
    await cluster.run(60)
    assert cluster.refusal(make_pod(tier=Tier.MID, cpu="4")) == "NodeWouldRunHot"
    extender = Extender(cluster.state)
    extender.advisors.append(cluster.advisor)
    victims = {"node": {"Pods": [{"UID": cluster.state.pods[f"default/{victim}"].uid}]}}
    request = {"Pod": admitted_manifest(tier=Tier.MID, cpu="4"), "NodeNameToMetaVictims": victims}
    _, reply = await extender.preempt(json.dumps(request).encode())
    assert list(json.loads(reply)["NodeNameToMetaVictims"]) == nodes


async def test_a_new_leader_merges_the_windows_that_are_already_reported():
    cluster = Rehearsal([make_node()], [web()], **QUICK)
    await cluster.run(120)
    for name in list(cluster.inputs.profile_sets):
        cluster.inputs.profile_sets.remove(name)
    cluster.elect()
    await cluster.tick()
    assert len(cluster.inputs.workloads) == 1

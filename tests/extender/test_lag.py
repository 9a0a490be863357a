from msgspec.structs import replace

from extender.lag import LAG_SECONDS, LagAdvisor
from sublet.model.tiers import MID_CPU, Tier
from tests.capacity.situations import Rehearsal
from tests.support.builders import make_node, make_pod


def is_held(advisor, cluster, tier=Tier.MID):
    verdicts = advisor.refusals(make_pod(tier=tier), cluster.state.rows_of(["node"]))
    return any(refused[0] for _, refused in verdicts)


def test_a_tier_whose_figure_has_risen_waits_for_the_kubelet():
    node = make_node(mid=("2", "8Gi"), batch=("2", "8Gi"))
    cluster = Rehearsal([node])
    advisor = LagAdvisor(cluster.book, lambda: cluster.now)
    assert not is_held(advisor, cluster)
    cluster.state.nodes.put("node", replace(node, allocatable={**node.allocatable, MID_CPU: 8000}))
    assert [is_held(advisor, cluster, tier) for tier in (Tier.MID, Tier.BATCH)] == [True, False]
    cluster.now += LAG_SECONDS
    assert not is_held(advisor, cluster)


async def test_a_drop_that_has_landed_holds_nobody():
    cluster = Rehearsal([make_node()])
    advisor = LagAdvisor(cluster.book, lambda: cluster.now)
    await cluster.run(30)
    cluster.bind("web", "node", cpu="6")
    await cluster.tick(1)
    assert is_held(advisor, cluster)
    await cluster.tick(5)
    assert (cluster.figure(MID_CPU), is_held(advisor, cluster)) == (5000, False)


async def test_a_drop_may_still_land_just_after_the_offer_has_recovered():
    cluster = Rehearsal([make_node()])
    advisor = LagAdvisor(cluster.book, lambda: cluster.now)
    await cluster.run(30)
    cluster.said["node"] = {"hot": ("MemoryPressure",)}
    await cluster.run(1, step=1)
    cluster.said.clear()
    await cluster.run(1, step=1)
    assert cluster.refusal(make_pod(tier=Tier.MID)) is None
    assert is_held(advisor, cluster)
    await cluster.run(LAG_SECONDS, step=1)
    assert not is_held(advisor, cluster)

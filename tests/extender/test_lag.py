from msgspec.structs import replace

from extender.lag import LAG_SECONDS, LagAdvisor
from sublet.model.tiers import MID_CPU, Tier
from tests.capacity.situations import Rehearsal
from tests.support.builders import make_node, make_pod


def is_held(advisor, cluster, cpu):
    verdicts = advisor.refusals(make_pod(tier=Tier.MID, cpu=cpu), cluster.state.rows_of(["node"]))
    return any(refused[0] for _, refused in verdicts)


def test_only_the_added_part_of_a_figure_waits_for_the_kubelet():
    node = make_node(mid=("2", "8Gi"))
    cluster = Rehearsal([node])
    advisor = LagAdvisor(cluster.book, lambda: cluster.now)
    for figure in (4000, 8000):
        cluster.state.nodes.put("node", replace(node, allocatable={**node.allocatable, MID_CPU: figure}))
    assert [is_held(advisor, cluster, cpu) for cpu in ("2", "3")] == [False, True]
    cluster.now += LAG_SECONDS
    assert not is_held(advisor, cluster, "3")


async def test_a_drop_may_still_land_just_after_the_offer_has_recovered():
    cluster = Rehearsal([make_node()])
    advisor = LagAdvisor(cluster.book, lambda: cluster.now)
    await cluster.run(30)
    cluster.said["node"] = {"hot": ("MemoryPressure",)}
    await cluster.run(1, step=1)
    cluster.said.clear()
    await cluster.run(1, step=1)
    assert cluster.refusal(make_pod(tier=Tier.MID)) is None
    assert is_held(advisor, cluster, "1")
    await cluster.run(LAG_SECONDS, step=1)
    assert not is_held(advisor, cluster, "1")

"""Pods that the extender turned away, on a clock that the test advances."""

import contextlib
import json

from extender.verbs import Extender
from extender.waking import Waker
from sublet.cluster.errors import ApiError
from sublet.model.tiers import Tier
from tests.support.builders import admitted_manifest, as_pod, make_node, make_state

FULL = [f"full-{number}" for number in range(100)]


class Cluster:
    """Full nodes, and one with room that the scheduler never offers."""

    def __init__(self):
        self.state = make_state([*map(make_node, FULL), make_node("roomy", mid=("4", "8Gi"))])
        self.extender, self.now, self.woken = Extender(self.state), 0, []
        self.extender.synced, self.extender.clock = True, lambda: self.now
        self.waker = Waker(self.state, self.extender, self._wake)

    async def turn_away(self, name="web", seen=True):
        pod = admitted_manifest(name, tier=Tier.MID)
        pod["metadata"]["resourceVersion"] = "7"
        if seen:
            self.state.pods.put(f"default/{name}", as_pod(pod))
        await self.extender.filter(json.dumps({"Pod": pod, "NodeNames": FULL}).encode())
        return as_pod(pod)

    async def _wake(self, pod):
        if pod.name == "frozen":
            raise ApiError("a policy forbids changing this pod", 403)
        self.woken.append(pod.name)


async def test_a_pod_that_the_watch_brings_late_is_still_woken():
    cluster = Cluster()
    pod = await cluster.turn_away(seen=False)
    await cluster.waker.wake_those_that_fit()
    cluster.state.pods.put(pod.key, pod)
    await cluster.waker.wake_those_that_fit()
    assert cluster.woken == ["web"]


async def test_room_that_a_pod_may_not_use_does_not_cost_a_write_every_second():
    cluster = Cluster()
    for cluster.now in range(200):
        await cluster.turn_away()
        await cluster.waker.wake_those_that_fit()
    assert len(cluster.woken) == 20 + 3


async def test_a_pod_that_cannot_be_woken_holds_up_no_other():
    cluster = Cluster()
    for name in ("frozen", "web"):
        await cluster.turn_away(name)
    for _ in range(2):
        with contextlib.suppress(ApiError):
            await cluster.waker.wake_those_that_fit()
    assert cluster.woken == ["web"]


async def test_a_deleted_pod_is_forgotten():
    cluster = Cluster()
    cluster.state.pods.remove((await cluster.turn_away()).key)
    assert not cluster.extender.turned_away

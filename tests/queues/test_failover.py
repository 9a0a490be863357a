from sublet.model.tiers import Tier
from tests.queues.live import SparkBurst, apply_config
from tests.queues.world import queue, queues_yaml
from tests.support.builders import node_manifest
from tests.support.waiting import wait_until


def test_killing_the_leader_in_mid_burst_exceeds_no_max_and_strands_no_pod(installed, namespace):
    kube = installed.kube
    kube.create(node_manifest(batch=("16", "64Gi")))
    leader = installed.start_sublet("--lease-seconds", 6)
    apply_config(kube, queues_yaml(queue("spark", max=10), queue("default")))
    survivor = installed.start_sublet("--lease-seconds", 6)  # the webhooks now point at this one
    installed.start_tier_scheduler(survivor.url)
    burst = SparkBurst(kube, namespace, 50, tier=Tier.BATCH)
    burst.submit()
    burst.play(until=lambda: len(burst.finished) >= 15)

    assert "sublet_leader 1" in leader.get("/metrics").text
    leader.kill()
    burst.play(until=lambda: len(burst.finished) == 50)
    assert 5 <= burst.most_released <= 10
    assert {pod["status"]["phase"] for pod in kube.pods(namespace)} == {"Succeeded"}
    wait_until(lambda: survivor.get("/ws/v1/partition/default/queues").json()["allocatedResource"] == {})

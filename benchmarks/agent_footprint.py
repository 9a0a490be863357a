"""The agent's own CPU and memory on a node of 250 pods, before and after many more have come and gone."""

import argparse
import time
from collections import deque
from pathlib import Path

from benchmarks.node_rig import Rig, running
from sublet.model.tiers import Tier
from tests.support.agents import set_policy
from tests.support.hosts import app, resident
from tests.support.waiting import wait_until

PODS = 250
TIERS = (Tier.PROD, Tier.PROD, Tier.PROD, Tier.MID, Tier.BATCH)


def pod(number):
    tier = TIERS[number % len(TIERS)]
    native = {"cpu": "1"} if tier is Tier.MID else None
    sizes = {"cpu": "100m", "memory": "32Mi", "cpu_limit": "1", "memory_limit": "64Mi", "native": native}
    made = resident(f"pod-{number}", tier, containers=[app(name, tier, **sizes) for name in ("app", "proxy")])
    made["metadata"]["labels"] = made["metadata"].get("labels", {}) | {"job-name": f"job-{number}"}
    return made


def footprint(rig, label, seconds):
    """With one scrape of the metrics in the span. A minute also holds one report and one sweep."""
    wait_until(
        lambda: rig.agent.get("/metrics").text.count("\nsublet_pod_cpu_usage_cores{") == PODS, interval=1
    )
    start, before = time.monotonic(), rig.cpu_seconds(rig.agent_cgroup)
    rig.agent.get("/metrics")
    time.sleep(seconds)
    share = (rig.cpu_seconds(rig.agent_cgroup) - before) / (time.monotonic() - start)
    process = Path(f"/proc/{rig.agent.pid}")
    resident_mib = int((process / "status").read_text().partition("VmRSS:")[2].split()[0]) / 1024
    watches = sum(file.read_text().count("inotify wd") for file in (process / "fdinfo").iterdir())
    print(
        f"{label:44}{share:6.1%} of a core (target 3%){resident_mib:7.1f} MiB (target 100){watches:6} watches"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--churn", type=int, default=1000, help="pods that come and go; the target is 10000")
    parser.add_argument("--seconds", type=float, default=60, help="of each measurement")
    options = parser.parse_args()
    with Rig() as rig:
        busy = rig.agent.place(resident("busy", Tier.BATCH))
        for number in range(PODS - 2):  # with that one and the agent's own
            rig.agent.place(pod(number))
        footprint(rig, "defaults", options.seconds)

        set_policy(
            rig.plane, resource_threshold_config={"clusterStrategy": {"cpuSuppressThresholdPercent": 30}}
        )
        with running(rig.start(busy, "cpu", 1)):
            footprint(rig, "suppressing under a threshold", options.seconds)
        set_policy(rig.plane)

        passing = deque()
        for number in range(PODS, PODS + options.churn):
            passing.append(rig.agent.place(pod(number)))
            while len(passing) > (20 if number < PODS + options.churn - 1 else 0):
                rig.host.stop(passing[0])
                rig.plane.kube.delete(passing.popleft())
        footprint(rig, f"defaults, after {options.churn:,} pods came and went", options.seconds)


if __name__ == "__main__":
    main()

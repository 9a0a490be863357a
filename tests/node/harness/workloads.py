"""The pods that the tests run."""

from sublet.model.tiers import QoS, Tier
from tests.node.harness.disk import WORKLOAD_IMAGE
from tests.node.harness.guest import CORES
from tests.support.builders import pod_manifest

MIB = 2**20
SPIN = "while :; do :; done"
SATURATE = f"({SPIN}) & " * CORES + "wait"


def workload(name, script="exec sleep inf", *, cpu=None, memory=None, **fields):
    pod = pod_manifest(
        name,
        cpu=cpu,
        memory=memory,
        terminationGracePeriodSeconds=1,
        automountServiceAccountToken=False,
        hostNetwork=True,  # a network of its own costs each pod seconds of emulation
        **fields,
    )
    pod["spec"]["containers"][0] |= {
        "image": WORKLOAD_IMAGE,
        "imagePullPolicy": "Never",
        "command": ["/bin/sh", "-c", script],
    }
    return pod


def hold_memory(mebibytes):
    """dd fills its buffer, and then waits for ever to write it out."""
    return f"dd if=/dev/zero bs={mebibytes}M count=1 iflag=fullblock | sleep inf"


def on_signal(script):
    """Idles until it gets SIGUSR1."""
    return f"trap : USR1; sleep inf & wait; {script}"


def pinned(name):
    size = {"cpu": "1", "memory": "32Mi"}
    return workload(name, tier=Tier.PROD, qos=QoS.LSR, **size, limits=size)


_SIZE = {"cpu": "200m", "memory": "32Mi", "limits": {"cpu": "500m", "memory": "64Mi"}}

GUARANTEED = workload("guaranteed", limits={"cpu": "50m", "memory": "32Mi"})
PROD = workload("prod", **_SIZE)
BEST_EFFORT = workload("best-effort")
PRODUCTION = (GUARANTEED, PROD, BEST_EFFORT)

MID_LS = workload("mid-ls", tier=Tier.MID, **_SIZE)
MID_BE = workload("mid-be", tier=Tier.MID, qos=QoS.BE, **_SIZE)
BATCH = workload("batch", tier=Tier.BATCH, **_SIZE)
FREE = workload("free", tier=Tier.FREE)
TIER_PODS = (MID_LS, MID_BE, BATCH, FREE)

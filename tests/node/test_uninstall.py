from sublet.model.tiers import BATCH_CPU, MID_CPU
from tests.node.harness.node import patiently
from tests.node.harness.workloads import PRODUCTION, TIER_PODS, pinned


def differences(before, after, path=()):
    """By path, the leaves of two nested dictionaries that are not the same."""
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return {} if before == after else {"/".join(path): (before, after)}
    found = {}
    for key in before | after:
        found |= differences(before.get(key), after.get(key), (*path, key))
    return found


def test_uninstall_leaves_the_cgroups_as_they_were_before_sublet(node):
    def changed():
        return differences(node.before_sublet, node.production_settings())

    database = pinned("database")
    node.run(database, *TIER_PODS)
    node.turn_every_feature_on()
    marks = {
        "groups/burstable/cpu.shares" if node.v1 else "groups/kubepods/memory.min",
        "prod/container/cpu.cfs_burst_us" if node.v1 else "prod/container/cpu.max.burst",
        "prod/container/cpuset.cpus",
        "best-effort/container/oom_score_adj",
    }
    patiently(lambda: marks <= changed().keys(), "the agent to leave its marks on production")
    running = node.container_ids(database, *PRODUCTION)

    done = node.plane.sublet("uninstall", "--yes")

    assert done.returncode == 0, done.stdout + done.stderr
    assert not any(node.kube.exists(pod) for pod in TIER_PODS)
    assert node.container_ids(database, *PRODUCTION) == running
    assert (node.allocatable(MID_CPU), node.allocatable(BATCH_CPU)) == (None, None)
    assert node.guest.run("find /var/lib/sublet -type f") == ""

    # The pod that was started under Sublet has no "before", so it is compared with a twin.
    twin = pinned("twin")
    node.run(twin)
    assert differences(node.settings_of(twin), node.settings_of(database)) == {}
    # Starting that pod also made the kubelet take the agent's request off the burstable group's weight.
    assert changed() == {}

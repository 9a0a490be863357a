"""Replicas die, are cut off, are replaced, and are all gone."""

import time

import httpx
import pytest

from app.http import Application
from app.server import create_service
from app.settings import Settings
from sublet.cluster.admission import FOR_PROFILES
from sublet.cluster.lease import LEASE_PATH
from sublet.model.names import NAMESPACE, SERVICE
from sublet.model.tiers import Tier
from tests.faults.proxies import unavailable
from tests.faults.stream import profile_manifest
from tests.support.builders import pod_manifest
from tests.support.kube import Refused
from tests.support.programs import ROOT
from tests.support.waiting import eventually, wait_until


@pytest.fixture
def add_profile(site):
    """Only the leader mirrors profiles into hooks, so each one added is a write for it to make."""
    added = []

    def add(**spec):
        name = f"profile-{len(added)}"
        added.append(site.kube.create(profile_manifest(name, **spec)))
        return f"{name}.fail.profiles.sublet.dev"

    yield add
    for profile in added:
        site.kube.delete(profile)
    wait_until(lambda: not site.profile_hooks(), "the hooks to follow their profiles")


def test_the_leader_is_killed(site, stream, add_profile):
    leader = site.leader()
    leader.replica.kill()
    site.delist(leader)

    hook = add_profile()
    wait_until(lambda: hook in site.profile_hooks(), "the other replica to take over")
    assert site.leader() is not leader
    site.plane.wait_admitting()

    leader.replica.start()  # as the kubelet would
    site.enlist(leader)
    assert stream.refusals["production"] == []


def test_a_leader_that_cannot_renew_stops_writing_before_another_starts(site, stream, add_profile):
    old = site.leader()
    (new,) = (member for member in site.members if member is not old)
    since = time.monotonic()
    old.api.fault = lambda call: unavailable() if call.path == LEASE_PATH else None

    def writes(member, path):
        return [c.at for c in member.api.calls if c.at > since and (c.method, c.path) == ("PATCH", path)]

    wait_until(lambda: add_profile() and len(writes(new, FOR_PROFILES)) >= 3, "a new leader", interval=0.4)
    hook = add_profile()
    wait_until(lambda: hook in site.profile_hooks())

    assert not old.leads
    assert max(writes(old, FOR_PROFILES), default=since) < min(writes(new, LEASE_PATH))
    stream.check_none_refused()


def test_a_rolling_upgrade_refuses_no_pod(site, stream):
    assert site.roll() == [0, 0]
    stream.flows()
    stream.check_none_refused()
    assert site.leader()


def test_the_manifests_can_be_applied_again_while_it_runs_outside_the_cluster(site):
    site.plane.kubectl("apply", "-k", ROOT / "manifests")
    site.plane.kubectl("scale", "-n", NAMESPACE, f"deployment/{SERVICE}", "--replicas=0")
    site.plane.wait_admitting()


def test_hooks_follow_the_profiles_despite_a_bad_one_and_an_edit(site, add_profile):
    bad = add_profile(selector={"matchLabels": {"not a key": "yes"}})
    good = add_profile()
    wait_until(lambda: good in site.profile_hooks())
    assert bad not in site.profile_hooks()
    wait_until(lambda: site.kube.events(fieldSelector="reason=InvalidProfileSelector"))

    site.kube.patch(FOR_PROFILES, {"webhooks": []})
    wait_until(lambda: good in site.profile_hooks(), "the hook to be put back")


def test_a_replica_decides_nothing_before_its_first_sync(site):
    member = site.launch(fault=lambda call: unavailable() if call.path == "/api/v1/pods" else None)
    wait_until(lambda: "certificate" not in member.replica.get("/readyz").text, "all that needs no pods")

    readiness = member.replica.get("/readyz")
    assert (readiness.status_code, "has read the cluster" in readiness.text) == (503, True)
    assert member.replica.get("/healthz").is_success
    assert "has not finished reading" in member.filter("stream-0")["Error"]
    review = {"request": {"uid": "1", "object": pod_manifest(tier=Tier.MID)}}
    assert (
        httpx.post(f"{member.replica.url}/mutate", json=review, trust_env=False, timeout=30).status_code
        == 503
    )
    assert not any(call.path == LEASE_PATH for call in member.api.calls)

    member.api.fault = None
    member.replica.wait_ready()
    assert member.filter("stream-0")["NodeNames"] == ["stream-0"]
    assert site.retire(member) == 0


def test_with_all_of_sublet_down_ordinary_pods_are_admitted_and_scheduled(site, stream, namespace):
    site.retire_all()

    stream.flows("production")
    with pytest.raises(Refused, match="failed calling webhook"):
        site.kube.create(pod_manifest(tier=Tier.MID, namespace=namespace))

    site.start(2)
    assert stream.refusals["production"] == []


async def test_a_dead_loop_fails_the_health_check():
    async def divide():
        return 1 / 0

    service = create_service(None, Settings(demo=True))
    service.loops.add("division", divide)
    transport = httpx.ASGITransport(Application(service))
    async with httpx.AsyncClient(transport=transport, base_url="http://sublet") as client:
        assert (await client.get("/healthz")).status_code == 200
        async with service.running():
            await eventually(lambda: service.dead_loops)
            health = await client.get("/healthz")
    assert (health.status_code, health.text) == (503, "the loop 'division' has died\n")

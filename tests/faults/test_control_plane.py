"""The API server and etcd fail, forget and refuse."""

import itertools
import json

from sublet.cluster.lease import LEASE_PATH
from sublet.model.names import NAMESPACE, SERVICE
from sublet.model.tiers import Tier
from tests.faults.proxies import throttled, unavailable
from tests.faults.stream import profile_manifest
from tests.support.builders import node_manifest, pod_manifest
from tests.support.waiting import wait_until


def spare_node(site, name):
    """Room for one Mid pod, which the stream does not use."""
    site.kube.create(node_manifest(name, mid=("1", "1Gi")))
    return name


def fill(site, node):
    pod = pod_manifest(f"on-{node}", tier=Tier.MID, nodeSelector={"kubernetes.io/hostname": node})
    wait_until(lambda: site.kube.exists(pod) or site.kube.create(pod), "admission")
    wait_until(lambda: site.kube.get(pod)["spec"].get("nodeName"), "the pod to be bound")
    for member in site.members:
        wait_until(lambda m=member: node in m.filter(node)["FailedNodes"], "the ledger to fill")
    return pod


def wait_for_room(site, node):
    for member in site.members:
        wait_until(lambda m=member: m.filter(node)["NodeNames"] == [node], "the ledger to have room")


def test_the_api_server_restarts(site, stream):
    node = spare_node(site, "across-a-restart")
    pod = fill(site, node)

    site.plane.api_server.kill()
    wait_until(lambda: not any(member.leads for member in site.members), "the leader to stand down")
    site.check_healthy()  # or the kubelet would restart every replica of an outage that is not theirs
    site.plane.api_server.start()
    site.plane.wait_ready()

    site.kube.delete(pod)
    wait_for_room(site, node)
    assert site.leader()


def test_etcd_restarts(site, stream):
    node = spare_node(site, "across-etcd")
    pod = fill(site, node)

    site.plane.etcd.kill()
    wait_until(lambda: not any(member.leads for member in site.members), "the leader to stand down")
    site.plane.etcd.start()
    site.plane.wait_ready()

    wait_until(lambda: not site.kube.exists(pod) or site.kube.delete(pod))
    wait_for_room(site, node)
    assert site.leader()


def test_an_expired_watch_lists_again_and_finds_what_was_deleted(site, stream):
    node, doomed = spare_node(site, "emptied"), spare_node(site, "doomed")
    pod, member = fill(site, node), site.members[0]
    wait_for_room(site, doomed)
    listings = member.metric("sublet_watch_lists_total", resource="pods")

    member.api.fault = unavailable
    member.api.break_watches()
    wait_until(lambda: any(c.path == "/api/v1/pods" and c.status == 503 for c in member.api.calls))
    site.kube.delete(pod)
    site.kube.delete(f"/api/v1/nodes/{doomed}")
    assert node in member.filter(node)["FailedNodes"]

    expired = set()

    def resume_from_long_ago(call):  # the server itself then answers 410
        if call.is_watch and call.path not in expired:
            expired.add(call.path)
            call.query["resourceVersion"] = "1"

    member.api.fault = resume_from_long_ago
    wait_for_room(site, node)
    wait_until(lambda: member.filter(doomed)["FailedAndUnresolvableNodes"] == {doomed: "NodeNotKnown"})
    wait_until(lambda: member.metric("sublet_watch_lists_total", resource="pods") > listings)
    assert "too old resource version" in member.replica.output()
    stream.check_none_refused()


def test_throttling_is_waited_out(site, stream):
    node = spare_node(site, "throttled")
    pod = fill(site, node)

    def refused_watches(member):
        return [call.at for call in member.api.calls if call.path == "/api/v1/pods" and call.status == 429]

    for member in site.members:
        member.api.fault = throttled
        member.api.break_watches()
    wait_until(lambda: all(len(refused_watches(member)) >= 3 for member in site.members))
    site.kube.delete(pod)
    site.check_healthy()
    for member in site.members:
        member.api.fault = None

    wait_for_room(site, node)
    stream.check_none_refused()
    for member in site.members:  # Retry-After is a lower bound, which a slow machine only helps to keep
        assert all(later - earlier > 0.99 for earlier, later in itertools.pairwise(refused_watches(member)))


def test_a_rotated_token_is_read_again(site, stream):
    anchor = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "anchor", "namespace": NAMESPACE}}
    uid = site.kube.create(anchor)["metadata"]["uid"]
    bound = {"apiVersion": "v1", "kind": "Secret", "name": "anchor", "uid": uid}
    short_lived = site.plane.token_of(SERVICE, boundObjectRef=bound)
    member = site.launch(token=short_lived)
    site.enlist(member)

    member.token_file.write_text(site.token + "\n")
    site.kube.delete(anchor)  # which revokes the first token
    refusal = wait_until(lambda: next((call for call in member.api.calls if call.status == 401), None))

    wait_until(
        lambda: any(c.at > refusal.at and (c.path, c.status) == (LEASE_PATH, 200) for c in member.api.calls)
    )
    assert short_lived not in member.replica.output()
    assert site.retire(site.members[0]) == 0
    stream.check_none_refused()


def test_an_object_nested_beyond_our_stack_stops_no_watch(site):
    profiles, patch = "/apis/config.koordinator.sh/v1alpha1/clustercolocationprofiles", "too deep for json"
    profile = profile_manifest("deep", patch=patch)
    content = json.dumps(profile).replace(f'"{patch}"', '{"a":' * 3000 + "1" + "}" * 3000)
    created = site.kube.http.post(profiles, content=content, headers={"Content-Type": "application/json"})
    assert created.status_code == 201, created.text[:500]

    wait_until(lambda: "deep.fail.profiles.sublet.dev" in site.profile_hooks())
    site.check_healthy()
    assert site.kube.http.delete(f"{profiles}/deep").is_success

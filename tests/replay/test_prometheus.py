import json
import subprocess
from datetime import UTC, datetime

import pytest

from sublet.capacity.replay.prometheus import fetch_samples
from sublet.capacity.replay.recording import build_recording
from sublet.cluster.prometheus import Prometheus, string_literal
from sublet.model.errors import SubletError
from tests.support.programs import ROOT, SUBLET, free_port
from tests.support.prometheus import running_prometheus

HOUR, GIB = 3600, 2**30
END = int(datetime.now(UTC).timestamp()) // HOUR * HOUR - HOUR
START = END - 14 * HOUR  # more than one chunk
CLUSTER = 'prod"}\\'


def series(metric, value, start=START - 600, end=END, cluster=CLUSTER, **labels):
    samples = [(at, value(at) if callable(value) else value) for at in range(start, end + 1, 60)]
    return {"__name__": metric, "cluster": cluster, **labels}, samples


def pod(name, kind, owner, node, cores, request=2, priority_class="", **more):
    """As cAdvisor and kube-state-metrics show it: with the pod's own cgroup, and scraped twice."""
    more |= {"namespace": "shop", "pod": name}
    owned = {"created_by_kind": kind, "created_by_name": owner, "node": node}
    found = [series("kube_pod_info", 1, priority_class=priority_class or "default", **owned, **more)]
    for container, job, part in [
        ("app", "a", 0.75),
        ("app", "b", 0.75),
        ("proxy", "a", 0.25),
        ("POD", "a", 1),
        (None, "a", 1),
    ]:
        labels = more | {"job": job} | ({"container": container} if container else {})
        found += [
            series(
                "container_cpu_usage_seconds_total",
                lambda at, part=part: (at - START + 600) * cores * part,
                **labels,
            ),
            series("container_memory_working_set_bytes", GIB * part, **labels),
        ]
        if request and container in ("app", "proxy"):
            for resource, unit in (("cpu", 1), ("memory", GIB)):
                found.append(
                    series(
                        "kube_pod_container_resource_requests",
                        request * unit * part,
                        resource=resource,
                        **labels,
                    )
                )
    return found


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        server.write(
            [
                *pod("web-5d4f-a", "ReplicaSet", "web-5d4f", "one", 0.5, end=START + 7 * HOUR),
                *pod("web-77c9-b", "ReplicaSet", "web-77c9", "two", 0.5, start=START + 7 * HOUR),
                *pod("db-0", "StatefulSet", "db", "one", 1, request=4),
                *pod("bare", "<none>", "<none>", "two", 0.1, request=0),
                *pod("spark", "Job", "spark", "one", 3, priority_class="koord-batch"),
                *pod("done", "Job", "done", "one", 3),
                *pod("other", "StatefulSet", "other", "far", 3, cluster="staging"),
                series("kube_pod_status_phase", 1, namespace="shop", pod="done", phase="Succeeded"),
                series("kube_pod_status_phase", 0, namespace="shop", pod="db-0", phase="Failed"),
                series("kube_node_status_allocatable", 8, node="one", resource="cpu"),
                series("kube_node_status_allocatable", 32 * GIB, node="one", resource="memory"),
                series("kube_node_status_allocatable", 4, exported_node="two", resource="cpu"),
            ]
        )
        yield server


async def fetch(url, labels=(f"cluster={CLUSTER}",)):
    async with Prometheus(url) as prometheus:
        return await fetch_samples(prometheus, START, END, labels, lambda: None)


async def test_production_pods_are_read_once_each_under_their_workloads(server):
    recording = build_recording(await fetch(server.url))
    assert recording.workloads == ["shop/Deployment/web", "shop/Pod/bare", "shop/StatefulSet/db"]
    assert (recording.nodes, recording.node_size[0].tolist()) == (["one", "two"], [8000, 32 * GIB])
    assert recording.times.tolist() == list(range(START, END + 1, 300))
    (_, first), *_, (_, last) = recording.steps()
    assert (first.node.tolist(), last.node.tolist()) == ([0, 1, 0], [1, 1, 0])
    assert last.usage.ravel().tolist() == pytest.approx([500, GIB, 100, GIB, 1000, GIB])
    assert last.requests.tolist() == [[2000, 2 * GIB], [0, 0], [4000, 4 * GIB]]


def test_the_command_replays_what_prometheus_holds(server):
    until = datetime.fromtimestamp(END, UTC).isoformat()
    options = [
        "--prometheus",
        server.url,
        "--since",
        "14h",
        "--until",
        until,
        "--label",
        f"cluster={CLUSTER}",
    ]
    summary = json.loads(subprocess.check_output([*SUBLET, "replay", *options, "-o", "json"], cwd=ROOT))
    assert (summary["workloads"], summary["pods"], summary["nodes"]) == (3, 4, 2)
    assert summary["used"]["cpuCores"] == pytest.approx(1.6, abs=0.01)
    assert 0 < summary["methods"][0]["reclaimedPercent"]["cpu"] < 75


@pytest.mark.parametrize(
    ("path", "label", "message"),
    [
        ("", "cluster=none", "has no kube_pod_info, container_cpu"),
        ("", "cluster", "like cluster=prod"),
        ("/grafana", "cluster=none", "HTTP 404"),
    ],
)
async def test_mistakes_are_named(server, path, label, message):
    with pytest.raises(SubletError, match=message):
        await fetch(server.url + path, [label])


async def test_a_query_is_answered_or_refused_with_the_cause(server):
    async with Prometheus(server.url + "/") as prometheus:
        query = f'kube_node_status_allocatable{{node="one",resource="cpu",cluster={string_literal(CLUSTER)}}}'
        (found,) = await prometheus.query_range(query, END, END, 60)
        assert (found.labels["node"], found.times.tolist(), found.values.tolist()) == ("one", [END], [8])
        with pytest.raises(SubletError, match="parse error"):
            await prometheus.query_range("up{", END, END, 60)


async def test_an_unreachable_server_is_named_without_its_password():
    with pytest.raises(SubletError, match=r"cannot reach Prometheus at http://127.0.0.1") as caught:
        await fetch(f"http://me:secret@127.0.0.1:{free_port()}")
    assert "secret" not in str(caught.value)

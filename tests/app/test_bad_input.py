"""Whatever is sent, the answer is a prompt error in the protocol's own form."""

import json
import socket

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sublet.model.tiers import Tier
from tests.support.builders import admitted_manifest, container, node_manifest, pod_manifest
from tests.support.programs import SUBLET, Process, free_port
from tests.support.reviews import review_of
from tests.support.waiting import wait_until

ROUTES = ["/mutate", "/validate", "/filter", "/prioritize", "/preempt"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    port = free_port()
    with (
        Process(
            [*SUBLET, "serve", "--demo", "--port", port], tmp_path_factory.mktemp("demo") / "log"
        ) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        wait_until(lambda: server.check_running() or client.get("/readyz").is_success)
        client.server = server
        yield client


def error_in(route, body):
    if route in ("/mutate", "/validate"):
        assert (body["kind"], body["response"]["allowed"]) == ("AdmissionReview", False)
        return body["response"]["status"]["message"]
    return body["Error"]


DEEP = b"[" * 200_000 + b"]" * 200_000


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "truncated"),
        (b"{nope", "malformed"),
        (b"[]", "Expected `object`"),
        (b"{}", "missing required field"),
        (b'{"request": {"uid": "\xff"}, "Pod": {"metadata": {"name": "\xff"}}}', "UTF-8"),
        (
            b'{"request": {"uid": "1", "object": {"spec": 5}}, "Pod": {"spec": 5}}',
            "Expected `object`, got `int`",
        ),
        (
            b'{"request": {"uid": "1", "object": {"x": %s}}, "Pod": {"x": %s}}' % (DEEP, DEEP),
            "nested too deeply",
        ),
    ],
    ids=["empty", "not JSON", "array", "no fields", "not UTF-8", "wrong type", "deep"],
)
def test_a_malformed_request_is_told_why(demo, route, body, cause):
    response = demo.post(route, content=body)
    assert response.status_code in (200, 400)
    assert cause in error_in(route, response.json())


@pytest.mark.parametrize("route", ROUTES)
def test_an_impossible_quantity_is_named(demo, route):
    pod = pod_manifest(tier=Tier.MID, cpu="1e400")
    assert "'1e400' is too large" in error_in(
        route, demo.post(route, json=review_of(pod) | {"Pod": pod, "NodeNames": []}).json()
    )


@pytest.mark.parametrize("route", ROUTES)
def test_an_oversized_body_is_refused_unread(demo, route):
    with socket.create_connection((demo.base_url.host, demo.base_url.port), timeout=60) as connection:
        connection.sendall(f"POST {route} HTTP/1.1\r\nHost: x\r\nContent-Length: {10**10}\r\n\r\n".encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_an_oversized_stream_is_refused(demo):
    response = demo.post("/mutate", content=(b" " * 2**20 for _ in range(9)))
    assert "larger than 8 MiB" in error_in("/mutate", response.json())


def places(value, path=()):
    yield path
    for key, child in (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    ):
        yield from places(child, (*path, key))


EXTRAS = {
    "initContainers": [container("proxy", {"cpu": "1"}, {"memory": "1Gi"}, restartPolicy="Always")],
    "resources": {"limits": {"cpu": "8"}},
    "annotations": {"sublet.dev/admission": '{"version": 1}'},
    "tolerations": [{"key": "k"}],
    "affinity": {"nodeAffinity": {}},
}
WRITTEN, ADMITTED = (
    pod_manifest(tier=Tier.MID, **EXTRAS),
    admitted_manifest(tier=Tier.MID, owner="Job/j", **EXTRAS),
)
REQUESTS = [
    ("/mutate", review_of(WRITTEN)),
    ("/validate", review_of(ADMITTED)),
    ("/validate", review_of(ADMITTED, old=WRITTEN)),
    ("/filter", {"Pod": ADMITTED, "Nodes": {"items": [node_manifest()]}}),
    ("/prioritize", {"Pod": ADMITTED, "NodeNames": ["node-1"]}),
    ("/preempt", {"Pod": ADMITTED, "NodeNameToVictims": {"a": {"Pods": [ADMITTED]}}}),
]


@settings(max_examples=600)
@given(st.sampled_from(REQUESTS), st.data())
def test_no_single_wrong_value_is_an_internal_error(demo, request_, data):
    route, body = request_[0], json.loads(json.dumps(request_[1]))
    *parents, last = data.draw(st.sampled_from(list(places(body))[1:]))
    holder = body
    for key in parents:
        holder = holder[key]
    holder[last] = data.draw(st.sampled_from([None, "", "x", -1, 10**30, 1.5, True, [], {}, [None]]))
    response = demo.post(route, json=body)
    assert response.status_code in (200, 400)
    assert "could not handle" not in response.text, demo.server.output()[-2000:]


def test_the_hot_routes_are_documented(demo):
    assert set(ROUTES) <= set(demo.get("/openapi.json").json()["paths"])
    assert demo.get("/docs").is_success

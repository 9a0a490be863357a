"""Tier pods created per second through a real API server, beside a webhook that returns a fixed patch."""

import argparse
import asyncio
import base64
import statistics
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import aiohttp
import msgspec
import uvloop

from app.tls import authority
from benchmarks import baselines
from benchmarks.large_cluster import cpu_seconds
from benchmarks.probe import Probe, review
from benchmarks.realistic import written_pod
from sublet.cluster.admission import MUTATING, VALIDATING
from sublet.model.tiers import MID_CPU
from tests.support.control_plane import ControlPlane
from tests.support.waiting import wait_until

BARE, REGISTERED, SUBLET = "fixed patch, bare", "fixed patch in Sublet's place", "Sublet"
UNVALIDATED = "Sublet, no validating hook"


async def create(plane, prefix, count, clients):
    """Pods per second, and how many were refused or came back untranslated."""
    bodies = [msgspec.json.encode(written_pod(f"{prefix}-{number}")) for number in range(count)]
    headers = {"Authorization": f"Bearer {plane.token}", "Content-Type": "application/json"}
    failures = []

    async def client():
        async with aiohttp.ClientSession(plane.url, headers=headers) as session:
            while bodies:
                async with session.post(
                    "/api/v1/namespaces/default/pods", data=bodies.pop(), ssl=False
                ) as reply:
                    if MID_CPU.encode() not in (body := await reply.read()) or reply.status != 201:
                        failures.append(body)

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return count / (time.perf_counter() - start), failures


def start_fixed_patch(plane, service):
    """A hook's `clientConfig` for a server that gives every pod the patch that Sublet gave one."""
    probe, now = Probe(service.url), datetime.now(UTC)
    probe.time("/mutate", review(0))
    patch = base64.b64decode(msgspec.json.decode(probe.reply)["response"]["patch"]).decode()
    (signer,) = authority.renewed([], now, timedelta(days=1))
    serving, file = authority.issue_serving(signer, ["127.0.0.1"], now), plane.directory / "fixed.pem"
    file.write_bytes(serving.certificate_pem + serving.key_pem)
    url = plane.enter_context(baselines.running("fixed-patch", file, patch, scheme="https"))
    return {"url": url, "caBundle": base64.b64encode(signer.certificate_pem).decode()}


def register(plane, hooks, client):
    """Under another name, which the service leaves alone."""
    plane.kube.delete(MUTATING)
    hooks = [hook | {"clientConfig": client} for hook in hooks]
    plane.kube.request(
        "POST", MUTATING.rpartition("/")[0], {"metadata": {"name": "fixed"}, "webhooks": hooks}
    )
    wait_until(lambda: not uvloop.run(create(plane, f"probe-{time.time_ns()}", 1, 1))[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=1000, help="in each run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--burst", type=int, default=10_000)
    options = parser.parse_args()
    rates, costs = defaultdict(list), defaultdict(list)
    with (
        ControlPlane() as bare,
        ControlPlane() as registered,
        ControlPlane() as ours,
        ControlPlane() as unvalidated,
    ):
        planes = {BARE: bare, REGISTERED: registered, SUBLET: ours, UNVALIDATED: unvalidated}
        for plane in planes.values():
            plane.install()
        client, hooks = start_fixed_patch(ours, ours.start_sublet()), ours.kube.get(MUTATING)["webhooks"]
        # One unconditional hook, no validation, and nobody watching the pods.
        bare.kube.delete(VALIDATING)
        register(bare, [hooks[0] | {"matchConditions": []}], client)
        # Sublet is installed and running as usual; only the answers to /mutate come from elsewhere.
        registered.start_sublet()
        register(registered, hooks, client)
        unvalidated.start_sublet()
        unvalidated.kube.delete(VALIDATING)
        for number in range(options.rounds + 1):
            for arm, plane in planes.items():
                before = cpu_seconds(plane.api_server.pid)
                rate, failures = uvloop.run(create(plane, f"run-{number}", options.pods, 16))
                assert not failures, failures[0]
                if number:  # the first round warms them up
                    rates[arm].append(rate)
                    costs[arm].append((cpu_seconds(plane.api_server.pid) - before) / options.pods * 1000)
        for arm, each in rates.items():
            runs, cost = " ".join(f"{rate:.0f}" for rate in each), statistics.median(costs[arm])
            print(f"{arm:32}{runs} pods/s; {cost:.1f} ms of the API server's CPU a pod")
        for arm, baseline in ((SUBLET, BARE), (SUBLET, REGISTERED), (UNVALIDATED, BARE)):
            ratio = statistics.median(a / b for a, b in zip(rates[arm], rates[baseline], strict=True))
            print(f"{arm} / {baseline}: {ratio:.2f} (target 0.9)")
        rate, failures = uvloop.run(create(ours, "burst", options.burst, 200))
        print(f"{options.burst} pods from 200 clients: {len(failures)} failed (target 0), {rate:.0f} pods/s")


if __name__ == "__main__":
    main()

"""Tier pods created per second through a real API server, beside a webhook that returns a fixed patch."""

import argparse
import asyncio
import base64
import copy
import statistics
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import aiohttp
import msgspec
import uvloop

from app.tls import authority
from benchmarks import baselines
from benchmarks.probe import Probe, review
from benchmarks.realistic import written_pod
from sublet.cluster.admission import MUTATING, VALIDATING
from sublet.model.tiers import MID_CPU
from tests.support.control_plane import ControlPlane
from tests.support.waiting import wait_until

FIXED, SUBLET = "fixed patch", "Sublet"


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


def fixed_patch_hook(plane, service):
    """One unconditional mutating hook that returns for every pod the patch that Sublet gave for one."""
    probe, now = Probe(service.url), datetime.now(UTC)
    probe.time("/mutate", review(0))
    patch = base64.b64decode(msgspec.json.decode(probe.reply)["response"]["patch"]).decode()
    (signer,) = authority.renewed([], now, timedelta(days=1))
    serving, file = authority.issue_serving(signer, ["127.0.0.1"], now), plane.directory / "fixed.pem"
    file.write_bytes(serving.certificate_pem + serving.key_pem)
    url = plane.enter_context(baselines.running("fixed-patch", file, patch, scheme="https"))
    hook = copy.deepcopy(plane.kube.get(MUTATING)["webhooks"][0])
    client = {"url": url, "caBundle": base64.b64encode(signer.certificate_pem).decode()}
    return hook | {"name": "fixed.example.com", "clientConfig": client, "matchConditions": []}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=1000, help="in each run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--burst", type=int, default=10_000)
    options = parser.parse_args()
    rates = defaultdict(list)
    with ControlPlane() as ours, ControlPlane() as theirs:
        for plane in (ours, theirs):
            plane.install()
        hook = fixed_patch_hook(ours, ours.start_sublet())
        theirs.kube.patch(MUTATING, {"webhooks": [hook]})
        theirs.kube.delete(VALIDATING)
        wait_until(lambda: not uvloop.run(create(theirs, f"probe-{time.time_ns()}", 1, 1))[1])
        for number in range(options.rounds + 1):
            for arm, plane in ((FIXED, theirs), (SUBLET, ours)):
                rate, failures = uvloop.run(create(plane, f"run-{number}", options.pods, 16))
                assert not failures, failures[0]
                rates[arm] += [rate] if number else []  # the first round warms both up
        for arm, each in rates.items():
            print(f"{arm:14}{' '.join(f'{rate:.0f}' for rate in each)} pods/s")
        ratio = statistics.median(rates[SUBLET]) / statistics.median(rates[FIXED])
        print(f"Sublet / fixed patch: {ratio:.2f} (target 0.9)")
        rate, failures = uvloop.run(create(ours, "burst", options.burst, 200))
        print(f"{options.burst} pods from 200 clients: {len(failures)} failed (target 0), {rate:.0f} pods/s")


if __name__ == "__main__":
    main()

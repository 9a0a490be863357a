"""Pods come and go through admission, queues and a real scheduler. Does memory creep, or a ledger drift?"""

import argparse
import asyncio
import contextlib
import itertools
import os
import time
from collections import deque

import structlog
import uvloop

from app.http import Application
from app.server import create_service, listening
from app.settings import Settings
from app.tls.identity import Identity
from benchmarks.large_cluster import LargeCluster, configure_queues, in_background, memory_mib
from benchmarks.realistic import written_pod
from sublet.cluster.api import connect
from sublet.cluster.state import read_state
from sublet.model.names import SERVICE
from sublet.model.tiers import Tier
from tests.support.builders import bound_on
from tests.support.control_plane import ControlPlane
from tests.support.programs import free_port
from tests.support.waiting import eventually

ALIVE = 300


def churn(plane, per_second):
    """Every tenth pod starts a new workload, as jobs and rollouts do."""
    plane.kube = plane.client(plane.token)  # a connection cannot be shared with the parent process
    plane.wait_admitting()
    alive, start = deque(), time.monotonic()
    for number in itertools.count():
        tier = (Tier.MID, Tier.BATCH)[number // 10 % 2]
        alive.append(plane.kube.create(written_pod(f"pod-{number}", tier, workload=f"job-{number // 10}")))
        if len(alive) > ALIVE:
            plane.kube.delete(alive.popleft())
        time.sleep(max(0, start + number / per_second - time.monotonic()))


async def soak(plane, settings, minutes, stop_churn):
    """The service runs in this process, so that its ledgers can be read."""
    async with connect(plane.kubeconfig_for(plane.token_of(SERVICE))) as api:
        service = create_service(api, settings)
        application, bound = Application(service), itertools.count()
        async with (
            service.running(),
            listening(application, "127.0.0.1", settings.port),
            listening(application, "127.0.0.1", settings.tls_port, service.part(Identity).listener),
        ):
            await service.synced.wait()
            service.state.pods.listen(lambda old, new: old and new and old.node != new.node and next(bound))
            for step in range(1, 11):
                await asyncio.sleep(minutes * 6)
                print(f"{minutes * step / 10:5.1f} min: {memory_mib(os.getpid()):.1f} MiB", flush=True)
            stop_churn()
            fresh = await read_state(api)
            with contextlib.suppress(AssertionError):  # the watch and the listing may be a moment apart
                await eventually(lambda: len(service.state.pods) == len(fresh.pods), seconds=10)
            drifted = sum(bound_on(service.state, node) != bound_on(fresh, node) for node in fresh.nodes)
            print(
                f"{next(bound)} pods bound; {drifted} of {len(fresh.nodes)} nodes differ from a fresh rebuild"
            )
            print(f"dead loops: {service.dead_loops or 'none'}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--pods-per-second", type=float, default=10)
    options = parser.parse_args()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    tls_port = free_port()
    settings = Settings(port=free_port(), tls_port=tls_port, webhook_url=f"https://127.0.0.1:{tls_port}")
    with ControlPlane() as plane, contextlib.ExitStack() as churning:
        plane.install()
        configure_queues(plane)
        plane.enter_context(LargeCluster(plane, options.nodes, pods_per_node=30).reporting())
        churning.callback(plane.start_tier_scheduler(f"http://127.0.0.1:{settings.port}").kill)
        churning.enter_context(in_background(churn, plane, options.pods_per_second))
        uvloop.run(soak(plane, settings, options.minutes, churning.close))


if __name__ == "__main__":
    main()

import asyncio
import contextlib
import json
import time

import msgspec
import pytest

from agent.daemon import Agent, Options
from agent.kernel.host import open_host
from agent.pods import read_bound_pod
from agent.view import View
from sublet.cluster.config_maps import POLICY_KEY
from sublet.model.objects import ConfigMap, NodeObject, PodObject
from tests.support.builders import node_manifest
from tests.support.waiting import eventually


def no_core_scheduling(command, pid):
    raise OSError


class LocalAgent:
    """The agent's parts in this process. The test feeds their watches; only the reconciler runs by itself."""

    def __init__(self, host, prctl):
        self.host = host
        self.kernel = open_host(host.cgroups, host.root, prctl)
        self.view = View(None, "node", host.root / "state")
        self._nodes, self._pods, self._config = (watch.store for watch in self.view.watches)

    async def start(self, pods):
        for watch in self.view.watches:
            watch.synced.set()
        self.label()
        for pod in pods:
            self.tell(pod)
        await self.view.start()
        self.status = Agent(None, self.kernel, self.view, Options("node", self.host.root / "state")).status
        self.reconciler = self.status.reconciler

    def label(self, **labels):
        self._nodes.put("node", msgspec.convert(node_manifest(labels=labels), NodeObject))

    def tell(self, pod):
        bound = read_bound_pod(msgspec.convert(pod, PodObject))
        self._pods.put(bound.pod.key, bound)
        return pod

    def place(self, pod):
        return self.tell(self.host.start(pod))

    def delete(self, pod):
        self._pods.remove(f"default/{pod['metadata']['name']}")

    def set_policy(self, **sections):
        data = {
            key.replace("_", "-"): json.dumps({"clusterStrategy": value}) for key, value in sections.items()
        }
        self._config.put(POLICY_KEY, ConfigMap(data=data))
        assert not self.view.problems

    async def holds(self, cgroup, values):
        def differences():
            held = {name: self.host.read(cgroup, name) for name in values}
            return {name: value for name, value in held.items() if value != str(values[name])}

        try:
            await eventually(lambda: not differences(), seconds=30)
        except AssertionError:
            assert not differences()

    async def sweep(self):
        await self.reconciler.sweep()
        await asyncio.sleep(0.01)  # the reconciler's turn

    async def suppresses(self, condition):
        """Meters and suppresses, at the real loops' pace, until the condition holds."""
        due = {self._sample: 0, self._suppress: 0}

        def step():
            for action, seconds in ((self._sample, 1), (self._suppress, 0.05)):
                if time.monotonic() >= due[action]:
                    due[action] = time.monotonic() + seconds
                    action()
            return condition()

        await eventually(step)

    def _sample(self):
        self.status.meter.sample(self.reconciler.pods.values())

    def _suppress(self):
        self.status.suppressor.step(time.monotonic())


@pytest.fixture
async def start_agent():
    started = []

    async def start(host, *pods, prctl=no_core_scheduling):
        agent = LocalAgent(host, prctl)
        await agent.start(pods)
        agent.task = asyncio.create_task(agent.reconciler.run())
        started.append(agent)
        return agent

    yield start
    for agent in started:
        agent.task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await agent.task
        agent.kernel.tree.inotify.close()

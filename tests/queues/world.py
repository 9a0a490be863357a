"""The engine in a cluster of its own, with a clock that the test moves and a first-fit scheduler."""

import itertools
import json

import yaml
from msgspec.structs import replace

from sublet.model.names import NAMESPACE
from sublet.model.objects import ConfigMap, Metadata
from sublet.model.store import Store
from sublet.model.tiers import Tier
from sublet.queues.applications import Ask
from sublet.queues.config import CONFIG_KEY, CONFIG_MAP
from sublet.queues.engine import Engine
from sublet.queues.node_columns import NodeColumns
from sublet.queues.sources import Sources
from sublet.queues.sweep import Removal, sweep
from sublet.queues.tickets import GATE, USER_INFO, YUNIKORN, is_queued
from sublet.queues.views import place_of
from tests.support.builders import bound_on, make_node, make_pod, make_state


def queue(name, *children, guaranteed=None, max=None, **fields):
    """`guaranteed` and `max` are cores, or whole mappings."""
    written = (("guaranteed", guaranteed), ("max", max))
    resources = {k: v if isinstance(v, dict) else {"vcore": v} for k, v in written if v is not None}
    return {"name": name, "queues": list(children), "resources": resources, **fields}


def queues_yaml(*queues, submitacl="*", **partition):
    root = {"name": "root", "submitacl": submitacl, "queues": list(queues)}
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [root], **partition}]})


def configure(sources, text, **settings):
    metadata = Metadata(name=CONFIG_MAP, namespace=NAMESPACE)
    sources.config_maps.put(metadata.key, ConfigMap(metadata=metadata, data={CONFIG_KEY: text, **settings}))
    sources.load()


def task_groups(parameters="", **groups):
    """Annotations for groups given as `name=(members, cores)`."""
    listed = [
        {"name": name, "minMember": members, "minResource": {"cpu": str(cores), "memory": "1Gi"}}
        for name, (members, cores) in groups.items()
    ]
    return {f"{YUNIKORN}task-groups": json.dumps(listed), f"{YUNIKORN}schedulingPolicyParameters": parameters}


def pod_group(name, minimum):
    prefix = "pod-group.scheduling.sigs.k8s.io"
    return {f"{prefix}/name": name, f"{prefix}/min-available": str(minimum)}


class World:
    def __init__(self, *queues, nodes=(1000,), binds=True, **partition):
        """`nodes` has each node's cores, which it offers in every tier."""
        self.now, self.binds = 1000.0, binds
        self.state = make_state()
        self.pods = self.state.pods
        self.sources = Sources(self.state, Store())
        self.order, self.removed, self.notices = [], {}, []
        self._numbers = itertools.count()
        for number, cores in enumerate(nodes):
            self.add_node(f"node-{number}", cores)
        self.nodes = NodeColumns(self.state)
        self.configure(*queues, **partition)
        self.pods.listen(self._changed)

    def add_node(self, name, cores, **fields):
        offer = (str(cores), "4000Gi")
        node = make_node(name, cpu=offer[0], memory=offer[1], mid=offer, batch=offer, pods=5000, **fields)
        self.state.nodes.put(name, node)

    def configure(self, *queues, **partition):
        configure(self.sources, queues_yaml(*queues, **partition) if queues else "")
        assert not self.sources.problem
        self.restart()

    def restart(self):
        self.engine = self.rebuilt()

    def rebuilt(self):
        engine = Engine(self.sources, self.nodes)
        list(engine.load(list(filter(is_queued, self.pods.values())), (), self.now))
        return engine

    def submit(
        self, name, queue=None, *, cpu=1, app=None, user=None, groups=(), role=None, labels=None,
        annotations=None, tier=Tier.BATCH, **fields,
    ):  # fmt: skip
        marks = {"queue": queue and f"root.{queue}", "applicationId": app, "spark-role": role}
        labels = {key: value for key, value in marks.items() if value} | (labels or {})
        stamp = {USER_INFO: json.dumps({"user": user, "groups": groups})} if user else {}
        fields = {"schedulingGates": [{"name": GATE}], "schedulerName": "yunikorn"} | fields
        pod = make_pod(
            name, tier=tier, cpu=str(cpu), labels=labels, annotations=stamp | (annotations or {}), **fields
        )
        self.now += 0.001
        self.pods.put(pod.key, replace(pod, uid=f"uid-{next(self._numbers)}", created_at=self.now))

    def submit_many(self, prefix, count, *arguments, **fields):
        for number in range(count):
            self.submit(f"{prefix}{number}", *arguments, **fields)

    def pod(self, name):
        return next(pod for pod in self.pods.values() if pod.name == name)

    def change(self, name, **fields):
        pod = self.pod(name)
        self.pods.put(pod.key, replace(pod, **fields))

    def finish(self, *names, phase="Succeeded"):
        for name in names:
            self.change(name, phase=phase)

    def delete(self, *names):
        for name in names:
            self.pods.remove(self.pod(name).key)

    def run(self):
        """Release all that may go, and return their names."""
        before = len(self.order)
        for _ in range(2):  # binding may make room that a seat had been blocking
            while not self.engine.is_idle:
                if ask := self.engine.step(self.now):
                    self._ungate(ask)
            self._schedule()
        return self.order[before:]

    def tick(self, seconds=1):
        """Let time pass and sweep. Evicted pods stay terminating until `reap`."""
        before = len(self.order)
        self.run()
        self.now += seconds
        for outcome in sweep(self.engine, self.now):
            if isinstance(outcome, Ask):
                self._ungate(outcome)
            elif isinstance(outcome, Removal):
                self.removed[outcome.ask.pod.name] = outcome.reason
                self.change(outcome.ask.pod.name, deleted_at=self.now)
            elif outcome:
                self.notices.append(outcome)
        self.run()
        return self.order[before:]

    def reap(self):
        self.delete(*[pod.name for pod in self.pods.values() if pod.terminating])
        return self.run()

    def released(self, prefix=""):
        pods = [pod for pod in self.pods.values() if pod.name.startswith(prefix)]
        return [pod.name for pod in pods if not pod.gates and not pod.finished]

    def waiting(self):
        return [pod.name for pod in self.pods.values() if pod.gates and not pod.finished]

    def place(self, name):
        return place_of(self.engine, self.pod(name), self.now)

    def _changed(self, old, new):
        if old is not None and (new is None or new.uid != old.uid):
            self.engine.forget(old.uid, self.now)
        if new is not None and is_queued(new):
            self.engine.observe(new, self.now)

    def _ungate(self, ask):
        self.order.append(ask.pod.name)
        self.pods.put(ask.pod.key, replace(ask.pod, gates=()))

    def _schedule(self):
        for pod in list(self.pods.values()) if self.binds else ():
            if not (pod.gates or pod.node or pod.finished or pod.terminating):
                node = next((node.name for node in self.state.nodes.values() if self._fits(pod, node)), None)
                bound = {"node": node, "phase": "Running", "scheduled_at": self.now} if node else {}
                self.pods.put(pod.key, replace(pod, unschedulable=node is None, **bound))

    def _fits(self, pod, node):
        bound = bound_on(self.state, node.name)
        return pod.constraints.allows(node) and all(
            bound.get(name, 0) + value <= node.allocatable.get(name, 0)
            for name, value in pod.requests.items()
        )

"""The node, its pods and its policy as the API server last told of them."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import structlog

from agent.pods import BoundPod, read_bound_pod
from agent.snapshot import Snapshot, read_snapshot, write_snapshot
from agent.state_dir import SNAPSHOT
from sublet.cluster.api import Api
from sublet.cluster.config_maps import POLICY_KEY, watch_policy
from sublet.cluster.one_node import watch_node, watch_pods_on
from sublet.model.errors import SubletError, quoted
from sublet.model.names import EXCLUDE_LABEL, RESTORE_ANNOTATION
from sublet.model.nodes import Node, read_node
from sublet.model.objects import ConfigMap, NodeObject
from sublet.model.policy import colocation
from sublet.model.policy.burst import BURST
from sublet.model.policy.qos import QOS
from sublet.model.policy.sections import LivePolicy
from sublet.model.policy.thresholds import THRESHOLDS
from sublet.model.store import Store
from sublet.model.tiers import MEMORY

log = structlog.get_logger()

_API_PATIENCE_SECONDS = 5


class View:
    """Its attributes are valid once `start` has returned."""

    def __init__(self, api: Api, node_name: str, state_dir: Path) -> None:
        self.node_name = node_name
        self.node: Node
        self.pods: dict[str, BoundPod] = {}  # by the UID in their cgroups' names
        self.restoring = False
        self.on_pod: Callable[[str], None] = lambda uid: None
        self.on_policy: Callable[[], None] = lambda: None
        self._thresholds, self._qos = LivePolicy(THRESHOLDS), LivePolicy(QOS)
        self._burst, self._colocation = LivePolicy(BURST), LivePolicy(colocation.COLOCATION)
        self._policies: list[LivePolicy[Any]] = [self._thresholds, self._qos, self._burst, self._colocation]
        self._nodes, self._pods, self._config = Store[NodeObject](), Store[BoundPod](), Store[ConfigMap]()
        self.watches = (
            watch_node(api, node_name, self._nodes, _without_heartbeat),
            watch_pods_on(api, node_name, self._pods, read_bound_pod),
            watch_policy(api, self._config),
        )
        self._file = state_dir / SNAPSHOT
        self._unsaved = False

    @property
    def restore_cause(self) -> str | None:
        """Why the agent is to leave the node as it found it."""
        if self.restoring:
            return f"the policy ConfigMap has the annotation {RESTORE_ANNOTATION}"
        return f"the node has the label {EXCLUDE_LABEL}" if self.node.excluded else None

    @property
    def reserved_bytes(self) -> int:
        """The memory that the kubelet keeps from the pods."""
        return self.node.capacity.get(MEMORY, 0) - self.node.allocatable.get(MEMORY, 0)

    @property
    def problems(self) -> list[str]:
        return [each.problem for each in self._policies if each.problem]

    async def start(self) -> None:
        """Wait for the running watches; if the API server is silent and there is a snapshot, go by that."""
        snapshot = read_snapshot(self._file, self.node_name)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_API_PATIENCE_SECONDS if snapshot else None):
                for watch in self.watches:
                    await watch.synced.wait()
        if snapshot:
            self._fill_from(snapshot)
        if self.node_name not in self._nodes:
            raise SubletError(f"the cluster has no node {quoted(self.node_name)}; check --node-name")
        self._node_changed(None, self._nodes[self.node_name])
        self._config_changed(None, self._config.get(POLICY_KEY))
        self._nodes.listen(self._node_changed)
        self._config.listen(self._config_changed)
        self._pods.listen(self._pod_changed)

    async def save(self) -> None:
        """Write the snapshot, if anything has changed. Raises OSError."""
        node = self._nodes.get(self.node_name)
        if not self._unsaved or node is None:
            return
        self._unsaved = False
        policy = {each.section.key: each.good_text for each in self._policies}
        try:
            await asyncio.to_thread(
                write_snapshot, self._file, Snapshot(node, [*self._pods.values()], policy)
            )
        except OSError:
            self._unsaved = True
            raise

    def _fill_from(self, snapshot: Snapshot) -> None:
        for policy in self._policies:
            policy.update(snapshot.policy)
        nodes_synced, pods_synced, config_synced = (watch.synced.is_set() for watch in self.watches)
        if not nodes_synced:
            self._nodes.put(self.node_name, snapshot.node)
        if not config_synced:
            self._config.put(POLICY_KEY, ConfigMap(data=snapshot.policy))
        if not pods_synced:
            log.warning("no answer from the API server; going by the snapshot", pods=len(snapshot.pods))
            for bound in snapshot.pods:
                if bound.pod.key not in self._pods:
                    self._pods.put(bound.pod.key, bound)

    def _pod_changed(self, old: BoundPod | None, new: BoundPod | None) -> None:
        self._unsaved = True
        if old is not None:
            self.pods.pop(old.cgroup_uid, None)
            self.on_pod(old.cgroup_uid)
        if new is not None:
            self.pods[new.cgroup_uid] = new
            self.on_pod(new.cgroup_uid)

    def _node_changed(self, _: NodeObject | None, new: NodeObject | None) -> None:
        if new is not None:  # pods outlive a deleted Node for a while, and production still needs guarding
            self.node = read_node(new)
            self._resolve()

    def _config_changed(self, _: ConfigMap | None, new: ConfigMap | None) -> None:
        config = new or ConfigMap()
        self.restoring = RESTORE_ANNOTATION in (config.metadata.annotations or {})
        for policy in self._policies:
            policy.update(config.data)
            if policy.scoped.ignored:
                log.info("policy fields have no effect", key=policy.section.key, fields=policy.scoped.ignored)
        self._resolve()

    def _resolve(self) -> None:
        self.thresholds = self._thresholds.for_node(self.node.labels)
        self.qos = self._qos.for_node(self.node.labels)
        self.burst = self._burst.for_node(self.node.labels)
        self.colocation = colocation.for_node(self._colocation.scoped, self.node)
        self._unsaved = True
        self.on_policy()


def _without_heartbeat(node: NodeObject) -> NodeObject:
    """So that only a real change counts as one."""
    node.metadata.resource_version = ""
    return node

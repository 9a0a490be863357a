"""Keeps every pod's cgroups as planned: at once on any change, and by a slow sweep in case one was missed."""

import asyncio
import errno
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

from agent.annotations import annotations_of
from agent.enforcement.cpusets import Cpusets
from agent.enforcement.weight_formula import WeightFormula
from agent.enforcement.writer import Writer
from agent.features import Feature, feature_statuses
from agent.kernel.host import Host
from agent.kernel.knobs import KNOB_OF_FILE, Knob
from agent.pods import RunningPod, join_cgroups
from agent.reasons import AgentReason
from agent.values.plans import plan_groups, plan_pod, resctrl_shares
from agent.values.rules import Grant, Rules
from agent.view import View
from sublet.cluster.events import Events, Subject
from sublet.model.report import FeatureStatus, Phase, Support

_GROUPS = "qos-groups"  # the owner, in the journal, of the cgroups above the pods
_SWEEP_STEPS = 60
_BACKLOG_PER_PASS = 8  # so that a change of policy does not hold up a new container
_PAUSE_SECONDS = 0.01  # lets a burst of events become one pass
_ATTEMPTS_BEFORE_REPORTING = 3
_ATTEMPTS_BEFORE_EVICTING = 5


class Reconciler:
    """Each pass takes the pods that have changed, plans their values, and hands those to the writer."""

    def __init__(self, host: Host, view: View, writer: Writer, events: Events) -> None:
        self.pods: dict[str, RunningPod] = {}  # by the UID in their cgroups' names
        self.revision = 0  # rises whenever they or the policy change
        self.features: dict[Feature, FeatureStatus] = {}
        self.quotas: Mapping[str, int] = {}  # of suppressed pods, by pod UID
        self.burst_factors: Mapping[str, float] = {}
        self.cpusets = Cpusets(host, writer.journal)
        self.rules = Rules(
            frozenset(), view.qos, view.burst, host.layout.version == 1, self.cpusets.all, host.memory_bytes
        )
        self._host, self._view, self._writer, self._events = host, view, writer, events
        self._obstacles: dict[Knob, str | None] = {}
        self._formula = WeightFormula(host.knobs)
        self._resctrl_problem: str | None = None
        self._urgent: set[str] = set()
        self._backlog: set[str] = set()  # pods that only a node-wide change has touched
        self._unswept: list[str] = []
        self._replan_due = True
        self._wake = asyncio.Event()
        view.on_pod, view.on_policy = lambda uid: self._enqueue([uid]), self._policy_changed
        self._rescan()
        self._urgent.update(host.tree.pods)
        self._pass()

    @property
    def phase(self) -> Phase:
        if self._view.restore_cause:
            left = self._writer.journal.slots or self._resctrl_problem or self.rules.active or self._backlog
            return Phase.RESTORING if left else Phase.RESTORED
        guarded = {Feature.TIER_CPU, Feature.TIER_MEMORY} <= self.rules.active
        return Phase.ENFORCING if guarded else Phase.UNPROTECTED

    @property
    def problems(self) -> list[str]:
        refused = {
            f"the kernel refuses {knob} for {self._name_of(failure.owner)}: {failure.cause}"
            for (_, knob), failure in self._writer.failures.items()
            if failure.attempts >= _ATTEMPTS_BEFORE_REPORTING
        }
        others = (self._host.tree.problem, self._writer.journal.problem, self._resctrl_problem)
        orphans = self._writer.journal.slots.keys() - self.pods.keys() - {_GROUPS}
        unrestored = [
            f"values remain in the cgroup of pod {uid}, which has left the API; the kubelet will remove it"
            for uid in sorted(orphans if self._view.restore_cause else ())
        ]
        return [*filter(None, others), *self.cpusets.problems, *sorted(refused), *unrestored]

    @property
    def over_memory_limit(self) -> set[str]:
        """The pods whose memory limit v1 will not set, because they exceed it already. v2 would kill."""
        return {
            failure.owner
            for (_, knob), failure in self._writer.failures.items()
            if knob is Knob.MEMORY_MAX
            and failure.errno == errno.EBUSY
            and failure.attempts >= _ATTEMPTS_BEFORE_EVICTING
        }

    def can_narrow_cpus(self) -> bool:
        return not (self._obstacles[Knob.CPUSET] or self.cpusets.obstacle)

    def suppress(self, quotas: Mapping[str, int], cpu_count: int | None) -> None:
        """Give BE pods these quotas, or this many CPUs, before returning."""
        changed, self.quotas = _differing(self.quotas, quotas), quotas
        if self.cpusets.narrow_be(cpu_count):
            changed |= {uid for uid, each in self.pods.items() if each.best_effort}
        for uid in changed:
            self._converge(uid, changes_only=True)

    def set_burst_factors(self, burst_factors: Mapping[str, float]) -> None:
        changed = _differing(self.burst_factors, burst_factors)
        self.burst_factors = burst_factors
        self._backlog.update(uid for uid, each in self.pods.items() if each.pod.uid in changed)
        self._wake_if_due()

    async def run(self) -> None:
        loop, descriptor = asyncio.get_running_loop(), self._host.tree.inotify.descriptor
        loop.add_reader(descriptor, self._tree_changed, loop, descriptor)
        try:
            while True:
                await self._wake.wait()
                self._wake.clear()
                self._pass()
                await asyncio.sleep(_PAUSE_SECONDS)
                loop.add_reader(descriptor, self._tree_changed, loop, descriptor)
        finally:
            loop.remove_reader(descriptor)

    async def sweep(self) -> None:
        """One step; every pod has its turn in sixty."""
        if not self._unswept:
            self._rescan()
            self._unswept = list(self._host.tree.pods)
        count = max(math.ceil(len(self._host.tree.pods) / _SWEEP_STEPS), 2)
        due, self._unswept = self._unswept[:count], self._unswept[count:]
        self._writer.journal.catch_up()
        self._replan_due = True
        self._enqueue([*due, *(failure.owner for failure in self._writer.failures.values())])

    def _tree_changed(self, loop: asyncio.AbstractEventLoop, descriptor: int) -> None:
        loop.remove_reader(descriptor)  # it stays readable until the pass has drained it
        self._wake.set()

    def _enqueue(self, uids: Iterable[str]) -> None:
        self._urgent.update(uid for uid in uids if uid != _GROUPS)
        self._wake_if_due()

    def _wake_if_due(self) -> None:
        if self._urgent or self._backlog or self._replan_due or self._writer.postponed:
            self._wake.set()

    def _policy_changed(self) -> None:
        self._replan_due = True
        self.revision += 1
        self._wake.set()

    def _rescan(self) -> None:
        tree = self._host.tree
        self._obstacles = {knob: self._host.knobs.obstacle(knob) for knob in Knob}
        self._urgent |= tree.rescan() | (self._writer.journal.slots.keys() - tree.pods.keys() - {_GROUPS})

    def _pass(self) -> None:
        changes = self._host.tree.drain()
        urgent, self._urgent = self._urgent | changes.pods, set()
        for uid in urgent:
            self._refresh(uid)
        if urgent or self._replan_due:
            self._replan()
        for uid in (*urgent, *islice(self._backlog - urgent, _BACKLOG_PER_PASS)):
            self._backlog.discard(uid)
            self._converge(uid)
        written = {(cgroup, KNOB_OF_FILE[file]) for cgroup, file in changes.written if file in KNOB_OF_FILE}
        for slot in written | self._writer.postponed:
            self._writer.repair(slot)
        self._wake_if_due()

    def _refresh(self, uid: str) -> None:
        """Join what the API and the tree say of one pod. A force-deleted pod stays until its cgroup goes."""
        group, before = self._host.tree.refresh(uid), self.pods.get(uid)
        if group is None:
            self.pods.pop(uid, None)
            self._writer.forget(uid)
        elif bound := self._view.pods.get(uid):
            self.pods[uid] = join_cgroups(bound, group)
        elif before is not None:
            self.pods[uid] = join_cgroups(before.bound, group, deleted=True)
        after = self.pods.get(uid)
        self.revision += after != before
        self.cpusets.detect_cpu_manager(uid, after)
        if after is None:
            return
        if not self.rules.v1:
            self._formula.learn_from(after)
        if before is None or before.pod.annotations != after.pod.annotations:
            for mistake in annotations_of(after.pod).mistakes:
                self._events.record(Subject.pod(after.pod), AgentReason.BAD_ANNOTATION, mistake, warning=True)

    def _replan(self) -> None:
        """Work out what is the same for every pod, and set the groups above them."""
        view, running_pods = self._view, self.pods.values()
        self._replan_due = False
        self.features = feature_statuses(
            view.qos, view.burst, view.thresholds, self._obstacles, view.restore_cause
        )
        if self.cpusets.obstacle:
            self.features[Feature.CPU_PINNING] = FeatureStatus(Support.OFF, self.cpusets.obstacle)
        rules = replace(
            self.rules,
            active=frozenset(name for name, each in self.features.items() if each.state is Support.ACTIVE),
            qos=view.qos,
            burst=view.burst,
            has_tier_pods=any(not each.pod.is_production for each in running_pods),
            curved_weights=self._formula.curved,
        )
        if self.cpusets.repin(running_pods, rules.active) or rules != self.rules:
            self.rules = rules
            self.revision += 1
            self._backlog.update(self.pods)
            self._refit_suppression()
        self._converge_resctrl()
        self._writer.converge(_GROUPS, *plan_groups(running_pods, rules, self._host.layout))

    def _refit_suppression(self) -> None:
        """New rules may have turned it off, or pinned the CPUs that it left to BE pods."""
        suppressing, cpus = Feature.SUPPRESSION in self.rules.active, self.cpusets.be_cpus
        if not suppressing:
            self.quotas = {}
        self.cpusets.narrow_be(len(cpus) if cpus and suppressing and self.can_narrow_cpus() else None)

    def _converge_resctrl(self) -> None:
        self._resctrl_problem = None
        try:
            if not self._writer.dry_run and not self._obstacles[Knob.RESCTRL_GROUP]:
                self._host.resctrl.converge(resctrl_shares(self.rules))
        except OSError as error:
            self._resctrl_problem = f"cannot set up the resctrl groups: {error.strerror}"

    def _converge(self, uid: str, *, changes_only: bool = False) -> None:
        if running := self.pods.get(uid):
            pod_uid = running.pod.uid
            grant = Grant(
                self.quotas.get(pod_uid), self.cpusets.cpus_for(running), self.burst_factors.get(pod_uid, 1)
            )
            self._writer.converge(uid, *plan_pod(running, self.rules, grant), changes_only=changes_only)

    def _name_of(self, owner: str) -> str:
        return f"pod {self.pods[owner].pod.key}" if owner in self.pods else owner


def _differing(before: Mapping[str, float], after: Mapping[str, float]) -> set[str]:
    return {uid for uid, _ in before.items() ^ after.items()}

"""Which CPUs each pod may run on, unless the kubelet's static CPU manager decides that."""

from collections.abc import Collection

from agent.enforcement.journal import Journal
from agent.features import Feature
from agent.kernel import files
from agent.kernel.host import Host
from agent.kernel.knobs import Knob
from agent.kernel.topology import Cpus
from agent.pods import RunningPod
from agent.values.pinning import PinRequest, Pins, pick, pin
from sublet.model.cpu_lists import parse_cpus
from sublet.model.pods import Pod
from sublet.model.tiers import CPU, QoS


def _wants_own_cpus(pod: Pod) -> bool:
    """Admission may never have seen it, and whole CPUs must not be less than it is allowed to use."""
    if pod.qos not in (QoS.LSE, QoS.LSR) or not pod.footprint.guaranteed:
        return False
    return (pod.cpu_milli - pod.footprint.overhead.get(CPU, 0)) % 1000 == 0 and pod.cpu_milli >= 1000


class Cpusets:
    def __init__(self, host: Host, journal: Journal) -> None:
        self.pins = Pins()
        self.be_cpus: Cpus | None = None  # while suppression narrows them
        self.problems: list[str] = []
        self._host, self._journal = host, journal
        self._managed_elsewhere: set[str] = set()
        effective = "cpuset.effective_cpus" if host.layout.version == 1 else "cpuset.cpus.effective"
        self.all = parse_cpus(files.read(host.layout.path(host.layout.kubepods, effective))) or host.cpus

    @property
    def obstacle(self) -> str | None:
        return "the kubelet's static CPU manager assigns the CPUs here" if self._managed_elsewhere else None

    def detect_cpu_manager(self, uid: str, running: RunningPod | None) -> None:
        """A container has a cpuset of its own, and not from us, only under a CPU manager."""
        self._managed_elsewhere.discard(uid)
        if running is not None:
            read, ours = self._host.knobs.read, self._journal.slots.get(uid, ())
            for cgroup in running.named:
                own = (cgroup, Knob.CPUSET) not in ours and read(cgroup, Knob.CPUSET)
                if own and own != read(running.group.path, Knob.CPUSET):
                    self._managed_elsewhere.add(uid)

    def repin(self, running_pods: Collection[RunningPod], active: frozenset[Feature]) -> bool:
        """Whether any pod's CPUs have changed."""
        # Not before a container has started, which shows whether a CPU manager is at work.
        asking = [
            each
            for each in running_pods
            if _wants_own_cpus(each.pod)
            and (each.named or each.pod.uid in self.pins.own)
            and Feature.CPU_PINNING in active
        ]
        asking.sort(key=lambda each: (each.pod.created_at, each.pod.uid))
        requests = [PinRequest(e.pod.uid, e.pod.qos, e.pod.cpu_milli // 1000, self._held(e)) for e in asking]
        before, self.pins = self.pins, pin(requests, self._host.cores, self.all)
        self.problems = [
            f"pod {each.pod.key} runs on the shared CPUs: too few are left to give it its own"
            for each in asking
            if each.pod.uid not in self.pins.own
        ]
        return self.pins != before

    def narrow_be(self, count: int | None) -> bool:
        """Whether that changes their CPUs. LSR's CPUs are the first that they lose."""
        pool = self.pins.be_pool or self.all
        shared = self.pins.ls_pool or self.all
        before, self.be_cpus = self.be_cpus, None
        if count is not None and count < len(pool):
            self.be_cpus = pick(self._host.cores, shared if count <= len(shared) else pool, count)
        return self.be_cpus != before

    def cpus_for(self, running: RunningPod) -> Cpus | None:
        if running.best_effort:
            return self.be_cpus or self.pins.be_pool
        return self.pins.own.get(running.pod.uid, self.pins.ls_pool)

    def _held(self, running: RunningPod) -> Cpus:
        """After a restart the kernel says where a pod was pinned, so that it need not move."""
        if running.pod.uid in self.pins.own:
            return self.pins.own[running.pod.uid]
        cgroup = next(iter(running.named)) if self._host.layout.version == 1 else running.group.path
        return parse_cpus(self._host.knobs.read(cgroup, Knob.CPUSET))

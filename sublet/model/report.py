"""What an agent measures (`Sample`), and the `NodeReport` resource through which it tells the cluster."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from msgspec import DecodeError, Struct, field, json

from sublet.model.errors import SubletError
from sublet.model.history import Summary
from sublet.model.objects import Object
from sublet.model.pods import Pod
from sublet.model.pressure import PressureReason
from sublet.model.tiers import Tier

KIND = "NodeReport"


class _Wire(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    pass


class Usage(_Wire, frozen=True):
    cpu_milli: int = 0
    memory_bytes: int = 0  # the working set: cache that the kernel can drop at once is left out

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.cpu_milli + other.cpu_milli, self.memory_bytes + other.memory_bytes)


class NodeUsage(_Wire, frozen=True):
    """Each pod is counted once. `system` is what no known pod accounts for."""

    system: Usage = Usage()
    production: Usage = Usage()
    mid_ls: Usage = field(default=Usage(), name="midLS")
    mid_be: Usage = field(default=Usage(), name="midBE")
    batch: Usage = Usage()
    free: Usage = Usage()

    @property
    def total(self) -> Usage:
        return self.system + self.production + self.mid_ls + self.mid_be + self.batch + self.free


@dataclass(frozen=True, slots=True)
class PodSample:
    pod: Pod
    usage: Usage
    throttled_share: float = 0.0  # of the scheduler periods in which it ran
    cpu_pressure: float | None = None  # share of time spent waiting for a CPU; None where it is not measured
    memory_pressure: float | None = None


@dataclass(frozen=True, slots=True)
class Sample:
    """One reading of a node. Pods that are not yet measured are absent, not zero."""

    taken_at: float  # Unix time
    seconds: float  # the span that CPU usage is averaged over
    usage: NodeUsage
    pods: Sequence[PodSample]


class Phase(StrEnum):
    ENFORCING = "Enforcing"
    UNPROTECTED = "Unprotected"  # the tiers' limits are off, or cannot be set on this host
    RESTORING = "Restoring"
    RESTORED = "Restored"  # none of our values is left in the kernel


class Support(StrEnum):
    ACTIVE = "active"
    OFF = "off"
    UNSUPPORTED = "unsupported"


class FeatureStatus(_Wire, frozen=True):
    state: Support
    cause: str = ""


class ThrottleCause(StrEnum):
    LIMIT = "OwnLimit"
    SUPPRESSED = "Suppressed"


class PodReport(_Wire, frozen=True):
    uid: str
    namespace: str
    name: str
    qos: str  # Koordinator's QoS class
    usage: Usage
    tier: Tier | None = None
    cpu_limit_milli: int | None = None  # its own limit, or less while it is suppressed
    throttled_percent: int = 0
    throttle_cause: ThrottleCause | None = None
    cpu_pressure_percent: int = 0


_decode_pods = json.Decoder(list[PodReport]).decode


def pack_pods(pods: Iterable[PodReport]) -> str:
    """JSON in a string: the API server walks every field of every write, and these would double its work."""
    return json.encode(list(pods)).decode()


class SuppressionReport(_Wire, frozen=True):
    policy: str
    reason: str
    be_limit_milli: int
    threshold_percent: float | None = None
    asked_by: str = ""  # the LS pod whose annotation set the threshold


class EvictionReport(_Wire, frozen=True):
    uid: str
    namespace: str
    name: str
    at: datetime
    reason: str
    message: str


class ReportStatus(_Wire, frozen=True):
    sampled_at: datetime
    phase: Phase
    usage: NodeUsage  # CPU is the mean since the last report; memory is the latest reading
    hot: tuple[PressureReason, ...] = ()
    cooling_until: datetime | None = None  # cleared, in a report of its own, when the time has come
    suppression: SuppressionReport | None = None
    packed_pods: str = field(default="[]", name="pods")
    evictions: tuple[EvictionReport, ...] = ()  # the latest few
    host: str = ""  # such as "cgroup v2, systemd"
    static_cpu_manager: bool = False  # the kubelet keeps tier pods off Guaranteed pods' cores
    features: Mapping[str, FeatureStatus] = {}
    problems: tuple[str, ...] = ()  # a refused policy, a full disk, a value that the kernel will not take
    history: Summary | None = None

    @property
    def pods(self) -> list[PodReport]:
        """Tier pods, then throttled and busy production pods, up to a limit. Unpacked at each use."""
        try:
            return _decode_pods(self.packed_pods)
        except (DecodeError, RecursionError) as error:
            raise SubletError(
                f"the pods in a {KIND} cannot be read ({error}); wait for its agent to write the next one"
            ) from error


class NodeReport(Object, kw_only=True):
    """Named after its node."""

    status: ReportStatus

"""Makes the kernel hold a plan, and undoes whatever of ours is no longer in it."""

import time
from dataclasses import dataclass

import structlog
from prometheus_client import Counter

from agent.enforcement.journal import Journal, Slot
from agent.kernel.knobs import Knob, Knobs, Value
from agent.values.rules import Plan

log = structlog.get_logger()
WRITES = Counter("sublet_agent_writes_total", "Values written to the kernel", ["knob"])
DRIFT = Counter("sublet_agent_drift_repairs_total", "Values that were overwritten, and put back", ["knob"])

_ORDER = {knob: index for index, knob in enumerate(Knob)}
_UNSET = object()
_READ_BACK_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class FailedWrite:
    owner: str
    errno: int | None
    cause: str
    attempts: int


class Writer:
    def __init__(self, knobs: Knobs, journal: Journal, *, dry_run: bool) -> None:
        self.journal, self.dry_run = journal, dry_run
        self.failures: dict[Slot, FailedWrite] = {}
        self._knobs = knobs
        self._settled: dict[Slot, Value] = {}  # wanted, and either last seen in the kernel or postponed
        self._foreign: dict[
            Slot, tuple[str, float]
        ] = {}  # what another has written, and when we first saw it
        self._slots: dict[str, set[Slot]] = {}  # by owner, so that its entries above go when it does

    @property
    def postponed(self) -> set[Slot]:
        """Those to `repair` again in a moment."""
        return self._foreign.keys() & self._settled.keys()

    def converge(self, owner: str, wanted: Plan, stock: Plan, *, changes_only: bool = False) -> None:
        """`stock` is what there would be without us, for every cgroup that the owner has now.

        With `changes_only`, a value that the kernel was last seen to hold is not read again.
        """
        targets = {(cgroup, knob): value for cgroup in wanted for knob, value in wanted[cgroup].items()}
        ours = {(c, knob) for (c, knob), value in targets.items() if value != stock[c].get(knob, _UNSET)}
        claimed = {(c, knob) for c, knob in self.journal.slots.get(owner, ()) if knob in stock.get(c, ())}
        undoing = {(c, knob): stock[c][knob] for c, knob in claimed - targets.keys()}
        # A claim is on disk before its value is in the kernel, and until that value is undone.
        self.journal.claim(owner, frozenset(claimed | ours))

        work = targets | undoing
        if changes_only:
            work = {slot: value for slot, value in work.items() if self._settled.get(slot, _UNSET) != value}
        ordered = sorted(work, key=lambda slot: (slot[0], _ORDER[slot[1]]))
        # The kernel wants a parent raised before its children, and lowered after them.
        failed = [slot for slot in ordered if self._set(slot, work[slot], undoing=slot in undoing)]
        for slot in reversed(failed):
            if error := self._set(slot, work[slot], undoing=slot in undoing):
                before = self.failures.get(slot)
                attempts = before.attempts + 1 if before else 1
                self.failures[slot] = FailedWrite(owner, error.errno, error.strerror or str(error), attempts)

        pending = claimed & self.failures.keys()
        self.journal.claim(owner, frozenset(ours | pending))
        self._keep(owner, targets.keys() | pending, undoing.keys() | self._slots.get(owner, set()))

    def forget(self, owner: str) -> None:
        """Its cgroups are gone."""
        self.journal.claim(owner, frozenset())
        self._keep(owner, set(), self._slots.get(owner, set()))

    def repair(self, slot: Slot) -> None:
        """Somebody has written this file, perhaps we ourselves. A failure is left for the next sweep."""
        if slot in self._settled:
            self._set(slot, self._settled[slot])

    def _keep(self, owner: str, kept: set[Slot], known: set[Slot]) -> None:
        """Forget what is known of the owner's other slots."""
        for slot in known - kept:
            self._settled.pop(slot, None)
            self._foreign.pop(slot, None)
            self.failures.pop(slot, None)
        self._slots[owner] = kept
        if not kept:
            del self._slots[owner]

    def _may_yet_be_read_back(self, slot: Slot) -> bool:
        """Writing between another's write and its check would fail a container's start."""
        if not self._knobs.is_read_back(slot[1]):
            return False
        held, now = self._knobs.read(*slot), time.monotonic()
        if slot not in self._foreign or self._foreign[slot][0] != held:
            self._foreign[slot] = held, now
        return now - self._foreign[slot][1] < _READ_BACK_SECONDS

    def _set(self, slot: Slot, value: Value, *, undoing: bool = False) -> OSError | None:
        """Write the value unless the kernel holds it already. Returns the kernel's refusal, if any."""
        cgroup, knob = slot
        unchanged = self._settled.pop(slot, _UNSET) == value
        try:
            if self.dry_run:
                if not unchanged and not self._knobs.holds(cgroup, knob, value):
                    log.info("would write", cgroup=cgroup, knob=knob.value, value=str(value))
            elif not self._knobs.holds(cgroup, knob, value):
                if unchanged and slot not in self._foreign:
                    DRIFT.labels(knob).inc()
                if not undoing and self._may_yet_be_read_back(slot):
                    self._settled[slot] = value
                    return None
                self._knobs.write(cgroup, knob, value)
                WRITES.labels(knob).inc()
                # Otherwise our own write would call for a repair, and so on without end.
                if not self._knobs.holds(cgroup, knob, value):
                    return OSError(None, "it reads back as something else")
            self._settled[slot] = value
            self._foreign.pop(slot, None)
        except FileNotFoundError:
            pass  # not made yet, or just removed; the tree will tell
        except OSError as error:
            return error
        self.failures.pop(slot, None)
        return None

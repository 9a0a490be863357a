"""Which values in the kernel are ours, kept on disk so that they can be undone after a crash."""

from pathlib import Path
from typing import Literal

import msgspec
import structlog

from agent.kernel.knobs import Knob
from agent.state_dir import remove, write_atomically, write_problem

Slot = tuple[str, Knob]  # a cgroup's knob

log = structlog.get_logger()


class _Entry(msgspec.Struct):
    version: Literal[1]
    slots: frozenset[Slot]


class Journal:
    """One small file for each owner, which is a pod's UID or the name for the groups above the pods.

    With a full disk it carries on in memory, and catches up later. Nothing is synced: a crash of the host
    also empties the cgroups.
    """

    def __init__(self, directory: Path | None) -> None:
        self.slots: dict[str, frozenset[Slot]] = {}  # by owner
        self.problem: str | None = None
        self._directory = directory
        self._unsaved: set[str] = set()
        for file in directory.glob("*.json") if directory else ():
            try:
                self.slots[file.stem] = msgspec.json.decode(file.read_bytes(), type=_Entry).slots
            except (OSError, msgspec.DecodeError) as error:
                # Enforcing the pod claims the same slots again, so nothing is lost.
                log.warning("journal entry unreadable", file=str(file), cause=str(error))
                self._unsaved.add(file.stem)

    def claim(self, owner: str, slots: frozenset[Slot]) -> None:
        if slots != self.slots.get(owner, frozenset()):
            if slots:
                self.slots[owner] = slots
            else:
                del self.slots[owner]
            self._save(owner)

    def catch_up(self) -> None:
        for owner in list(self._unsaved):
            if not self._save(owner):
                break

    def _save(self, owner: str) -> bool:
        if self._directory is None:
            return True
        file = self._directory / f"{owner}.json"
        try:
            if owner in self.slots:
                write_atomically(file, msgspec.json.encode(_Entry(1, self.slots[owner])))
            else:
                remove(file)
        except OSError as error:
            self._unsaved.add(owner)
            self.problem = write_problem(self._directory.parent, error)
            return False
        self._unsaved.discard(owner)
        if not self._unsaved:
            self.problem = None
        return True

"""The leader's merging of the nodes' windows into usage profiles, which it stores."""

import zlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager

import numpy as np
import structlog

from sublet.capacity.inputs import Inputs, Report
from sublet.capacity.publisher import WRITES
from sublet.capacity.workloads import Workloads
from sublet.cluster.pacing import Pacer
from sublet.model.durations import DAY, HOUR
from sublet.model.errors import SubletError
from sublet.model.history import Window

SaveProfiles = Callable[[str, list[str], bytes], Awaitable[None]]

log = structlog.get_logger()

SETS = 64
_WORKLOADS_PER_SET = 1500  # under 1 MiB with the longest names; those seen longest ago make way
_ROUTINE_SECONDS = HOUR
_NEWS = 1.25  # the growth of a profile's age or peak that does not wait for the routine write
_KEPT_SECONDS = (2 * DAY, 35 * DAY)  # after a workload's last pod; in between, 30 times its age


def set_of(workload: str) -> str:
    return f"profiles-{zlib.crc32(workload.encode()) % SETS:02}"


class ProfileKeeper:
    """Works on a copy: offers use only what is stored, so that the leader's agree with everyone's."""

    def __init__(self, inputs: Inputs, save: SaveProfiles) -> None:
        self._inputs, self._save = inputs, save
        self._merged = Workloads()
        self._members: dict[str, set[str]] = {}
        self._windows: dict[str, Window] = {}
        self._unsaved: dict[str, bool] = {}  # by set: whether it holds news
        self._saved_at: dict[str, float] = {}

    async def keep(self, now: float) -> None:
        """Merge the windows that have come in, and write at most one set."""
        pacer = Pacer()
        for name in self._inputs.profile_sets.keys() - self._members.keys():
            if stored := self._inputs.profile_sets.get(name):
                self._merged.replace(None, stored)
                self._members[name] = set(stored.workloads)
                await pacer.rest()
        while self._windows:
            self._merge(*self._windows.popitem(), now)
            if pacer.due():
                await pacer.rest()
        soon = self._inputs.colocation.scoped.cluster.window_seconds
        for name, has_news in self._unsaved.items():
            if now - self._saved_at.get(name, -np.inf) >= (soon if has_news else _ROUTINE_SECONDS):
                await self._store(name, now)
                return
        # A set that none of its workloads wakes would hold them for ever.
        for name, members in self._members.items():
            if members and now - self._saved_at.setdefault(name, now - soon) >= DAY:
                self._unsaved.setdefault(name, False)

    def following(self) -> AbstractContextManager[None]:
        """Starts with the windows that are there: the last leader may not have stored them."""
        for report in self._inputs.reports.values():
            self._report_changed(None, report)
        return self._inputs.reports.following(self._report_changed)

    def _report_changed(self, old: Report | None, new: Report | None) -> None:
        before, after = (r.status.history.window if r and r.status.history else None for r in (old, new))
        if new and after and after != before:
            self._windows[new.node] = after

    def _merge(self, node: str, window: Window, now: float) -> None:
        try:
            workloads = self._merged.observe(window, now)
        except SubletError as error:
            log.warning("usage window not understood", node=node, cause=str(error))
            return
        merged, stored = (
            each.profiles.records.take(each.rows_of(workloads))
            for each in (self._merged, self._inputs.workloads)
        )
        period = self._inputs.colocation.scoped.cluster.profile_period_seconds
        news = (merged["observed_s"] > _NEWS * stored["observed_s"]) | (
            merged["peak"] > _NEWS * stored["peak"]
        ).any(1)
        news |= (merged["observed_s"] >= period) & (stored["observed_s"] < period)
        for workload, is_news in zip(workloads, news.tolist(), strict=True):
            name = set_of(workload)
            self._members.setdefault(name, set()).add(workload)
            self._unsaved[name] = is_news or self._unsaved.get(name, False)

    async def _store(self, name: str, now: float) -> None:
        members = sorted(self._members[name])
        records = self._merged.profiles.records.take(self._merged.rows_of(members))
        unseen = now - records["seen_at"]
        keeps = unseen <= np.clip(30 * records["observed_s"], *_KEPT_SECONDS)
        keeps[np.argsort(unseen)[_WORKLOADS_PER_SET:]] = False
        kept = [workload for workload, keep in zip(members, keeps.tolist(), strict=True) if keep]
        self._merged.forget(self._members[name].difference(kept))
        self._members[name] = set(kept)
        await self._save(name, kept, self._merged.pack(kept))
        WRITES.labels("ProfileSet").inc()
        del self._unsaved[name]
        self._saved_at[name] = now

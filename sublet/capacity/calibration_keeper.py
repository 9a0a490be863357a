"""The leader's checking of each forecast against what came after it, whichever method made it."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator

from sublet.capacity.book import Book
from sublet.capacity.forecast.features import Outlooks
from sublet.capacity.forecast.learner import Learner
from sublet.capacity.inputs import Report, calibration_name
from sublet.capacity.publisher import WRITES
from sublet.capacity.survey import Survey
from sublet.model.outlook import Calibration

SaveCalibration = Callable[[str, Calibration], Awaitable[None]]

_SURVEYS_KEPT = 2048  # while a write hangs; about a minute's reports from the largest cluster


class CalibrationKeeper:
    def __init__(self, book: Book, save: SaveCalibration) -> None:
        self._book, self._save = book, save
        self._learners: dict[str, Learner] = {}  # by calibration name
        self._saved: dict[str, Calibration] = {}
        self._reported: set[str] = set()  # nodes whose latest report has not been surveyed
        self._surveys: deque[tuple[Survey, list[bool]]] = deque(maxlen=_SURVEYS_KEPT)
        self._followed: dict[int, tuple[str, str]] = {}  # by row: the node's UID and its calibration's name

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """It learns from the book's surveys, so that no report is surveyed twice."""
        self._book.listeners.append(self._surveyed)
        try:
            with self._book.inputs.reports.following(self._report_changed):
                yield
        finally:
            self._book.listeners.remove(self._surveyed)

    async def keep(self, now: float) -> None:
        while self._surveys:
            await self._learn(*self._surveys.popleft(), now)
        if len(self._learners) > 1:
            in_use = {name for _, name in self._followed.values()}
            self._learners = {name: self._learners[name] for name in in_use}
        for name, learner in self._learners.items():
            if learner.calibration is not self._saved.get(name):
                await self._save(name, learner.calibration)
                WRITES.labels("Calibration").inc()
                self._saved[name] = learner.calibration

    def _report_changed(self, old: Report | None, new: Report | None) -> None:
        if new is not None:
            self._reported.add(new.node)
        elif old is not None:
            self._reported.discard(old.node)

    def _surveyed(self, found: Survey) -> None:
        has_news = [node.name in self._reported for node in found.nodes]
        self._reported.difference_update(node.name for node in found.nodes)
        if any(has_news):
            self._surveys.append((found, has_news))

    async def _learn(self, found: Survey, has_news: list[bool], now: float) -> None:
        names = [calibration_name(policy) for policy in found.policies]
        for row, node, name in zip(found.rows.tolist(), found.nodes, names, strict=True):
            before = self._followed.get(row)
            if before not in (None, (node.uid, name)):
                self._learners[before[1]].forget(row)
            self._followed[row] = node.uid, name
        for name, policy in dict(zip(names, found.policies, strict=True)).items():
            if name not in self._learners:
                saved = self._book.inputs.calibration(policy)
                self._learners[name] = Learner(policy.risk, policy.horizon_seconds, saved)
            chosen = found.outlooks.reported & has_news & [each == name for each in names]
            outlooks = Outlooks(found.outlooks.features, chosen)
            # In a thread, since now and then it refits.
            await asyncio.to_thread(
                self._learners[name].observe,
                now,
                found.rows,
                outlooks,
                found.occupants.sums,
                found.loads.forecast,
            )

"""Waking pods that only the extender kept out.

The scheduler hears nothing when our own view changes (a watch catches up, a node cools), and would leave
such a pod for five minutes.
"""

from collections.abc import Awaitable, Callable

import numpy as np

from extender.ledgers import Ledgers
from extender.shortlist import SHORTLIST_FROM
from extender.verbs import Extender
from sublet.cluster.errors import ApiError
from sublet.cluster.pacing import Pacer
from sublet.model.arrays import Rows
from sublet.model.pods import Pod
from sublet.model.state import ClusterState

_LOOKS_PER_PASS = 200
_WAKES_PER_PASS = 50
# The scheduler samples at least a twentieth of the nodes. After that many tries, the room that we see is
# on nodes that the pod may not use.
_EAGER_WAKES = 20
_PATIENT_SECONDS = 60


class Waker:
    def __init__(
        self, state: ClusterState, extender: Extender, wake: Callable[[Pod], Awaitable[None]]
    ) -> None:
        self._state, self._extender, self._wake = state, extender, wake
        self._wakes: dict[str, tuple[int, float]] = {}  # by pod: how many, and when the last was
        state.pods.listen(self._pod_changed)

    async def wake_those_that_fit(self) -> None:
        """Pods take turns: one that has been looked at goes to the back."""
        waiting, pacer, woken = self._extender.turned_away, Pacer(), 0
        # A pod that the watch has not brought yet keeps its place.
        for key in [key for key in waiting if self._state.pods.get(key)][:_LOOKS_PER_PASS]:
            pod, rows = self._state.pods.get(key), waiting.pop(key, None)
            if pod is None or rows is None or not _is_pending(pod):
                continue
            wakes, last = self._wakes.get(key, (0, 0.0))
            now = self._extender.clock()
            if (wakes < _EAGER_WAKES or now - last >= _PATIENT_SECONDS) and self._fits(pod, rows):
                self._wakes[key] = wakes + 1, now
                try:
                    await self._wake(pod)
                except ApiError:
                    waiting.setdefault(key, rows)
                    raise
                if (woken := woken + 1) == _WAKES_PER_PASS:
                    return
            else:
                waiting[key] = rows
            if pacer.due():
                await pacer.rest()

    def _fits(self, pod: Pod, rows: Rows) -> bool:
        # So many candidates were only a sample, and the next attempt samples others. An unknown node's row
        # says nothing about which node it was.
        if len(rows) >= SHORTLIST_FROM or not rows.all():
            rows = np.flatnonzero(self._state.exists)
        return bool(self._extender.judge(pod, Ledgers(self._state, rows))[0].any())

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old is not None and _is_pending(old) and not (new and _is_pending(new)):
            self._extender.turned_away.pop(old.key, None)
            self._wakes.pop(old.key, None)


def _is_pending(pod: Pod) -> bool:
    return not pod.node and not pod.terminating

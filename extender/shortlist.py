"""Naming the winner in `/filter`, which spares the scheduler its scoring and a second call.

That takes a choice away from the scheduler, so it is done only where nobody has a preference to weigh.
"""

from collections import Counter

import numpy as np

from sublet.model.arrays import Floats, Rows
from sublet.model.constraints import Constraints
from sublet.model.names import SCHEDULER_NAMES
from sublet.model.nodes import Node
from sublet.model.pods import Pod
from sublet.model.selectors import Selector
from sublet.model.state import ClusterState

SHORTLIST_FROM = 100  # candidates; the scheduler starts to sample nodes at the same size
_UNSEEN_SECONDS = 30.0  # the scheduler runs ahead of its binds; one not seen by now has failed


class Shortlist:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._won_at = np.zeros(state.row_count)
        self._softly_tainted = np.zeros(state.row_count, dtype=np.bool_)
        self._minders: Counter[int] = Counter()  # placed pods that mind their neighbours, by constraints
        self._minded: dict[int, list[Selector]] = {}
        self._last_verdict: tuple[object, bool] | None = None
        state.pods.listen(self._pod_changed)
        state.nodes.listen(self._node_changed)

    def applies(self, pod: Pod, candidates: int) -> bool:
        return (
            candidates >= SHORTLIST_FROM
            and pod.scheduler in SCHEDULER_NAMES  # another scheduler may score by plugins of its own
            and not pod.constraints.has_preferences
            and not self._is_minded(pod)
        )

    def winner(self, pod: Pod, rows: Rows, scores: Floats, now: float) -> int | None:
        """An index into `rows`, or None to leave the choice to the scheduler."""
        self._won_at = self._state.sized(self._won_at)
        self._softly_tainted = self._state.sized(self._softly_tainted)
        tainted = self._softly_tainted.take(rows)
        if np.count_nonzero(tainted):
            if any(t.effect in ("", "PreferNoSchedule") for t in pod.constraints.tolerations):
                return None
            scores = scores - 4 * tainted
        # A winner's scores do not count its new pod yet, so it goes to the back, the latest last.
        unseen = np.maximum(self._won_at.take(rows) + (_UNSEEN_SECONDS - now), 0) / _UNSEEN_SECONDS
        best = int((scores - np.sign(unseen) - unseen).argmax())
        self._won_at[rows[best]] = now
        return best

    def _is_minded(self, pod: Pod) -> bool:
        if self._last_verdict is None or self._last_verdict[0] is not pod.labels:
            minded = any(s.matches(pod.labels) for selectors in self._minded.values() for s in selectors)
            self._last_verdict = (pod.labels, minded)
        return self._last_verdict[1]

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and new.node and old is not None and not old.node:
            self._won_at = self._state.sized(self._won_at)
            self._won_at[self._state.row_of(new.node)] = 0
        if new is not None and new.constraints.minded and new.holds_node:
            self._count(new.constraints, +1)
        if old is not None and old.constraints.minded and old.holds_node:
            self._count(old.constraints, -1)

    def _count(self, constraints: Constraints, change: int) -> None:
        key = id(constraints)
        self._minders[key] += change
        if not self._minders[key]:
            del self._minders[key], self._minded[key]
            self._last_verdict = None
        elif key not in self._minded:
            self._minded[key] = constraints.minded
            self._last_verdict = None

    def _node_changed(self, _: Node | None, new: Node | None) -> None:
        if new is not None:
            self._softly_tainted = self._state.sized(self._softly_tainted)
            tainted = any(taint.effect == "PreferNoSchedule" for taint in new.taints)
            self._softly_tainted[self._state.row_of(new.name)] = tainted

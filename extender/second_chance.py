"""Waking pods that only the extender kept out.

The scheduler hears nothing when our own view changes (a watch catches up, a node cools), and would leave
such a pod for five minutes.
"""

import numpy as np

from extender.ledgers import Ledgers
from extender.shortlist import SHORTLIST_FROM
from extender.verbs import Extender
from sublet.cluster.api import Api
from sublet.cluster.pods import wake
from sublet.cluster.watch import Pacer
from sublet.model.state import ClusterState

_WAKES_PER_PASS = 50


async def wake_those_that_fit(api: Api, state: ClusterState, extender: Extender) -> None:
    pacer, woken = Pacer(), 0
    for key, rows in list(extender.turned_away.items()):
        pod = state.pods.get(key)
        if pod is None or pod.node or pod.terminating:
            extender.turned_away.pop(key, None)
            continue
        # So many candidates were only a sample, and the next attempt samples others. An unknown node's row
        # says nothing about which node it was.
        unsure = len(rows) >= SHORTLIST_FROM or not rows.all()
        fits, _ = extender.judge(pod, Ledgers(state, np.flatnonzero(state.exists) if unsure else rows))
        if fits.any():
            await wake(api, pod)
            extender.turned_away.pop(key, None)
            if (woken := woken + 1) == _WAKES_PER_PASS:
                return
        if pacer.due():
            await pacer.rest()

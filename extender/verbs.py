"""`/filter`, `/prioritize` and `/preempt`: bytes in, a status and bytes out."""

import time
from itertools import compress

import msgspec
import numpy as np
from msgspec import Raw, Struct
from prometheus_client import Counter

from extender import wire
from extender.advisor import Advisor, Victims
from extender.ledgers import SHORT_OF, Ledgers, Unfit
from extender.preemption import may_displace
from extender.shortlist import Shortlist
from extender.spread import SpreadAdvisor
from sublet.model.arrays import Floats, Mask, Rows
from sublet.model.errors import SubletError
from sublet.model.nodes import read_node
from sublet.model.pods import Pod, read_pod
from sublet.model.reasons import Reason
from sublet.model.state import ClusterState

REFUSALS = Counter("sublet_filter_refusals_total", "Nodes refused to a pod by /filter", ["reason"])

MAX_SCORE = 10
_LEAST_SPREAD = 0.1  # smaller differences between nodes are not stretched over the whole scale
_TURNED_AWAY_KEPT = 2048
_PREEMPTION_HELPS = frozenset(SHORT_OF.values())
_encode = msgspec.json.Encoder().encode


class _HostScore(Struct, rename="pascal", gc=False):
    host: str
    score: int


class _Filtered(Struct, rename="pascal"):
    nodes: dict[str, list[Raw]] | None = None
    node_names: list[str] | None = None
    failed_nodes: dict[str, Reason] = {}
    failed_and_unresolvable_nodes: dict[str, Reason] = {}
    error: str = ""


class Extender:
    def __init__(self, state: ClusterState) -> None:
        self.advisors: list[Advisor] = [SpreadAdvisor(state)]
        self.synced = False
        self.turned_away: dict[str, Rows] = {}  # pods refused every candidate, and those candidates
        self.clock = time.monotonic
        self._state = state
        self._shortlist = Shortlist(state)

    async def filter(self, body: bytes) -> tuple[int, bytes]:
        try:
            return 200, _encode(self._filter(body))
        except SubletError as error:
            return refusal(body, str(error), 200)  # the scheduler shows `Error` only with this status

    async def prioritize(self, body: bytes) -> tuple[int, bytes]:
        try:
            pod, names, ledgers = self._read(wire.decode(body, wire.Candidates))
        except SubletError as error:
            return refusal(body, str(error))
        points = self._points(pod, ledgers).tolist() if self.synced and names else [0] * len(names)
        return 200, _encode(list(map(_HostScore, names, points)))

    async def preempt(self, body: bytes) -> tuple[int, bytes]:
        try:
            return 200, _encode({"NodeNameToMetaVictims": self._preempt(wire.decode(body, wire.Preemption))})
        except SubletError as error:
            return refusal(body, str(error))

    def judge(self, pod: Pod, ledgers: Ledgers) -> tuple[Mask, list[tuple[Reason, Mask]]]:
        """The candidates that may take the pod, and the others under the first reason that refuses them."""
        fits = np.ones(len(ledgers.rows), dtype=np.bool_)
        if _is_never_refused(pod):
            return fits, []
        verdicts = list(ledgers.refusals(pod))
        if not pod.is_production:
            # An advisor's reason comes first: a closed node also looks full.
            verdicts[:0] = [v for advisor in self.advisors for v in advisor.refusals(pod, ledgers.rows)]
        refused = []
        for reason, mask in verdicts:
            if np.count_nonzero(mask) and np.count_nonzero(first := mask & fits):
                refused.append((reason, first))
                fits ^= first
        return fits, refused

    def _read(self, arguments: wire.Candidates) -> tuple[Pod, list[str], Ledgers]:
        names, nodes = arguments.node_names, None
        if arguments.nodes is not None and (arguments.nodes.items or names is None):
            nodes = [read_node(node) for node in arguments.nodes.items or ()]
            names = [node.name for node in nodes]
        if names is None:
            raise SubletError("the request names no candidates; send NodeNames or Nodes")
        return read_pod(arguments.pod), names, Ledgers(self._state, self._state.rows_of(names), nodes)

    def _filter(self, body: bytes) -> _Filtered:
        arguments = wire.decode(body, wire.Candidates)
        pod, names, ledgers = self._read(arguments)
        if not self.synced and not _is_never_refused(pod):
            raise SubletError("Sublet has not finished reading the cluster; the scheduler will try again")
        fits, refused = self.judge(pod, ledgers)
        for reason, mask in refused:
            REFUSALS.labels(reason).inc(int(np.count_nonzero(mask)))
        fitting = fits.nonzero()[0]
        by_name = names is arguments.node_names
        # Only a stored pod is really being scheduled; a person with curl expects every node that fits.
        if arguments.pod.metadata.resource_version and not pod.is_production:
            if refused and not len(fitting):
                self._turn_away(pod, ledgers.rows)
            elif by_name and (winner := self._winner(pod, ledgers.rows[fitting])) is not None:
                return _Filtered(node_names=[names[fitting[winner]]])

        reply = _Filtered(node_names=list(compress(names, fits.tolist())) if refused else names)
        if not by_name:
            reply.nodes = {"items": list(compress(wire.nodes_as_sent(body), fits.tolist())) if names else []}
        for reason, mask in refused:
            failed = (
                reply.failed_nodes if reason in _PREEMPTION_HELPS else reply.failed_and_unresolvable_nodes
            )
            failed.update(dict.fromkeys(compress(names, mask.tolist()), reason))
        return reply

    def _winner(self, pod: Pod, rows: Rows) -> int | None:
        if not self._shortlist.applies(pod, len(rows)):
            return None
        scores = self._scores(pod, rows, Ledgers(self._state, rows).scores(pod))
        return self._shortlist.winner(pod, rows, scores, self.clock())

    def _turn_away(self, pod: Pod, rows: Rows) -> None:
        self.turned_away[pod.key] = rows
        if len(self.turned_away) > _TURNED_AWAY_KEPT:
            del self.turned_away[next(iter(self.turned_away))]

    def _scores(self, pod: Pod, rows: Rows, room: Floats) -> Floats:
        total, weight = room, 1.0
        for advisor in self.advisors:
            if (scores := advisor.scores(pod, rows)) is not None:
                total, weight = total + advisor.weight * scores, weight + advisor.weight
        return total / weight

    def _points(self, pod: Pod, ledgers: Ledgers) -> Rows:
        """The best candidate gets 10. The scale is coarse, so it is spent on the differences there are."""
        room = ledgers.scores(pod)
        scores = self._scores(pod, ledgers.rows, room)
        best = scores.max()
        behind = (best - scores) * (MAX_SCORE / max(best - scores.min(), _LEAST_SPREAD))
        points: Rows = (MAX_SCORE + 0.5 - behind).astype(np.intp) * (room > 0)
        return points

    def _preempt(self, arguments: wire.Preemption) -> dict[str, wire.MetaVictims]:
        pod = read_pod(arguments.pod)
        allowed: dict[str, tuple[wire.MetaVictims, list[Pod]]] = {}
        for node, whole in (arguments.node_name_to_victims or {}).items():
            victims = [read_pod(victim) for victim in whole.pods or ()] if whole else []
            if whole and victims and may_displace(pod, victims):
                named = wire.MetaVictims([wire.MetaPod(victim.uid) for victim in victims], whole.violations)
                allowed[node] = named, victims
        for node, meta in (arguments.node_name_to_meta_victims or {}).items():
            on_node = {other.uid: other for other in self._state.pods_on(node)}
            known = [on_node.get(victim.uid) for victim in meta.pods or ()] if meta else []
            if meta and known and may_displace(pod, known):
                allowed[node] = meta, [victim for victim in known if victim]
        futile = self._is_futile(pod, self._state.rows_of(list(allowed)), [v for _, v in allowed.values()])
        return {node: named for node, (named, _) in compress(allowed.items(), ~futile)}

    def _is_futile(self, pod: Pod, rows: Rows, victims: Victims) -> Mask:
        """Where `/filter` would still refuse the pod once the victims had died."""
        futile = np.zeros(len(rows), dtype=np.bool_)
        for advisor in () if pod.is_production else self.advisors:
            for _, mask in advisor.refusals(pod, rows, victims):
                futile |= mask
        return futile | dict(Ledgers(self._state, rows).refusals(pod)).get(Unfit.POD_SLOTS, False)


def refusal(_: bytes, message: str, code: int = 400) -> tuple[int, bytes]:
    return code, _encode({"Error": message})


def _is_never_refused(pod: Pod) -> bool:
    """Production, unless it asks for a tier's resources, which only a hand-written pod can."""
    return pod.is_production and not pod.asks_for_tier_resources

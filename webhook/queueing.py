"""Admission to the queues: whether a queue takes it, and whether it must wait."""

from dataclasses import replace

import msgspec

from sublet.model.errors import quoted
from sublet.model.objects import Json, PodObject
from sublet.model.pods import Pod, read_pod
from sublet.queues.applications import Stage
from sublet.queues.config import ROOT, User
from sublet.queues.placement import is_unplaced, may_submit, place, place_existing
from sublet.queues.tickets import (
    GATE,
    QUEUE,
    QUEUED,
    SparkRole,
    Ticket,
    application_id,
    asks_for_queue,
    is_queued,
    marks_of,
    read_ticket,
    ticket_of,
)
from sublet.queues.tracker import Tracker
from sublet.queues.verdicts import why_not_resize
from webhook.admission import Admission, Refusal
from webhook.submitters import Submitters


class Queueing:
    def __init__(self, tracker: Tracker, submitters: Submitters) -> None:
        self._tracker, self._sources, self._submitters = tracker, tracker.sources, submitters

    def mutate(self, admission: Admission) -> None:
        pod = admission.read()
        if not is_queued(pod):
            return
        ticket = read_ticket(marks_of(pod.labels, pod.annotations))
        creator = self._submitters.creator_of(admission, pod, ticket)
        user = self._submitters.stamp_pod(admission, pod, creator)
        if pod.is_production:
            admission.annotate(QUEUED, "true")
        if self._sources.is_configured:
            self._check_queue(admission, pod, ticket, user, creator)
        admission.warnings += self._sources.namespace(pod.namespace).problems
        if GATE not in pod.gates and self._may_have_to_wait(pod, ticket):
            _gate(admission.pod["spec"])

    def validate(self, admission: Admission) -> None:
        if admission.old is None:
            return
        old, new = read_pod(msgspec.convert(admission.old, PodObject)), admission.read()
        if GATE in old.gates and GATE not in new.gates:
            raise Refusal(f"only Sublet removes the gate {GATE}; see `sublet explain pod/{old.name}`")
        if not (is_queued(old) or is_queued(new)):
            return
        changed = set(marks_of(old.labels, old.annotations)) ^ set(marks_of(new.labels, new.annotations))
        if changed:
            raise Refusal(f"{min(changed)[0]} is fixed once a pod is created; create a new pod instead")
        if admission.subresource == "resize":
            self._check_growth(old, new)

    def _check_queue(
        self, admission: Admission, pod: Pod, ticket: Ticket, user: User, creator: Pod | None
    ) -> None:
        """A pod that joins a running application need not name its queue, but must be allowed in it."""
        config, name = self._sources.config, application_id(pod, ticket)
        if creator is not None:
            first = ticket_of(creator)
            if name == application_id(creator, first) and ticket.queue in ("", first.queue):
                return  # even if the queue has been closed since: the application has to finish
        application = self._tracker.engine.registry.application_for(pod, replace(ticket, user=user))
        if application is not None and (application.live or ticket.role is SparkRole.EXECUTOR):
            leaf, named = application.leaf, application.named_queue
            if not is_unplaced(leaf.path) and not may_submit(config, leaf.path, user):
                raise Refusal(
                    f"application {quoted(name)} runs in {leaf.name}, and user {quoted(user.name)} "
                    "is not in its submitacl; use another application ID"
                )
            if named and ticket.application and not ticket.queue:  # a new leader may not see the first pod
                admission.annotate(QUEUE, named)
            if ticket.queue in ("", named):
                return
        submission = self._sources.submission(pod.namespace, ticket.queue, user)
        # A queues.yaml that is written for batch jobs must not stop the services that it never mentions.
        if _wants_queue(pod, ticket) or not is_unplaced(place_existing(config, submission)):
            place(config, submission)

    def _may_have_to_wait(self, pod: Pod, ticket: Ticket) -> bool:
        """A gate costs an API write, so a pod that nothing could hold back gets none."""
        sources = self._sources
        return bool(
            sources.is_configured
            or self._tracker.is_contended  # or it would pass those who wait for room on the nodes
            or ticket.role is SparkRole.DRIVER
            or ticket.gang
            or ticket.is_grouped
            or sources.namespace(pod.namespace).terms
            or sources.quota_entries(pod)
        )

    def _check_growth(self, old: Pod, new: Pod) -> None:
        ask = self._tracker.engine.registry.asks.get(old.uid)
        if ask and ask.stage is Stage.RELEASED and (cause := why_not_resize(ask, new.requests)):
            raise Refusal(f"{cause}; resize it when others have ended")


def _wants_queue(pod: Pod, ticket: Ticket) -> bool:
    """A `queue` label may mean something else, unless it is a path or stands beside an application's ID."""
    names_one = ticket.queue.lower().startswith(f"{ROOT}.") or bool(ticket.queue and ticket.application)
    return names_one or asks_for_queue(pod.scheduler, pod.labels, pod.annotations)


def _gate(spec: Json) -> None:
    spec["schedulingGates"] = [*(spec.get("schedulingGates") or ()), {"name": GATE}]
    if node := spec.pop("nodeName", None):
        _require_node(spec, node)


def _require_node(spec: Json, node: str) -> None:
    """A pod with `nodeName` may have no gate, so it names its node as a DaemonSet's pods do."""
    rule = spec
    for key in ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution"):
        rule[key] = rule.get(key) or {}
        rule = rule[key]
    named = {"key": "metadata.name", "operator": "In", "values": [node]}
    rule["nodeSelectorTerms"] = [
        term | {"matchFields": [*(term.get("matchFields") or ()), named]}
        for term in rule.get("nodeSelectorTerms") or [{}]
    ]

"""Admission to the queues: who submitted the pod, whether a queue takes it, and whether it must wait."""

from dataclasses import replace

import msgspec

from sublet.model.errors import quoted
from sublet.model.objects import Json, PodObject
from sublet.model.pods import Pod, read_pod
from sublet.model.tiers import Tier, tier_of
from sublet.queues.applications import Stage
from sublet.queues.config import NOBODY, ROOT, User
from sublet.queues.placement import is_unplaced, may_submit, place, place_admitted
from sublet.queues.tickets import (
    GATE,
    QUEUE,
    QUEUED,
    USER_INFO,
    SparkRole,
    Ticket,
    application_id,
    asks_for_queue,
    is_queued,
    marks_of,
    read_ticket,
    read_user,
    ticket_of,
    write_user,
)
from sublet.queues.tracker import Tracker
from sublet.queues.verdicts import why_not_resize
from webhook.admission import Admission, Refusal
from webhook.workloads import TEMPLATE_PATHS

_SERVICE_ACCOUNT = "system:serviceaccount:"


class Queueing:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._sources = tracker, tracker.sources

    def mutate(self, admission: Admission) -> None:
        pod = admission.read()
        if not is_queued(pod):
            return
        requester = _requester(admission)
        ticket = read_ticket(marks_of(pod.labels, pod.annotations))
        creator = self._creator(pod, ticket, requester)
        user = ticket_of(creator).user if creator else self._submitter(pod, requester)
        _stamp(admission, user)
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

    def mutate_template(self, admission: Admission) -> None:
        """A controller creates the pods, so the template has to say who submitted the workload."""
        requester = _requester(admission)
        if self._sources.speaks_for_others(requester):
            return
        if admission.old is not None and _unstamped(admission.old) == _unstamped(admission.pod):
            # Any change to a template starts a rollout, so one that is otherwise the same keeps its stamp.
            _restore_stamp(admission, Admission(admission.old).annotations.get(USER_INFO))
        elif USER_INFO in admission.annotations or _would_be_queued(admission):
            _stamp(admission, requester)

    def _creator(self, pod: Pod, ticket: Ticket, requester: User) -> Pod | None:
        """The running pod that is creating this one, as a Spark driver does its executors."""
        if not requester.name.startswith(f"{_SERVICE_ACCOUNT}{pod.namespace}:"):
            return None
        creator = None
        if pod.owner is not None and pod.owner.kind == "Pod":
            creator = self._sources.state.pods.get(f"{pod.namespace}/{pod.owner.name}")
        elif ticket.role is SparkRole.EXECUTOR:
            application = self._tracker.engine.registry.application_for(pod, ticket)
            driver = application.spark.driver if application and application.spark else None
            creator = driver.pod if driver else None
        is_its_own = creator is not None and _account_of(creator).name == requester.name
        return creator if is_its_own and creator and is_queued(creator) and not creator.finished else None

    def _submitter(self, pod: Pod, requester: User) -> User:
        stamped = read_user(pod.annotations.get(USER_INFO, ""))
        if self._sources.speaks_for_others(requester):
            return stamped or _account_of(pod)
        # Some clusters run their controllers as the superuser, who could impersonate anyone in any case.
        is_controller = (
            "system:masters" in requester.groups and pod.owner and pod.owner.kind in TEMPLATE_PATHS
        )
        return stamped if is_controller and stamped else requester

    def _check_queue(
        self, admission: Admission, pod: Pod, ticket: Ticket, user: User, creator: Pod | None
    ) -> None:
        """An application's first pod decides its queue. A later one need not name it, but must be allowed."""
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
        if _wants_queue(pod, ticket) or not is_unplaced(place_admitted(config, submission)):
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
            or sources.quota_lines(pod)
        )

    def _check_growth(self, old: Pod, new: Pod) -> None:
        ask = self._tracker.engine.registry.asks.get(old.uid)
        if ask and ask.stage is Stage.RELEASED and (cause := why_not_resize(ask, new.requests)):
            raise Refusal(f"{cause}; resize it when others have ended")


def _wants_queue(pod: Pod, ticket: Ticket) -> bool:
    """A `queue` label may mean something else, unless it is a path or stands beside an application's ID."""
    names_one = ticket.queue.lower().startswith(f"{ROOT}.") or bool(ticket.queue and ticket.application)
    return names_one or asks_for_queue(pod.scheduler, pod.labels, pod.annotations)


def _would_be_queued(template: Admission) -> bool:
    spec, labels = template.pod["spec"], template.labels
    tier = tier_of(labels, spec.get("priorityClassName"), spec.get("priority"))[0]
    return tier is not Tier.PROD or asks_for_queue(
        spec.get("schedulerName", ""), labels, template.annotations
    )


def _requester(admission: Admission) -> User:
    return User(admission.user.username, tuple(admission.user.groups)) if admission.user.username else NOBODY


def _account_of(pod: Pod) -> User:
    groups = ("system:serviceaccounts", f"system:serviceaccounts:{pod.namespace}", "system:authenticated")
    return User(f"{_SERVICE_ACCOUNT}{pod.namespace}:{pod.service_account or 'default'}", groups)


def _stamp(admission: Admission, user: User) -> None:
    _restore_stamp(admission, None if user == NOBODY else write_user(user))


def _restore_stamp(admission: Admission, stamp: str | None) -> None:
    if stamp is None:
        admission.annotations.pop(USER_INFO, None)
    else:
        admission.annotate(USER_INFO, stamp)


def _unstamped(template: Json) -> Json:
    annotations = {key: value for key, value in Admission(template).annotations.items() if key != USER_INFO}
    return template | {"metadata": template["metadata"] | {"annotations": annotations}}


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

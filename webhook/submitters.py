"""Who really submitted a pod. The answer is its stamp: YuniKorn's `user.info` annotation."""

import re
from collections.abc import Mapping

from sublet.model.objects import Json
from sublet.model.pods import Pod
from sublet.model.tiers import Tier, tier_of
from sublet.queues.config import NOBODY, User
from sublet.queues.tickets import (
    USER_INFO,
    SparkRole,
    Ticket,
    asks_for_queue,
    is_queued,
    read_user,
    write_user,
)
from sublet.queues.tracker import Tracker
from webhook.admission import Admission
from webhook.seals import SEAL, Seals
from webhook.templates import TEMPLATE_PATHS

_SERVICE_ACCOUNT = "system:serviceaccount:"
_CONTROLLERS = re.compile(r"system:serviceaccount:kube-system:.*|system:kube-controller-manager")
_STAMP_KEYS = (USER_INFO, SEAL)


class Submitters:
    def __init__(self, tracker: Tracker, seals: Seals) -> None:
        self._tracker, self._sources, self._seals = tracker, tracker.sources, seals

    def stamp_pod(self, admission: Admission, pod: Pod, creator: Pod | None) -> User:
        user = self._user_of(pod, _requester(admission), creator)
        # A tier pod cannot be created unseen, so its stamp needs no seal.
        self._stamp(admission, user, seal_for=pod.namespace if pod.is_production else None)
        return user

    def stamp_template(self, admission: Admission) -> None:
        """A controller creates the pods, so the template has to say who submitted the workload."""
        requester = _requester(admission)
        if _CONTROLLERS.fullmatch(requester.name):
            return  # it copies a template, stamp and all
        old = Admission(admission.old).annotations if admission.old is not None else {}
        is_same = admission.old is not None and _unstamped(admission.old) == _unstamped(admission.pod)
        user: User | None = requester
        if self._sources.speaks_for_others(requester):
            user = _stamped(admission.annotations)
            is_same &= user == _stamped(old)
        if is_same:  # any change to a template starts a rollout
            for key in _STAMP_KEYS:
                _annotate(admission, key, old.get(key))
        elif user and (USER_INFO in admission.annotations or _would_be_queued(admission)):
            self._stamp(admission, user, seal_for=admission.workload_namespace)

    def creator_of(self, admission: Admission, pod: Pod, ticket: Ticket) -> Pod | None:
        """The queued pod that is creating this one, as a Spark driver does its executors."""
        requester, creator = admission.user.username, None
        if not requester.startswith(f"{_SERVICE_ACCOUNT}{pod.namespace}:"):
            return None
        if pod.owner is not None and pod.owner.kind == "Pod":
            creator = self._sources.state.pods.get(f"{pod.namespace}/{pod.owner.name}")
        elif ticket.role is SparkRole.EXECUTOR:
            application = self._tracker.engine.registry.application_for(pod, ticket)
            driver = application.spark.driver if application and application.spark else None
            creator = driver.pod if driver else None
        if creator is None or creator.finished or not is_queued(creator):
            return None
        return creator if _service_account_of(creator).name == requester else None

    def _user_of(self, pod: Pod, requester: User, creator: Pod | None) -> User:
        if creator is not None:
            inherited = self._sealed(creator) if creator.is_production else _stamped(creator.annotations)
            return inherited or requester
        if _is_its_controller(requester, pod):
            return self._sealed(pod) or _service_account_of(pod)
        if self._sources.speaks_for_others(requester):
            return _stamped(pod.annotations) or _service_account_of(pod)
        return requester

    def _sealed(self, pod: Pod) -> User | None:
        user = _stamped(pod.annotations)
        return (
            user if user and self._seals.holds(pod.annotations.get(SEAL, ""), pod.namespace, user) else None
        )

    def _stamp(self, admission: Admission, user: User, *, seal_for: str | None) -> None:
        _annotate(admission, USER_INFO, None if user == NOBODY else write_user(user))
        if seal_for is not None and user != NOBODY:
            admission.annotate(SEAL, self._seals.seal(seal_for, user))


def _requester(admission: Admission) -> User:
    return User(admission.user.username, tuple(admission.user.groups)) if admission.user.username else NOBODY


def _is_its_controller(requester: User, pod: Pod) -> bool:
    # Some clusters run their controllers as the superuser.
    is_superuser = "system:masters" in requester.groups
    has_template = pod.owner is not None and pod.owner.kind in TEMPLATE_PATHS
    return (is_superuser and has_template) or _CONTROLLERS.fullmatch(requester.name) is not None


def _service_account_of(pod: Pod) -> User:
    groups = ("system:serviceaccounts", f"system:serviceaccounts:{pod.namespace}", "system:authenticated")
    return User(f"{_SERVICE_ACCOUNT}{pod.namespace}:{pod.service_account or 'default'}", groups)


def _stamped(annotations: Mapping[str, str]) -> User | None:
    return read_user(annotations.get(USER_INFO, ""))


def _unstamped(template: Json) -> Json:
    kept = {key: value for key, value in Admission(template).annotations.items() if key not in _STAMP_KEYS}
    return template | {"metadata": template["metadata"] | {"annotations": kept}}


def _annotate(admission: Admission, key: str, value: str | None) -> None:
    if value is None:
        admission.annotations.pop(key, None)
    else:
        admission.annotate(key, value)


def _would_be_queued(template: Admission) -> bool:
    spec, labels = template.pod["spec"], template.labels
    tier = tier_of(labels, spec.get("priorityClassName"), spec.get("priority"))[0]
    return tier is not Tier.PROD or asks_for_queue(
        spec.get("schedulerName", ""), labels, template.annotations
    )

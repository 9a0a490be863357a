"""The service: its webhook, its certificates, its leader and its scheduler."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from cryptography import x509

from sublet.cluster.admission import Registration
from sublet.cluster.errors import ApiError
from sublet.cluster.inspection import HeldLease
from sublet.cluster.installation import UNINSTALL_POLICY
from sublet.model.durations import format_duration
from sublet.model.names import API_GROUP, NAMESPACE, SCHEDULER, SERVICE
from sublet.model.objects import PriorityClass
from sublet.model.pods import Pod
from sublet.model.tiers import SHIPPED_PRIORITY, TIER_LABEL, Tier
from sublet.operations.explain.pod import missed_admission
from sublet.operations.findings import Finding, Level
from sublet.operations.phrases import elapsed, name_some

INSTALL = "kubectl apply -k manifests"
# It meets the strictest Pod Security level, so that nothing but our webhook has a say.
PROBE = {
    "metadata": {"generateName": "sublet-doctor-", "labels": {TIER_LABEL: Tier.MID}},
    "spec": {
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "probe",
                "image": "probe",
                "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
            }
        ],
    },
}

_LOG = f"kubectl -n {NAMESPACE} logs deployment/{SERVICE}"
_LEASE_SECONDS = 60  # four of the Leases' own terms, since this machine's clock is not the cluster's
_STARTING_SECONDS = 300
_UNTRIED_SECONDS = 120
_RENEWAL_OVERDUE = 0.9  # of an authority's life; ours has a successor from half way


class LeaseHolder(NamedTuple):
    topic: str
    container: str
    loss: str  # what follows while nobody holds the Lease


LEADER = LeaseHolder("leader", SERVICE, "no offer is published and no queue moves")
TIER_SCHEDULER = LeaseHolder("scheduler", "scheduler", "tier pods stay pending")


def outage_level(installed_at: float, now: float) -> Level:
    """For a part that has never worked yet."""
    return Level.WARMING_UP if now - installed_at < _STARTING_SECONDS else Level.BROKEN


def about_webhook(outcome: Pod | ApiError, if_down: Level) -> Finding:
    """`outcome` is what came of submitting the `PROBE` as a dry run."""
    if isinstance(outcome, Pod):
        if missed_admission(outcome):
            return Finding(
                "webhook", Level.BROKEN, "A Mid pod was admitted without being translated", INSTALL
            )
        return Finding("webhook", Level.OK, "The API server reaches it, and a Mid pod is translated")
    message = str(outcome.status.get("message", outcome))
    if f'{API_GROUP}" denied the request' in message:
        return Finding("webhook", Level.OK, "The API server reaches it")
    if "failed calling webhook" in message and f'{API_GROUP}": ' in message:
        remedy = f"see `{_LOG}`, and let the control plane reach port 8443 of the service's pods"
        return Finding("webhook", if_down, f"No tier pod can be created: {message}", remedy)
    if f"'{UNINSTALL_POLICY}'" in message:
        remedy = f"run `sublet uninstall` again, or delete the ValidatingAdmissionPolicy {UNINSTALL_POLICY}"
        return Finding("webhook", Level.BROKEN, "An unfinished uninstall refuses Mid and Batch pods", remedy)
    return Finding(
        "webhook", Level.WARNING, f"It could not be tested: {message}", "try another namespace with -n"
    )


def about_certificates(registrations: Iterable[Registration], if_missing: Level, now: float) -> Finding:
    bundles = {hook["clientConfig"].get("caBundle", "") for each in registrations for hook in each.webhooks}
    if not all(bundles) or not bundles:
        remedy = f"the service injects it as it starts; see `{_LOG}`"
        return Finding("certificates", if_missing, "A webhook registration has no caBundle", remedy)
    try:
        start, end = min((_validity(bundle) for bundle in bundles), key=lambda span: span[1])
    except ValueError:
        return Finding("certificates", Level.BROKEN, "A caBundle holds no certificate", f"see `{_LOG}`")
    remedy = f"the service renews its own; see `{_LOG}`, or whatever supplies --tls-dir"
    if end < now:
        return Finding(
            "certificates", Level.BROKEN, f"The CA expired {format_duration(now - end)} ago", remedy
        )
    message = f"The CA is valid for another {format_duration(end - now)}"
    if now - start > _RENEWAL_OVERDUE * (end - start):
        return Finding("certificates", Level.WARNING, message, remedy)
    return Finding("certificates", Level.OK, message)


def _validity(bundle: str) -> tuple[float, float]:
    certificates = x509.load_pem_x509_certificates(base64.b64decode(bundle))
    newest = max(certificates, key=lambda each: each.not_valid_after_utc)
    return newest.not_valid_before_utc.timestamp(), newest.not_valid_after_utc.timestamp()


def about_lease(holder: LeaseHolder, lease: HeldLease | None, if_missing: Level, now: float) -> Finding:
    topic, container, loss = holder
    remedy = f"see `{_LOG} -c {container}`"
    if lease is None or lease.spec.renew_time is None:
        return Finding(topic, if_missing, f"None has been elected, so {loss}", remedy)
    renewed_at = lease.spec.renew_time.timestamp()
    age = now - renewed_at
    if age > _LEASE_SECONDS or not lease.spec.holder_identity:
        message = f"Nobody has held its Lease for {elapsed(renewed_at, now)}, so {loss}"
        # In a rolling upgrade, one replica hands it back a moment before another takes it.
        return Finding(topic, Level.BROKEN if age > _LEASE_SECONDS else Level.WARMING_UP, message, remedy)
    return Finding(topic, Level.OK, f"{lease.spec.holder_identity.partition('_')[0]} holds the Lease")


def about_untried(pods: Iterable[Pod], now: float) -> Iterator[Finding]:
    untried = [
        pod.key
        for pod in pods
        if pod.scheduler == SCHEDULER
        and not (pod.node or pod.gates or pod.unschedulable or pod.terminating)
        and now - pod.created_at > _UNTRIED_SECONDS
    ]
    if untried:
        message = f"It has neither placed nor refused {name_some(untried)}"
        yield Finding("scheduler", Level.WARNING, message, f"if that lasts, see `{_LOG} -c scheduler`")


def about_priority_classes(classes: Mapping[str, PriorityClass]) -> Iterator[Finding]:
    if missing := [tier.value for tier in Tier if tier not in classes]:
        yield Finding("priorities", Level.BROKEN, f"There is no PriorityClass {name_some(missing)}", INSTALL)
    for tier in Tier:
        if tier is not Tier.PROD and tier in classes and classes[tier].value >= 0:
            yield Finding(
                "priorities",
                Level.WARNING,
                f"{tier} has the value {classes[tier].value}, so the kubelet and the scheduler sacrifice an "
                "ordinary pod before one of its pods",
                f"delete the PriorityClass and run `{INSTALL}`, which makes it {SHIPPED_PRIORITY[tier]}",
            )

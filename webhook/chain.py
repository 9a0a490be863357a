"""Admission from end to end. The webhook and `sublet preview` both run this."""

from collections.abc import Iterable

import msgspec

from sublet.model.colocation_profiles import ColocationProfile
from sublet.model.footprint import footprint_of
from sublet.model.limit_ranges import conflicts, excesses
from sublet.model.names import ADMISSION_ANNOTATION, EXEMPT_NAMESPACES
from sublet.model.objects import PodObject
from sublet.model.record import FORMAT_VERSION, AdmissionRecord, read_record
from sublet.model.state import ClusterState
from sublet.model.tiers import QOS_LABEL, TIER_LABEL, TRANSLATED_TIERS, JoinedBy, Tier, qos_of, tier_of
from webhook.admission import Admission, Refusal, Step
from webhook.priority import priority_suits, set_priority_class
from webhook.profiles import apply_profiles
from webhook.routing import choose_scheduler
from webhook.rules import Rules
from webhook.translation import translate
from webhook.validation import classes_of, faults_as_written, faults_of_translation, faults_of_update

_FAULTS_SHOWN = 10


class Chain:
    def __init__(self, state: ClusterState) -> None:
        self.state = state
        self.rules = Rules()
        self.mutations: list[Step] = []  # on creation, after translation
        self.validations: list[Step] = []
        self.template_mutations: list[Step] = []  # given a workload's pod template, which has no namespace

    def mutate(self, admission: Admission) -> None:
        """Edits `admission.pod`, or raises `Refusal`."""
        if admission.old is not None or _is_exempt(admission):
            return
        tier = self._join_tier(admission)
        footprint = footprint_of(admission.typed().spec)
        if tier in TRANSLATED_TIERS:
            # Judged here, so that the API server need not call again for a pod that is still as we left it.
            _refuse(faults_as_written(admission.typed()))
            # The API server would refuse this before validation could say why.
            if limit_ranges := self.rules.limit_ranges_in(admission.namespace):
                _refuse([*conflicts(limit_ranges), *excesses(limit_ranges, tier, footprint)])
        for step in self.mutations:
            step(admission)
        choose_scheduler(admission.pod["spec"], tier, footprint)
        admission.read_anew()

    def validate(self, admission: Admission) -> None:
        if _is_exempt(admission):
            return
        pod = admission.typed()
        if admission.old is not None:
            _refuse(faults_of_update(msgspec.convert(admission.old, PodObject), pod, admission.user.username))
        else:
            _refuse(faults_as_written(pod))
            if not self._keeps_resources(admission):
                _refuse(faults_of_translation(pod))
            tier = classes_of(pod)[0]
            if tier is not Tier.PROD and not priority_suits(admission.pod["spec"], tier, self.rules):
                raise Refusal(f"a {tier} pod may not rank with production; set priorityClassName: {tier}")
        for step in self.validations:
            step(admission)

    def _join_tier(self, admission: Admission) -> Tier:
        """Apply the profiles, make labels, priority and resources agree with the tier, and record it."""
        earlier = read_record(admission.annotations) or AdmissionRecord(version=FORMAT_VERSION)
        record = AdmissionRecord(version=FORMAT_VERSION)
        labels_as_written = _restore_labels(admission, earlier)
        namespace_labels = self.state.namespace_labels(admission.namespace)
        profiles = apply_profiles(admission, self.rules, namespace_labels, earlier, record)

        spec = admission.pod["spec"]
        tier, record.rule = tier_of(admission.labels, spec.get("priorityClassName"), spec.get("priority"))
        if record.rule is JoinedBy.LABEL and not priority_suits(spec, tier, self.rules):
            set_priority_class(spec, tier.value, self.rules)
        if tier is not Tier.PROD:
            if any(self.rules.tier_set_by(profile) is tier for profile in profiles):
                record.rule = JoinedBy.PROFILE
            qos = qos_of(admission.labels, tier)
            # A misspelt label stays, for validation to point out.
            admission.pod["metadata"]["labels"] = {
                TIER_LABEL: tier.value,
                QOS_LABEL: qos.value,
            } | admission.labels
            if tier in TRANSLATED_TIERS and not any(profile.keeps_resources for profile in profiles):
                translate(spec, tier, qos, earlier, record)

        if tier is not Tier.PROD or profiles or record.passed_over:
            for key, value in admission.labels.items():
                if labels_as_written.get(key) != value:
                    record.relabelled[key] = (labels_as_written.get(key), value)
            admission.annotate(
                ADMISSION_ANNOTATION, msgspec.json.encode(record, order="deterministic").decode()
            )
        else:
            admission.annotations.pop(ADMISSION_ANNOTATION, None)
        return tier

    def _keeps_resources(self, admission: Admission) -> bool:
        """Whether a profile really exempts this pod from translation; the record alone could be forged."""
        keeping: list[ColocationProfile] = [p for p in self.rules.profiles.values() if p.keeps_resources]
        record = read_record(admission.annotations) if keeping else None
        if record is None:
            return False
        labels = _labels_as_written(admission, record)
        return any(p.matches(labels, self.state.namespace_labels(admission.namespace)) for p in keeping)


def _is_exempt(admission: Admission) -> bool:
    # A node creates only mirrors of static pods, which run as written whatever we say.
    return admission.namespace in EXEMPT_NAMESPACES or admission.user.username.startswith("system:node:")


def _labels_as_written(admission: Admission, record: AdmissionRecord) -> dict[str, str]:
    labels = {}
    for key, value in admission.labels.items():
        before, after = record.relabelled.get(key, (value, value))
        if (written := before if value == after else value) is not None:
            labels[key] = written
    return labels


def _restore_labels(admission: Admission, earlier: AdmissionRecord) -> dict[str, str]:
    """Undo an earlier call's labels, so that profiles match, and add their suffixes, just as they did."""
    if earlier.relabelled:
        admission.pod["metadata"]["labels"] = _labels_as_written(admission, earlier)
    return dict(admission.labels)


def _refuse(faults: Iterable[str]) -> None:
    if distinct := list(dict.fromkeys(faults)):
        raise Refusal(". Also, ".join(distinct[:_FAULTS_SHOWN]))

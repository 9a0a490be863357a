"""Applying ClusterColocationProfiles, as Koordinator does: every match, in the order of their names."""

import random
from collections.abc import Mapping

import msgspec

from sublet.model.colocation_profiles import ColocationProfile
from sublet.model.objects import PodObject
from sublet.model.record import AdmissionRecord
from sublet.model.tiers import QOS_LABEL, SUB_PRIORITY_LABEL
from webhook.admission import Admission, Refusal
from webhook.priority import set_priority_class
from webhook.rules import Rules
from webhook.strategic_merge import merge


def apply_profiles(
    admission: Admission,
    rules: Rules,
    namespace_labels: Mapping[str, str],
    earlier: AdmissionRecord,
    record: AdmissionRecord,
) -> list[ColocationProfile]:
    """Returns those that applied, and notes them in `record`."""
    matching = [p for p in rules.profiles.values() if p.matches(admission.labels, namespace_labels)]
    applied = []
    for profile in sorted(matching, key=lambda profile: profile.metadata.name):
        name = profile.metadata.name
        if not _wins_draw(profile, earlier):
            record.passed_over.append(name)
            continue
        try:
            _apply(profile, admission, rules)
        except Refusal as refusal:
            raise Refusal(f"ClusterColocationProfile {name}: {refusal}") from refusal
        record.profiles.append(name)
        applied.append(profile)
    return applied


def _wins_draw(profile: ColocationProfile, earlier: AdmissionRecord) -> bool:
    percent, name = profile.spec.percent, profile.metadata.name
    # One pod can come here several times, and gets one draw.
    if 0 < percent < 100 and name in earlier.profiles + earlier.passed_over:
        return name in earlier.profiles
    return random.randrange(100) < percent


def _apply(profile: ColocationProfile, admission: Admission, rules: Rules) -> None:
    spec = profile.spec
    for write, field, values, mapping in (
        (admission.label, "labels", spec.labels, spec.label_keys_mapping),
        (admission.annotate, "annotations", spec.annotations, spec.annotation_keys_mapping),
    ):
        for key, value in values.items():
            write(key, value)
        for source, key in mapping.items():
            write(key, getattr(admission, field).get(source, ""))
    for key, suffix in spec.label_suffixes.items():
        if key in admission.labels:
            admission.label(key, admission.labels[key] + suffix)
    if spec.scheduler_name:
        admission.pod["spec"]["schedulerName"] = spec.scheduler_name
    if spec.qos_class:
        admission.label(QOS_LABEL, spec.qos_class)
    if spec.priority_class_name:
        set_priority_class(admission.pod["spec"], spec.priority_class_name, rules)
    if spec.koordinator_priority is not None:
        admission.label(SUB_PRIORITY_LABEL, str(spec.koordinator_priority))
    if spec.patch:
        _patch(profile, admission, rules)


def _patch(profile: ColocationProfile, admission: Admission, rules: Rules) -> None:
    class_before, namespace = admission.pod["spec"].get("priorityClassName"), admission.namespace
    try:
        patched = merge(admission.pod, profile.spec.patch or {})
        msgspec.convert(patched, PodObject)
        patched["metadata"]["namespace"] = namespace
        class_after = patched["spec"].get("priorityClassName")
    except KeyError as error:
        raise Refusal(f"its patch leaves out {error}, which is needed to merge it; add that") from error
    except (AttributeError, TypeError, msgspec.ValidationError) as error:
        raise Refusal(f"its patch does not make a pod ({error}); correct the patch") from error
    admission.pod = patched
    if class_after and class_after != class_before:
        set_priority_class(patched["spec"], class_after, rules)

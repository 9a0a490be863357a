"""The tiers, their QoS classes and resources, and the one rule by which a pod joins a tier."""

from collections.abc import Mapping
from enum import StrEnum

from sublet.model.reasons import Reason

TIER_LABEL = "koordinator.sh/priority-class"
QOS_LABEL = "koordinator.sh/qosClass"
SUB_PRIORITY_LABEL = "koordinator.sh/priority"

CPU = "cpu"
MEMORY = "memory"
MID_CPU = "kubernetes.io/mid-cpu"
MID_MEMORY = "kubernetes.io/mid-memory"
BATCH_CPU = "kubernetes.io/batch-cpu"
BATCH_MEMORY = "kubernetes.io/batch-memory"


class Tier(StrEnum):
    """The value is both the label's value and the name of the PriorityClass. Highest first."""

    PROD = "koord-prod"
    MID = "koord-mid"
    BATCH = "koord-batch"
    FREE = "koord-free"


class QoS(StrEnum):
    SYSTEM = "SYSTEM"
    LSE = "LSE"
    LSR = "LSR"
    LS = "LS"
    BE = "BE"


class JoinedBy(Reason):
    """What put a pod in its tier, strongest first."""

    PROFILE = "ColocationProfile"
    LABEL = "PriorityClassLabel"
    CLASS_NAME = "PriorityClassName"
    PRIORITY = "QoSLabelAndPriority"
    DEFAULT = "NoTierNamed"


# The ledger that each tier is charged to, as (CPU in millicores, memory in bytes).
RESOURCES = {
    Tier.PROD: (CPU, MEMORY),
    Tier.MID: (MID_CPU, MID_MEMORY),
    Tier.BATCH: (BATCH_CPU, BATCH_MEMORY),
    Tier.FREE: (CPU, MEMORY),
}
TRANSLATED_TIERS = (Tier.MID, Tier.BATCH)
TIER_OF_RESOURCE = {name: tier for tier in TRANSLATED_TIERS for name in RESOURCES[tier]}

# Of a node's pod slots. Both schedulers fill them, and neither sees what the other is about to bind.
TIER_SLOT_SHARE = 0.9

# The first of each is the tier's default.
ALLOWED_QOS = {
    Tier.PROD: (QoS.LS, QoS.LSR, QoS.LSE, QoS.SYSTEM),
    Tier.MID: (QoS.LS, QoS.BE),
    Tier.BATCH: (QoS.BE,),
    Tier.FREE: (QoS.BE,),
}

# Below an ordinary pod's 0, so that nothing sacrifices one first; above the autoscaler's cut-off at -10.
SHIPPED_PRIORITY = {Tier.PROD: 9000, Tier.MID: -3, Tier.BATCH: -6, Tier.FREE: -9}
KOORDINATOR_PRIORITIES = {
    Tier.PROD: range(9000, 10000),
    Tier.MID: range(7000, 8000),
    Tier.BATCH: range(5000, 6000),
    Tier.FREE: range(3000, 4000),
}

TIER_BY_NAME: Mapping[str | None, Tier] = {tier.value: tier for tier in Tier}
QOS_BY_NAME: Mapping[str | None, QoS] = {qos.value: qos for qos in QoS}


def tier_of(labels: Mapping[str, str], class_name: str | None, priority: int | None) -> tuple[Tier, JoinedBy]:
    """A pod joins a tier only by saying so: a bare priority of 5000 is somebody's "high priority"."""
    if tier := TIER_BY_NAME.get(labels.get(TIER_LABEL)):
        return tier, JoinedBy.LABEL
    if tier := TIER_BY_NAME.get(class_name):
        return tier, JoinedBy.CLASS_NAME
    if priority and QOS_LABEL in labels:
        for tier, priorities in KOORDINATOR_PRIORITIES.items():
            if priority in priorities:
                return tier, JoinedBy.PRIORITY
    return Tier.PROD, JoinedBy.DEFAULT


def qos_of(labels: Mapping[str, str], tier: Tier) -> QoS:
    """The label, or the tier's default. Production is never BE, whatever slipped past validation."""
    qos = QOS_BY_NAME.get(labels.get(QOS_LABEL))
    return qos if qos in ALLOWED_QOS[tier] and qos is not None else ALLOWED_QOS[tier][0]

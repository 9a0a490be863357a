"""Why a pod waits, or must leave."""

from sublet.model.reasons import Reason


class QueueReason(Reason):
    # It waits.
    IN_LINE = "WaitingInLine"
    QUEUE_FULL = "QueueFull"
    USER_LIMIT = "UserLimitReached"
    GROUP_LIMIT = "GroupLimitReached"
    RESOURCE_QUOTA = "ResourceQuotaFull"
    ELASTIC_QUOTA = "ElasticQuotaFull"
    MAX_APPLICATIONS = "MaxApplicationsReached"
    APPLICATION_STARTING = "AnotherApplicationStarting"
    ROOM_HELD = "RoomHeldForEarlierPod"
    NO_ROOM = "NoRoomOnNodes"
    GANG_INCOMPLETE = "GangIncomplete"
    OTHER_GATE = "GatedByAnotherController"
    RELEASE_REFUSED = "ReleaseRefused"
    # It is set aside.
    EXCEEDS_LIMIT = "ExceedsLimit"
    FITS_NO_NODE = "FitsNoNode"
    # It leaves.
    PREEMPTED = "PreemptedForGuarantee"
    DRIVER_MADE_WAY = "DriverMadeWay"
    DRIVER_FINISHED = "DriverFinished"
    STUCK = "ApplicationStuck"
    GANG_TIMED_OUT = "GangTimedOut"
    # Others.
    RELEASED = "ReleasedFromQueue"
    CONFIG_LOADED = "QueueConfigLoaded"
    CONFIG_REJECTED = "QueueConfigRejected"

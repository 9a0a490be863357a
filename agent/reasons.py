"""Why the agent did something, apart from the shortages of `sublet.model.pressure`."""

from sublet.model.reasons import Reason


class AgentReason(Reason):
    OVER_THRESHOLD = "CPUOverThreshold"
    LS_WAITING = "LSWaitingForCPU"
    SUPPRESSION_LIFTED = "SuppressionLifted"
    OVER_MEMORY_LIMIT = "OverMemoryLimit"
    EVICTION_BLOCKED = "EvictionBlocked"
    BAD_ANNOTATION = "InvalidAnnotation"
    PROBLEM = "AgentProblem"

"""Why something was decided: one word for the event, the metric label, the log and `sublet explain`."""

from enum import StrEnum


class Reason(StrEnum):
    """Each area lists its own reasons in a subclass, with CamelCase values as Kubernetes events have."""

"""Where the planner finds traces and metrics. These are the operator's to set, never a tenant's."""

from typing import Annotated

from msgspec import Meta

from sublet.model.durations import DAY
from sublet.model.policy.sections import Section, Settings

# What OpenTelemetry's spanmetrics connector counts, before any sampling.
RATE_QUERY = (
    "sum by (span_name) (rate(traces_span_metrics_calls_total"
    '{service_name=$service, span_kind="SPAN_KIND_SERVER"}[$window]))'
)
CPU_QUERY = '1 - avg by (node, instance) (rate(node_cpu_seconds_total{mode="idle"}[$window]))'
MEMORY_QUERY = "1 - node_memory_MemAvailable_bytes / node_memory_MemTotal_bytes"


class PlannerSettings(Settings, frozen=True):
    jaeger_url: str = ""
    prometheus_url: str = ""
    rate_query: str = RATE_QUERY
    interval_seconds: Annotated[float, Meta(ge=0.5, le=3600)] = 15
    window_seconds: Annotated[int, Meta(ge=1, le=3600)] = 60  # of rates and of the latency observed
    lookback_seconds: Annotated[float, Meta(ge=1, le=7 * DAY)] = DAY  # read when an objective is first seen


PLANNER = Section("latency-planner-config", PlannerSettings, flat=True)

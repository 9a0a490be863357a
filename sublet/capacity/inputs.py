"""All that offers are computed from. It comes from the API alone, so replicas and commands agree."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sublet.capacity.forecast.calibrated import usable_calibration
from sublet.capacity.workloads import Workloads, read_profile_set
from sublet.cluster.api import Api
from sublet.cluster.capacity import CALIBRATIONS, PROFILE_SETS
from sublet.cluster.config_maps import watch_last_good_policy, watch_policy
from sublet.cluster.reports import report_path
from sublet.cluster.watch import Watch
from sublet.model.history import CalibrationObject, ProfileSet
from sublet.model.objects import ConfigMap
from sublet.model.outlook import Calibration
from sublet.model.policy.colocation import COLOCATION, ColocationPolicy
from sublet.model.policy.sections import LivePolicy
from sublet.model.policy.thresholds import THRESHOLDS
from sublet.model.report import NodeReport, ReportStatus, Usage
from sublet.model.state import ClusterState
from sublet.model.store import Store
from sublet.model.tiers import Tier


class Report(Struct, frozen=True, gc=False):
    """A NodeReport cut down to what is worth holding for 5,000 nodes."""

    node: str
    status: ReportStatus  # without its `pods`, `features` and older `evictions`
    tier_usage: dict[str, Usage]  # of the tier pods, by UID

    @classmethod
    def of(cls, node: str, status: ReportStatus) -> "Report":
        tier_usage = {pod.uid: pod.usage for pod in status.pods if pod.tier not in (None, Tier.PROD)}
        return cls(
            node, replace(status, packed_pods="[]", evictions=status.evictions[-3:], features={}), tier_usage
        )


def calibration_name(policy: ColocationPolicy) -> str:
    """Each promise has a record of its own."""
    method = policy.over_subscription_method.lower()
    return f"{method}-risk-{policy.risk:g}-horizon-{policy.horizon_seconds:.0f}s"


class Inputs:
    def __init__(self, state: ClusterState) -> None:
        self.state = state
        self.reports = Store[Report]()
        self.profile_sets = Store[ProfileSet]()
        self.calibrations = Store[Calibration]()
        self.policy = Store[ConfigMap]()
        self.last_good_policy = Store[ConfigMap]()
        self.workloads = Workloads()
        self.colocation = LivePolicy(COLOCATION)
        self.thresholds = LivePolicy(THRESHOLDS)
        self.profile_sets.listen(self.workloads.replace)
        self.policy.listen(self._policy_changed)
        self.last_good_policy.listen(self._policy_changed)

    def watches(self, api: Api) -> list[Watch[Any]]:
        """Those beyond the `ClusterState`'s own."""
        return [
            Watch(api, report_path(), NodeReport, self.reports, _read_report, optional=True),
            Watch(api, PROFILE_SETS, ProfileSet, self.profile_sets, read_profile_set, optional=True),
            Watch(api, CALIBRATIONS, CalibrationObject, self.calibrations, _read_calibration, optional=True),
            watch_policy(api, self.policy),
            watch_last_good_policy(api, self.last_good_policy),
        ]

    def calibration(self, policy: ColocationPolicy) -> Calibration:
        saved = self.calibrations.get(calibration_name(policy))
        return usable_calibration(saved, policy.risk, policy.horizon_seconds)

    def _policy_changed(self, _old: ConfigMap | None, _new: ConfigMap | None) -> None:
        given = next((config_map.data for config_map in self.policy.values()), {})
        for section in (self.colocation, self.thresholds):
            section.update(given)
            if section.problem and not section.good_text:  # it may have been bad since before we started
                for copy in self.last_good_policy.values():
                    section.update(copy.data)
                section.update(given)


def _read_report(report: NodeReport) -> Report:
    return Report.of(report.metadata.name, report.status)


def _read_calibration(stored: CalibrationObject) -> Calibration:
    return stored.calibration

"""The default forecast: a pure function of the reports, the profiles and the stored calibration."""

import numpy as np
from msgspec.structs import replace

from sublet.capacity.forecast.arrays import share
from sublet.capacity.forecast.features import Feature, Outlooks
from sublet.capacity.forecast.sums import ProfileSums
from sublet.model.arrays import Floats
from sublet.model.outlook import FORECAST_VERSION, Calibration, ResourceCalibration

INPUTS = len(Feature)
# The model's inputs are the features, except that usage gives its column to this one: how much further the
# workloads' profiles peak than this node has seen them peak.
SEEN_ELSEWHERE = Feature.USAGE
CORRECTION_RANGE = (-0.3, 1.0)  # the forecast is multiplied by e to this power


def calibrated_peak(outlooks: Outlooks, sums: ProfileSums, calibration: Calibration) -> Floats:
    """The level, [node, resource], that production outgrows with the calibration's risk."""
    resources = calibration.cpu, calibration.memory
    weights = np.array([resource.weights for resource in resources])
    correction = np.exp([resource.correction for resource in resources])
    modelled = np.einsum("nri,ri->nr", model_inputs(outlooks, sums), weights) * correction
    expected = np.maximum(modelled, outlooks[Feature.USAGE])

    # Caution about pods that are young, or placed since the report, stops at the node's requests.
    unreported = np.maximum(sums.requests - outlooks[Feature.REQUESTS], 0)
    cautious = np.maximum(expected + sums.unexplored + unreported, sums.unknown_requests)
    peak = np.maximum(expected, np.minimum(cautious, sums.requests))
    return np.where(outlooks.reported[:, None], peak, sums.requests)


def model_inputs(outlooks: Outlooks, sums: ProfileSums) -> Floats:
    """[node, resource, input]: the node's features, and the peaks that its workloads had elsewhere."""
    seen_here = np.maximum(
        outlooks[Feature.POD_ROOM_WEEK], outlooks[Feature.PEAK_WEEK] - outlooks[Feature.MEAN_DAY]
    )
    inputs = outlooks.features.copy()
    inputs[..., SEEN_ELSEWHERE] = np.maximum(sums.room - seen_here, 0)
    return inputs


def prior_weights() -> Floats:
    """Before any outcome is known: a blend of past peaks, and a margin for pods that outdo theirs."""
    weights = np.zeros(INPUTS)
    weights[[Feature.PEAK_HOUR, Feature.PEAK_SIX_HOURS, Feature.PEAK_DAY]] = 0.2, 0.15, 0.15
    weights[Feature.PEAK_WEEK] = 0.5
    weights[Feature.POD_ROOM_WEEK] = 0.25
    weights[Feature.POD_ROOM_REQUEST] = 0.1
    weights[SEEN_ELSEWHERE] = 1.0
    return weights


def initial_calibration(risk: float, horizon_s: float) -> Calibration:
    """The cautious start, for a cluster that has learnt nothing yet."""
    start = ResourceCalibration(prior_weights().tolist(), correction=0, windows=0, violations=0)
    return Calibration(FORECAST_VERSION, risk, round(horizon_s), start, start)


def usable_calibration(saved: Calibration | None, risk: float, horizon_s: float) -> Calibration:
    """`saved` if this version made it for this risk and horizon, else the cautious start."""
    start = initial_calibration(risk, horizon_s)
    if saved is None or replace(saved, cpu=start.cpu, memory=start.memory) != start:
        return start
    return saved if _is_sound(saved.cpu) and _is_sound(saved.memory) else start


def _is_sound(saved: ResourceCalibration) -> bool:
    lowest, highest = CORRECTION_RANGE
    return len(saved.weights) == INPUTS and min(saved.weights) >= 0 and lowest <= saved.correction <= highest


def risk_seen(calibration: Calibration) -> Floats:
    """For CPU and memory, the share of about the last week's forecasts that production outgrew."""
    cpu, memory = calibration.cpu, calibration.memory
    return share(np.array([cpu.violations, memory.violations]), np.array([cpu.windows, memory.windows]))

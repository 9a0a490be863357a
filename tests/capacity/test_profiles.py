import json
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sublet.capacity.profiles import Profiles
from sublet.capacity.workloads import Workloads, pack_window, read_profile_set
from sublet.model.errors import SubletError
from sublet.model.history import CalibrationObject, ProfileSet, Window
from tests.capacity.situations import MIDNIGHT

FIXTURES = Path(__file__).parent / "fixtures"
ROW = np.array([0])


@given(st.lists(st.integers(0, 64_000), min_size=1, max_size=30))
def test_a_young_profile_holds_plain_statistics(readings):
    profiles = Profiles(1)
    for step, reading in enumerate(readings):
        profiles.observe(MIDNIGHT + step, ROW, np.array([[reading, 2.0**33]]), 1)
    assert profiles.mean[0] == pytest.approx([np.mean(readings), 2**33], rel=1e-3, abs=1)
    assert profiles.deviation[0, 0] == pytest.approx(np.std(readings), rel=1e-3, abs=1)
    assert profiles.peak[0, 0] == pytest.approx(max(readings), rel=1e-3)
    assert profiles.observed_s[0] == len(readings)


def test_the_shape_follows_the_day():
    profiles = Profiles(1)
    for hour in range(1, 49):
        profiles.observe(
            MIDNIGHT + hour * 3600, ROW, np.array([[900.0 if 12 < hour % 24 <= 14 else 100, 0]]), 3600
        )
    assert profiles.shape(ROW)[0, :, 0].tolist() == [100] * 6 + [900] + [100] * 5


def test_an_old_peak_fades_by_half_in_a_week():
    profiles = Profiles(1)
    for hour in range(2 * 168 + 1):
        profiles.observe(MIDNIGHT + hour * 3600, ROW, np.array([[2100.0 if hour == 168 else 100, 0]]), 3600)
    assert profiles.peak[0, 0] == pytest.approx(1100, rel=0.02)


def window(ended_at, cpu, workload="shop/Deployment/web"):
    return pack_window(ended_at, [workload], np.array([[cpu, 0.0]]), {workload: 300})


def test_replicas_on_many_nodes_merge_without_making_a_workload_older():
    workloads = Workloads()
    for cpu in (100, 200, 600):
        workloads.observe(window(MIDNIGHT, cpu), MIDNIGHT)
    profile = workloads.profiles.records[workloads.rows_of(["shop/Deployment/web"])[0]]
    assert (profile["observed_s"], profile["mean"][0], profile["peak"][0]) == (300, 300, 600)


def test_a_node_whose_clock_runs_ahead_does_not_freeze_a_profile():
    workloads = Workloads()
    workloads.observe(window(MIDNIGHT + 1e6, 100), MIDNIGHT)
    workloads.observe(window(MIDNIGHT + 300, 100), MIDNIGHT + 300)
    assert workloads.profiles.observed_s.max() == 600


@pytest.mark.parametrize("bad", [Window(0, "a\nb", window(0, 1).usage), window(0, -5), window(0, np.nan)])
def test_a_damaged_window_changes_no_profile(bad):
    workloads = Workloads()
    with pytest.raises(SubletError):
        workloads.observe(bad, MIDNIGHT)
    assert len(workloads) == 0


def test_rows_are_reused_and_start_unknown():
    workloads = Workloads()
    for number in range(1000):
        workloads.observe(window(MIDNIGHT + number, 100, f"job-{number}"), MIDNIGHT + number)
        workloads.forget([f"job-{number - 100}"])
    assert np.count_nonzero(workloads.profiles.observed_s == 300) == len(workloads) == 100
    assert len(workloads.profiles.records) < 200


def test_stored_resources_of_version_one_still_open():
    profile_set, calibration = json.loads((FIXTURES / "stored-v1alpha1.json").read_text())["items"]
    workloads = Workloads()
    workloads.replace(None, read_profile_set(msgspec.convert(profile_set, ProfileSet)))
    row = workloads.rows_of(["shop/Deployment/web"])[0]
    assert (workloads.profiles.observed_s[row], workloads.profiles.mean[row, 0]) == (300, 250)
    assert msgspec.convert(calibration, CalibrationObject).calibration.risk == 0.01

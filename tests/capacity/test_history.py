import os
import shutil
from pathlib import Path

import msgspec
import pytest

from agent.history import History
from sublet.capacity.forecast.features import Feature
from sublet.model.policy.colocation import ColocationPolicy
from tests.capacity.situations import MIDNIGHT, sample_of, usage
from tests.support.builders import make_pod

POLICY = ColocationPolicy()
WEB = make_pod("web", node="node", cpu="8", owner="StatefulSet/web")


def feed(history, cores, start, seconds):
    for at in range(start + 5, start + seconds + 1, 5):
        history.observe(sample_of([(WEB, usage(cores))], MIDNIGHT + at, 5), POLICY)


@pytest.fixture
def saved(tmp_path):
    history = History(tmp_path, persist=True)
    feed(history, 3, 0, 600)
    feed(history, 1, 600, 600)
    history.summary()
    history.checkpoint()
    return history


def test_a_restart_keeps_the_summary_and_the_past(saved, tmp_path):
    restarted = History(tmp_path, persist=True)
    assert restarted.summary() == saved.summary()
    for history in (saved, restarted):
        feed(history, 1, 1200, 300)
    assert restarted.summary().window == saved.summary().window
    assert restarted.summary().outlook.cpu[Feature.PEAK_WEEK] == 3000
    assert not restarted.problems


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:60] + bytes(20) + content[80:],
        lambda content: msgspec.msgpack.encode(msgspec.msgpack.decode(content) | {"version": 2}),
    ],
)
def test_a_damaged_checkpoint_is_set_aside_and_reported(saved, tmp_path, damage):
    file = tmp_path / "history.checkpoint"
    file.write_bytes(damaged := damage(file.read_bytes()))
    history = History(tmp_path, persist=True)
    assert "set aside as history.damaged" in history.problems[0]
    assert (tmp_path / "history.damaged").read_bytes() == damaged
    feed(history, 1, 0, 10)
    assert history.summary().recent_production[0] == 1000


def test_a_full_disk_leaves_the_last_checkpoint(saved, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = saved.summary()
    feed(saved, 5, 1200, 60)
    saved.summary()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        saved.checkpoint()
    assert History(tmp_path, persist=True).summary() == before
    assert [file.name for file in tmp_path.iterdir()] == ["history.checkpoint"]


def test_a_dry_run_writes_nothing(tmp_path):
    (tmp_path / "history.checkpoint").write_bytes(b"damaged")
    history = History(tmp_path, persist=False)
    history.checkpoint()
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"damaged"]


def test_a_checkpoint_of_version_one_still_opens(tmp_path):
    shutil.copy(Path(__file__).parent / "fixtures/history-v1.checkpoint", tmp_path / "history.checkpoint")
    history = History(tmp_path, persist=True)
    feed(history, 1, 1200, 10)
    assert not history.problems
    assert history.summary().outlook.cpu[Feature.PEAK_WEEK] == 3000


def test_a_jump_in_production_asks_for_a_report_and_a_wobble_does_not(saved):
    feed(saved, 1.3, 1200, 10)
    assert not saved.surprised
    feed(saved, 4, 1210, 10)
    assert saved.surprised
    assert saved.summary().recent_production[0] == 4000
    assert not saved.surprised

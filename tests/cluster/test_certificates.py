import base64
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.tls import authority
from app.tls.sources import MountedFiles, OwnAuthority
from sublet.cluster.errors import ApiError
from sublet.cluster.secrets import Secret
from sublet.model.errors import SubletError
from sublet.model.objects import Metadata
from webhook.ca_bundle import GRACE_SECONDS, Trust, certificates_in

START, LIFETIME = datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=400)


@settings(max_examples=25)
@given(st.lists(st.integers(1, 150), min_size=10, max_size=20))
def test_whatever_signs_is_valid_and_was_in_the_bundle_before(days_between_passes):
    now, authorities = START, authority.renewed([], START, LIFETIME)
    for days in days_between_passes:
        now, announced = now + timedelta(days=days), authorities
        authorities = authority.renewed(authorities, now, LIFETIME)
        signer = authority.signer(authorities, now)
        assert signer in announced
        assert now < authority.issue_serving(signer, ["host"], now).expires_at <= signer.expires_at
        assert len(authorities) <= 2


def test_an_authority_that_has_ended_signs_nothing_and_is_replaced():
    ended, now = authority.renewed([], START, LIFETIME), START + 2 * LIFETIME
    assert authority.signer(ended, now) is None
    assert [new.issued_at for new in authority.renewed(ended, now, LIFETIME)] == [now]


async def test_a_secret_of_the_first_format_is_still_used(server, api):
    """The fixture's keys were made for it, and its authority ended in 2020."""
    stored = json.loads((Path(__file__).parent / "fixtures/tls-secret-1.json").read_text())
    server.script, source = [{"metadata": {}, "items": [stored]}], OwnAuthority(api, ["host"], LIFETIME)
    await source.watch.list_once()

    now = datetime(2020, 1, 2, tzinfo=UTC)
    await source.renew(now)
    assert source.latest(now).authorities == base64.b64decode(stored["data"]["ca.crt"])
    assert source.latest(now + timedelta(hours=1)) is source.latest(now)
    assert len(server.received) == 1


async def test_our_damaged_secret_is_replaced_but_somebody_elses_is_not(server, api):
    server.script, source = [{}], OwnAuthority(api, ["host"], LIFETIME)
    source.watch.store.put("tls", Secret(data={"ca.crt": b"theirs"}))
    with pytest.raises(ApiError, match="--tls-dir"):
        await source.renew(START)

    ours = Metadata(annotations={"sublet.dev/format": "1"})
    source.watch.store.put("tls", Secret(metadata=ours, data={"ca.crt": b"damaged"}))
    await source.renew(START)
    assert [(received.method, "ca.key" in received.body["data"]) for received in server.received] == [
        ("PATCH", True)
    ]


@pytest.mark.parametrize(
    "saved", [bytes, lambda pem: b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"), bytes.rstrip]
)
def test_mounted_files_are_read_however_they_were_saved(tmp_path, saved):
    (ca,) = authority.renewed([], START, LIFETIME)
    serving = authority.issue_serving(ca, ["host"], START)
    for name, pem in {
        "tls.crt": serving.certificate_pem,
        "tls.key": serving.key_pem,
        "ca.crt": ca.certificate_pem,
    }.items():
        (tmp_path / name).write_bytes(saved(pem))

    credentials = MountedFiles(tmp_path).latest(START)
    assert credentials.expires_at == serving.expires_at
    assert certificates_in(credentials.authorities) == {ca.certificate_pem}


def test_a_mount_that_cannot_be_used_is_refused_at_the_start(tmp_path):
    with pytest.raises(SubletError, match="needs a tls"):
        MountedFiles(tmp_path)


def test_another_replicas_authority_is_kept_for_a_while():
    trust, registered = Trust(), {b"old"}
    assert trust.wanted({b"old"}, registered, now=0) == {b"old"}
    assert trust.wanted({b"new"}, registered, now=5000) == {b"old", b"new"}
    assert trust.wanted({b"new"}, registered, now=5000 + GRACE_SECONDS) == {b"new"}

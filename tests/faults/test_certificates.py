"""Certificates are made, renewed and replaced, and the API server can call us throughout."""

import socket
import ssl
from datetime import UTC, datetime, timedelta

from cryptography import x509

from app.tls import authority
from sublet.cluster.admission import TLS_SECRET
from tests.faults.stream import streaming
from tests.support.waiting import wait_until


def presented(site):
    """Each replica's certificate, verified as a new connection from the API server would verify it.

    The API server's own connections stay open, so admissions alone would not show a bad certificate.
    """
    certificates = []
    for member in site.members:
        context = ssl.create_default_context(cadata=site.ca_bundle().decode())
        with (
            socket.create_connection(("127.0.0.1", member.replica.tls_port), timeout=60) as plain,
            context.wrap_socket(plain, server_hostname="127.0.0.1") as connection,
        ):
            certificates.append(x509.load_der_x509_certificate(connection.getpeercert(binary_form=True)))
    return certificates


def issuers(site):
    return {certificate.issuer for certificate in presented(site)}


def authorities(site):
    return x509.load_pem_x509_certificates(site.tls_secret()["ca.crt"])


def test_replicas_that_start_together_share_one_authority_and_renew_it_unnoticed(bare_site, namespace):
    site = bare_site
    site.clear()
    site.start(2, "--ca-lifetime=40s")
    creations = [
        c.status for m in site.members for c in m.api.calls if c.method == "POST" and "secrets" in c.path
    ]
    assert creations.count(201) == 1

    with streaming(site, namespace) as stream:
        first, seen = authorities(site)[-1], set()

        def is_succeeded():
            certificates = presented(site)
            seen.update(certificates)
            return all(
                certificate.not_valid_after_utc > first.not_valid_after_utc for certificate in certificates
            )

        wait_until(is_succeeded, "the next authority to sign", interval=0.2)
        assert first.subject not in issuers(site)
        assert len(seen) >= 4
    stream.check_none_refused()


def test_deleting_the_secret_replaces_the_authority_unnoticed(site, stream):
    (old,) = authorities(site)
    site.kube.delete(TLS_SECRET)
    (new,) = wait_until(lambda: authorities(site))

    wait_until(lambda: issuers(site) == {new.subject}, "the new authority to sign")
    assert new != old
    stream.flows()
    stream.check_none_refused()


def mount(directory, issued_at):
    """As the kubelet does, swap all of a Secret's files at once. Returns the authority's name."""
    (ca,) = authority.renewed([], issued_at, timedelta(days=1))
    serving, version = (
        authority.issue_serving(ca, ["127.0.0.1"], issued_at),
        directory.with_name(f"{issued_at}"),
    )
    version.mkdir(exist_ok=True)
    files = {"tls.crt": serving.certificate_pem, "tls.key": serving.key_pem, "ca.crt": ca.certificate_pem}
    for name, content in files.items():
        (version / name).write_bytes(content)
    point(directory, version)
    return ca.certificate.subject


def point(link, target):
    link.with_suffix(".new").symlink_to(target)
    link.with_suffix(".new").replace(link)


def test_mounted_certificates_are_adopted_and_reloaded_unnoticed(site, stream, tmp_path):
    early, late, now = tmp_path / "early", tmp_path / "late", datetime.now(UTC)
    first = mount(early, now - timedelta(hours=2))
    point(late, early.resolve())
    for old, directory in zip(list(site.members), (early, late), strict=True):
        site.enlist(site.launch(f"--tls-dir={directory}"))
        presented(site)
        site.retire(old)
    assert issuers(site) == {first}

    second = mount(early, now - timedelta(hours=1))  # one kubelet updates its mount well before the other
    wait_until(lambda: issuers(site) == {first, second}, "one replica to reload")
    stream.flows()
    point(late, early.resolve())
    wait_until(lambda: issuers(site) == {second}, "the other to reload")

    (early / "tls.key").write_text("half a key")
    wait_until(lambda: all("certificate not reloaded" in member.replica.output() for member in site.members))
    assert issuers(site) == {second}
    stream.check_none_refused()

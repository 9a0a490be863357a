import pytest

from tests.faults.proxies import Network
from tests.faults.site import Site
from tests.faults.stream import PASSWORD, stream_nodes, streaming
from tests.support.control_plane import ControlPlane


@pytest.fixture(scope="package")
def installed():
    """One control plane for every fault."""
    with ControlPlane() as plane:
        plane.install()
        plane.start_scheduler()
        for node in stream_nodes():
            plane.kube.create(node)
        yield plane


@pytest.fixture(scope="package")
def _site(installed):
    with Network() as network:
        yield Site(installed, network)


@pytest.fixture
def bare_site(_site):
    """With whatever replicas the last test left. No test may leave a secret or a traceback in a log."""
    yield _site
    for member in _site.members:
        member.api.fault, member.api.calls = None, []
    logs = _site.logs()
    assert [text for text in (PASSWORD, _site.token, "PRIVATE KEY", "Traceback") if text in logs] == []


@pytest.fixture
def site(bare_site):
    """With two ordinary replicas, which are the last test's if it left them so."""
    if not bare_site.is_ordinary:
        bare_site.clear()
        bare_site.start(2)
    return bare_site


@pytest.fixture
def stream(site, namespace):
    """Pods flow before the test and after it, and none is lost, untranslated or overbooked."""
    with streaming(site, namespace) as stream:
        yield stream

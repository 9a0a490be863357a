import uuid

import pytest
from hypothesis import HealthCheck, settings

from tests.support.control_plane import ControlPlane

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def installed():
    """A control plane with the manifests applied, and nothing else running."""
    with ControlPlane() as plane:
        plane.install()
        yield plane


@pytest.fixture(scope="module")
def cluster(installed):
    """All of it: the controllers, both schedulers, and the service as `cluster.service`."""
    installed.start_controllers()
    installed.start_scheduler()
    installed.service = installed.start_sublet()
    installed.start_tier_scheduler(installed.service.url)
    return installed


@pytest.fixture
def namespace(installed):
    """A namespace of this test's own, whose pods leave with the test."""
    name = f"test-{uuid.uuid4().hex[:8]}"
    installed.kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    yield name
    for owners in ("deployments", "replicasets"):
        installed.kube.delete(f"/apis/apps/v1/namespaces/{name}/{owners}")
    installed.kube.delete(f"/api/v1/namespaces/{name}/pods")

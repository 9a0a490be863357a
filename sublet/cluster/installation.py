"""What the manifests put in a cluster, and the writes that take it out again."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from msgspec import field

from sublet.cluster.api import Api, path_of
from sublet.cluster.errors import NotFound
from sublet.cluster.listing import list_all
from sublet.model.names import API_GROUP, NAMESPACE, RESTORE_ANNOTATION, SERVICE
from sublet.model.objects import Object, Wire
from sublet.model.policy.sections import CONFIG_MAP
from sublet.model.tiers import TIER_OF_RESOURCE

AGENT = f"{SERVICE}-agent"
APP_LABEL = "app.kubernetes.io/name"
DEPLOYMENT = path_of("apps/v1", "deployments", SERVICE, NAMESPACE)
DAEMON_SET = path_of("apps/v1", "daemonsets", AGENT, NAMESPACE)
OUR_NAMESPACE = path_of("v1", "namespaces", NAMESPACE)
UNINSTALL_POLICY = f"{SERVICE}-uninstall"  # an admission policy that stands while an uninstall runs
USERS_DEFINITIONS = ("clustercolocationprofiles.config.koordinator.sh", f"latencyobjectives.{API_GROUP}")

_PART_OF = "app.kubernetes.io/part-of"
_OURS = {"labelSelector": f"{_PART_OF}={SERVICE}"}
_ADMISSION, _RBAC = "admissionregistration.k8s.io/v1", "rbac.authorization.k8s.io/v1"
# In the order of removal. Were a mutating hook to go first, validation would refuse every tier pod.
_KINDS = (
    ("ValidatingWebhookConfiguration", _ADMISSION, "validatingwebhookconfigurations"),
    ("MutatingWebhookConfiguration", _ADMISSION, "mutatingwebhookconfigurations"),
    ("ClusterRoleBinding", _RBAC, "clusterrolebindings"),
    ("RoleBinding", _RBAC, "rolebindings"),
    ("ClusterRole", _RBAC, "clusterroles"),
    ("ValidatingAdmissionPolicyBinding", _ADMISSION, "validatingadmissionpolicybindings"),
    ("ValidatingAdmissionPolicy", _ADMISSION, "validatingadmissionpolicies"),
    ("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses"),
    ("CustomResourceDefinition", "apiextensions.k8s.io/v1", "customresourcedefinitions"),
)


class Part(NamedTuple):
    kind: str
    name: str
    path: str

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"


class _DefinitionStatus(Wire):
    stored_versions: list[str] = []


class _Definition(Object):
    status: _DefinitionStatus = field(default_factory=_DefinitionStatus)


async def list_parts(api: Api) -> list[Part]:
    """Our namespace, and what carries our label outside it. In a user's namespace, anyone could set it."""
    parts = [
        Part(kind, each.metadata.name, path_of(version, plural, each.metadata.name, each.metadata.namespace))
        for kind, version, plural in _KINDS
        for each in await list_all(api, path_of(version, plural), Object, _OURS)
        if each.metadata.namespace in ("", "kube-system")
    ]
    if await exists(api, OUR_NAMESPACE):
        parts.append(Part("Namespace", NAMESPACE, OUR_NAMESPACE))
    return parts


async def count_objects(api: Api, definition: Part) -> int:
    found = await api.find(definition.path, _Definition)
    if found is None or not found.status.stored_versions:
        return 0
    plural, _, group = definition.name.partition(".")
    try:
        return len(
            await list_all(api, path_of(f"{group}/{found.status.stored_versions[-1]}", plural), Object)
        )
    except NotFound:  # the definition is being deleted
        return 0


async def exists(api: Api, path: str) -> bool:
    return await api.find(path, Object) is not None


@contextlib.asynccontextmanager
async def refusing_tier_resources(api: Api) -> AsyncIterator[None]:
    """Meanwhile, no pod that asks for Mid or Batch resources can be created."""
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
    rule = {
        "expression": "(object.spec.containers + object.spec.?initContainers.orValue([])).all(each, "
        f"each.?resources.?requests.orValue({{}}).all(name, !(name in {list(TIER_OF_RESOURCE)})))",
        "message": "Sublet is being removed, so ask for cpu and memory; if it is not, delete this policy",
    }
    specs = {
        "ValidatingAdmissionPolicy": {"matchConstraints": {"resourceRules": [pods]}, "validations": [rule]},
        "ValidatingAdmissionPolicyBinding": {"policyName": UNINSTALL_POLICY, "validationActions": ["Deny"]},
    }
    paths = {
        kind: path_of(version, plural, UNINSTALL_POLICY) for kind, version, plural in _KINDS if kind in specs
    }
    metadata = {"name": UNINSTALL_POLICY, "labels": {_PART_OF: SERVICE}}
    try:
        for kind, spec in specs.items():
            body = {"apiVersion": _ADMISSION, "kind": kind, "metadata": metadata, "spec": spec}
            await api.patch(paths[kind], body, "apply")
        yield
    finally:
        for path in paths.values():
            await api.delete(path)


async def ask_agents_to_restore(api: Api) -> None:
    """Without our namespace there is no agent to ask."""
    metadata = {"name": CONFIG_MAP, "annotations": {RESTORE_ANNOTATION: "uninstall"}}
    try:
        await api.patch(path_of("v1", "configmaps", CONFIG_MAP, NAMESPACE), {"metadata": metadata})
    except NotFound:
        namespace = await api.find(OUR_NAMESPACE, Object)
        if namespace and not namespace.metadata.deletion_timestamp:
            await api.create(path_of("v1", "configmaps", namespace=NAMESPACE), {"metadata": metadata})

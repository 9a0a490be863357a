"""Admission without a cluster: the file stands in for it, and the webhook's own chain decides."""

import copy
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jsonpatch
import msgspec

from sublet.model.colocation_profiles import ColocationProfile
from sublet.model.errors import SubletError, quoted
from sublet.model.objects import Json, LimitRange, Object, PodObject, PriorityClass
from sublet.model.state import ClusterState
from webhook.admission import Admission
from webhook.chain import Chain
from webhook.patch import diff
from webhook.rules import Rules, shipped_priority_classes
from webhook.templates import TEMPLATE_PATHS

T = TypeVar("T")

_POD_PATHS = {"Pod": (), **TEMPLATE_PATHS}
_RULE_KINDS = ("Namespace", "PriorityClass", "LimitRange", "ClusterColocationProfile")
_KIND_BY_LETTERS = {kind.lower(): kind for kind in (*_POD_PATHS, *_RULE_KINDS, "List")}


@dataclass
class Outcome:
    title: str
    before: Json
    after: Json
    has_pods: bool
    refusal: str | None = None
    warnings: list[str] = field(default_factory=list)


def rehearse(documents: list[Any], namespace: str) -> list[Outcome]:
    """`namespace` is for the objects that name none."""
    manifests = list(_flatten(documents))
    chain = Chain(ClusterState())
    for priority_class in shipped_priority_classes():
        chain.rules.priority_classes.put(priority_class.metadata.name, priority_class)
    for manifest in manifests:
        _learn(chain, manifest, namespace)
    return [_outcome(chain, manifest, namespace) for manifest in manifests]


def _flatten(documents: list[Any], item_kind: str = "") -> Iterator[Json]:
    for document in documents:
        if isinstance(document, list):
            yield from _flatten(document)
            continue
        kind = document.get("kind", item_kind) if isinstance(document, dict) else None
        if not kind or not isinstance(kind, str):
            raise SubletError(f"{quoted(document)} is not a Kubernetes object; each one needs a `kind`")
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", kind))).lower()
        if (meant := _KIND_BY_LETTERS.get(letters, kind)) != kind:
            raise SubletError(f"there is no kind {quoted(kind)}; write {meant}")
        if kind.endswith("List") and isinstance(items := document.get("items", ""), list | None):
            yield from _flatten(items or [], kind.removesuffix("List"))
        else:
            yield document | {"kind": kind}


def _read(manifest: Json, kind: type[T], title: str) -> T:
    try:
        return msgspec.convert(_without_nulls(manifest), kind)
    except msgspec.ValidationError as error:
        raise SubletError(
            f"{title} is malformed: {error}; correct that field, or put it in quotes"
        ) from error


def _without_nulls(value: Any) -> Any:
    """To Kubernetes, `labels:` with nothing after it is the same as no labels."""
    if isinstance(value, dict):
        return {
            key: item if key == "patch" else _without_nulls(item)
            for key, item in value.items()
            if item is not None
        }
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _title(manifest: Json) -> str:
    metadata = _read(manifest, Object, f"a {manifest['kind']}").metadata
    return f"{manifest['kind']} {metadata.key or metadata.generate_name}"


def _learn(chain: Chain, manifest: Json, namespace: str) -> None:
    title, rules = _title(manifest), chain.rules
    match manifest["kind"]:
        case "Namespace":
            read = _read(manifest, Object, title)
            read.metadata.labels = (read.metadata.labels or {}) | {
                "kubernetes.io/metadata.name": read.metadata.name
            }
            chain.state.namespaces.put(read.metadata.name, read)
        case "PriorityClass":
            priority_class = _read(manifest, PriorityClass, title)
            rules.priority_classes.put(priority_class.metadata.name, priority_class)
        case "ClusterColocationProfile":
            profile = _read(manifest, ColocationProfile, title)
            rules.profiles.put(profile.metadata.name, profile)
        case "LimitRange":
            limit_range = _read(manifest, LimitRange, title)
            limit_range.metadata.namespace = limit_range.metadata.namespace or namespace
            rules.limit_ranges.put(limit_range.metadata.key, limit_range)


def _outcome(chain: Chain, manifest: Json, namespace: str) -> Outcome:
    # Operators have kinds of the same names, such as Volcano's Job; only their groups have a dot.
    is_built_in = "." not in str(manifest.get("apiVersion"))
    path = _POD_PATHS.get(manifest["kind"]) if is_built_in else None
    outcome = Outcome(_title(manifest), manifest, manifest, has_pods=path is not None)
    if path is None:
        return outcome
    written = _pod_at(manifest, path, outcome.title)
    pod = _without_nulls(written)
    namespace = (manifest.get("metadata") or {}).get("namespace") or namespace
    admission = Admission(pod | {"metadata": pod.get("metadata", {}) | {"namespace": namespace}})
    _fill_defaults(admission, chain.rules)
    sent = copy.deepcopy(admission.pod)
    try:
        chain.mutate(admission)
        chain.validate(admission)
    except SubletError as error:
        outcome.refusal = str(error)
    outcome.warnings = admission.warnings
    if not outcome.refusal and admission.pod != sent:
        if not pod.get("metadata", {}).get("namespace"):
            del admission.pod["metadata"]["namespace"]
        pointer = "".join(f"/{part}" for part in path)
        # Through JSON, so that what a YAML anchor shares is not patched twice.
        unshared = msgspec.json.decode(msgspec.json.encode(manifest))
        outcome.after = jsonpatch.apply_patch(unshared, diff(written, admission.pod, pointer), in_place=True)
    return outcome


def _pod_at(manifest: Json, path: tuple[str, ...], title: str) -> Json:
    pod: Any = manifest
    for part in path:
        pod = pod.get(part) if isinstance(pod, dict) else None
    if not isinstance(pod, dict) or not _read(pod, PodObject, title).spec.containers:
        raise SubletError(f"{title} has no {'.'.join((*path, 'spec', 'containers'))}; check its indentation")
    return pod


def _fill_defaults(admission: Admission, rules: Rules) -> None:
    """What the API server does to a pod before any webhook sees it."""
    spec = admission.pod["spec"]
    ranges = [
        limit
        for limit_range in rules.limit_ranges_in(admission.namespace)
        for limit in limit_range.spec.limits or ()
        if limit.type == "Container"
    ]
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        resources = container.get("resources", {})
        limits = resources.get("limits", {})
        requests = limits | resources.get("requests", {})
        for limit in ranges:
            default_limits = limit.max | limit.default
            limits = default_limits | limits
            requests = limit.min | default_limits | limit.default_request | requests
        lists = {"requests": requests, "limits": limits}
        if requests:
            container["resources"] = resources | {name: values for name, values in lists.items() if values}
    default = next((name for name, known in rules.priority_classes.items() if known.global_default), "")
    name = spec.get("priorityClassName") or default
    if known := rules.priority_classes.get(name):
        spec.update(priorityClassName=name, priority=known.value)
    elif name and not name.startswith("system-"):
        admission.warnings.append(
            f"PriorityClass {name} is not in the file; add it if its value is in a tier's range"
        )

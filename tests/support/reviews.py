"""Talking to the webhook as the API server does."""

import asyncio
import base64
import json

import jsonpatch
import msgspec

from sublet.model.colocation_profiles import ColocationProfile
from sublet.model.objects import LimitRange, Object, PriorityClass
from sublet.model.state import ClusterState
from webhook.chain import Chain
from webhook.review import Reviewer
from webhook.rules import shipped_priority_classes


class Denied(Exception):
    pass


def review_of(pod, old=None, user="ada", **request):
    return {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": "review-1",
            "kind": {"group": "", "version": "v1", "kind": "Pod"},
            "operation": "UPDATE" if old else "CREATE",
            "userInfo": {"username": user},
            "object": pod,
            "oldObject": old,
            **request,
        },
    }


def profile_manifest(name="profile", own_annotations=None, **spec):
    return {
        "apiVersion": "config.koordinator.sh/v1alpha1",
        "kind": "ClusterColocationProfile",
        "metadata": {"name": name, "annotations": own_annotations or {}},
        "spec": spec,
    }


def priority_class_manifest(name, value, **fields):
    metadata = {"name": name}
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata,
        "value": value,
    } | fields


def limit_range_manifest(namespace="default", **limit):
    return {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "bounds", "namespace": namespace},
        "spec": {"limits": [{"type": "Container"} | limit]},
    }


class Webhook:
    """The reviewer, in a cluster that holds `manifests`."""

    def __init__(self, *manifests):
        chain = Chain(ClusterState())
        for shipped in shipped_priority_classes():
            chain.rules.priority_classes.put(shipped.metadata.name, shipped)
        stores = {
            "ClusterColocationProfile": (chain.rules.profiles, ColocationProfile),
            "PriorityClass": (chain.rules.priority_classes, PriorityClass),
            "LimitRange": (chain.rules.limit_ranges, LimitRange),
            "Namespace": (chain.state.namespaces, Object),
        }
        for manifest in manifests:
            store, kind = stores[manifest["kind"]]
            value = msgspec.convert(manifest, kind)
            store.put(value.metadata.key, value)
        self._reviewer = Reviewer(chain)

    def operations(self, pod, **request):
        response = self._ask(self._reviewer.mutate, review_of(pod, **request))
        assert ("patch" in response) == (response.get("patchType") == "JSONPatch")
        return json.loads(base64.b64decode(response["patch"])) if "patch" in response else []

    def mutate(self, pod, **request):
        return jsonpatch.apply_patch(json.loads(json.dumps(pod)), self.operations(pod, **request))

    def validate(self, pod, **request):
        return self._ask(self._reviewer.validate, review_of(pod, **request))

    def admit(self, pod, **request):
        mutated = self.mutate(pod, **request)
        self.validate(mutated, **request)
        return mutated

    @staticmethod
    def _ask(verb, review):
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            status, body = runner.run(verb(json.dumps(review).encode()))
        response = json.loads(body)["response"]
        assert (status, response["uid"]) == (200, "review-1")
        if not response["allowed"]:
            raise Denied(response["status"]["message"])
        return response

"""A small synchronous API client, so that tests do not see the cluster through the code under test."""

import json
import ssl

import httpx

from sublet.cluster.api import path_of

_CLUSTER_SCOPED = {
    "Node",
    "Namespace",
    "PriorityClass",
    "RuntimeClass",
    "ClusterColocationProfile",
    "NodeReport",
}


class Refused(AssertionError):
    def __init__(self, response):
        super().__init__(f"{response.status_code}: {response.text}")
        self.code = response.status_code


def collection_of(manifest):
    kind = manifest["kind"].lower()
    plural = f"{kind}es" if kind.endswith("s") else f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
    scoped = manifest["kind"] in _CLUSTER_SCOPED or manifest["kind"].startswith("Cluster")
    namespace = "" if scoped else manifest["metadata"].get("namespace", "default")
    return path_of(manifest["apiVersion"], plural, namespace=namespace)


def path(target):
    """The path of a manifest; a path stands for itself."""
    return target if isinstance(target, str) else f"{collection_of(target)}/{target['metadata']['name']}"


class Kube:
    def __init__(self, url, ca_file, token):
        self.http = httpx.Client(
            base_url=url,
            verify=ssl.create_default_context(cafile=ca_file),
            headers={"Authorization": f"Bearer {token}"},
            timeout=60,
            trust_env=False,
        )

    def request(self, method, url, body=None, content_type="application/json", **query):
        content = None if body is None else json.dumps(body)
        response = self.http.request(
            method, url, content=content, params=query or None, headers={"Content-Type": content_type}
        )
        if response.is_error:
            raise Refused(response)
        return response.json()

    def get(self, target, **query):
        return self.request("GET", path(target), **query)

    def exists(self, target):
        return self.http.get(path(target)).status_code != 404

    def create(self, manifest, **query):
        return self.request("POST", collection_of(manifest), manifest, **query)

    def patch(self, target, body, subresource="", style="merge"):
        """`style` is merge, strategic-merge or json."""
        url = f"{path(target)}/{subresource}".rstrip("/")
        return self.request("PATCH", url, body, f"application/{style}-patch+json")

    def delete(self, target):
        """At once, for there is no kubelet to finish a graceful deletion. A collection's path empties it."""
        return self.request("DELETE", path(target), gracePeriodSeconds=0)

    def pods(self, namespace="", **query):
        return self.get(path_of("v1", "pods", namespace=namespace), **query)["items"]

    def events(self, namespace="", **query):
        return self.get(path_of("v1", "events", namespace=namespace), **query)["items"]

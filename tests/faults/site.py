"""Sublet as its Deployment runs it: replicas behind a Service, each with a scheduler beside it."""

import base64
import json
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
from prometheus_client.parser import text_string_to_metric_families

from sublet.cluster.admission import FOR_PROFILES, MUTATING, TLS_SECRET
from sublet.cluster.api import path_of
from sublet.cluster.lease import LEASE_PATH
from sublet.model.names import NAMESPACE, SCHEDULER, SERVICE
from sublet.model.tiers import Tier
from tests.faults.proxies import ApiProxy, Balancer
from tests.support.builders import admitted_manifest
from tests.support.waiting import wait_until

LEASE_FLAG = "--lease-seconds=6"
SCHEDULER_LEASE_PATH = path_of("coordination.k8s.io/v1", "leases", SCHEDULER, NAMESPACE)


class Member:
    """One pod of the Deployment. It reaches the API server through `api`, where faults are injected."""

    def __init__(self, site, *flags, fault=None, token=None):
        plane, self.flags = site.plane, flags
        self.api = site.network.add(ApiProxy(plane))
        self.api.fault = fault
        self.token_file = plane.directory / f"token-{secrets.token_hex(4)}"
        self.token_file.write_text(f"{token or site.token}\n")
        kubeconfig = plane.kubeconfig_for("", self.api.url)
        config = json.loads(kubeconfig.read_text())
        config["users"][0]["user"] = {"tokenFile": str(self.token_file)}
        kubeconfig.write_text(json.dumps(config))
        self.replica = plane.replica(LEASE_FLAG, *flags, kubeconfig=kubeconfig, webhook_url=site.service.url)
        self.scheduler = plane.start_tier_scheduler(self.replica.url, podMaxBackoffSeconds=1)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.replica.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    @property
    def leads(self):
        return self.metric("sublet_leader") == 1

    def filter(self, node, cpu="1"):
        """The extender's answer for a Mid pod."""
        pod = admitted_manifest(tier=Tier.MID, cpu=cpu, memory="1Mi")
        return httpx.post(
            f"{self.replica.url}/filter", json={"Pod": pod, "NodeNames": [node]}, timeout=30, trust_env=False
        ).json()


class Site:
    def __init__(self, plane, network):
        self.plane, self.kube, self.network = plane, plane.kube, network
        self.service = network.add(Balancer())
        self.token = plane.token_of(SERVICE)
        self.members, self.everyone = [], []  # those that run, and all that ever did
        self._changing = threading.Lock()

    def start(self, count, *flags):
        """All at once."""
        members = [self.launch(*flags) for _ in range(count)]
        for member in members:
            self.enlist(member)
        self.plane.wait_admitting()

    def launch(self, *flags, **options):
        member = Member(self, *flags, **options)
        self.members.append(member)
        self.everyone.append(member)
        return member

    def enlist(self, member):
        member.replica.wait_ready()
        self.service.endpoints.append(member.replica.tls_port)

    def delist(self, member):
        self.service.endpoints = [port for port in self.service.endpoints if port != member.replica.tls_port]

    def retire(self, member):
        """As the kubelet ends a pod. Returns the service's exit code."""
        with self._changing:
            self.members.remove(member)
        self.delist(member)
        member.scheduler.stop()
        return member.replica.stop()

    def retire_all(self):
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.retire, list(self.members)))

    def clear(self):
        """As just after the first install: no replica, and no certificate."""
        with self._changing:
            members, self.members, self.service.endpoints = self.members, [], []
        for member in members:
            member.scheduler.kill()
            member.replica.kill()
        for path in (TLS_SECRET, LEASE_PATH, SCHEDULER_LEASE_PATH):
            self.kube.http.delete(path)

    @property
    def is_ordinary(self):
        serving = [m.replica.running and m.replica.tls_port in self.service.endpoints for m in self.members]
        return serving == [True, True] and not any(member.flags for member in self.members)

    def roll(self):
        """A rolling update with maxSurge 1 and maxUnavailable 0. Returns the old replicas' exit codes."""
        codes = []
        for old in list(self.members):
            self.enlist(self.launch())
            codes.append(self.retire(old))
        return codes

    def restart_schedulers(self):
        """A kube-scheduler exits when it loses its own Lease, and counts on the kubelet for the rest."""
        with self._changing:
            for member in self.members:
                if not member.scheduler.running:
                    member.scheduler.start()

    def leader(self):
        return wait_until(
            lambda: next((m for m in self.members if m.replica.running and m.leads), None), "a leader"
        )

    def check_healthy(self):
        for member in self.members:
            assert member.replica.get("/healthz").text == "ok\n", member.replica.output()[-3000:]
            assert member.replica.get("/readyz").text == "ok\n"

    def logs(self):
        return "".join(member.replica.output() for member in self.everyone)

    def profile_hooks(self):
        return [hook["name"] for hook in self.kube.get(FOR_PROFILES).get("webhooks", [])]

    def tls_secret(self):
        return {name: base64.b64decode(value) for name, value in self.kube.get(TLS_SECRET)["data"].items()}

    def ca_bundle(self):
        return base64.b64decode(self.kube.get(MUTATING)["webhooks"][0]["clientConfig"]["caBundle"])
